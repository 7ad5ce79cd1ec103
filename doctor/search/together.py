"""Solves all package changes of a plan together, so that no two cures install different versions of one package."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from doctor.knowledge.builds import has_labelled_builds
from doctor.model.actions import Action, ChangePackages, Fix
from doctor.model.errors import DoctorError
from doctor.model.names import required_name
from doctor.model.snapshot import Snapshot
from doctor.model.versions import public
from doctor.packages.solving.solver import NoSolution
from doctor.rules.packages.remedies import SEARCH
from doctor.rules.packages.requirements import installed_packages, requested_packages
from doctor.system.scratch import Scratch, scratch_space

from .budget import Budget, OutOfTime, Spending
from .choosing.catalog import Catalog
from .choosing.resolver import Changes, Resolver
from .choosing.space import space_of
from .sources import open_sources
from .wording import actions_for, reason_of, version_risks


def solved_together(fixes: Sequence[Fix], snapshot: Snapshot, environ: Mapping[str, str]) -> list[Fix]:
    """The fixes, in order. Those that change versions share exact pins; one that contradicts an earlier is refused."""
    changing = [fix for fix in fixes if _constraints(fix, snapshot)]
    is_exact = all(_version_in(constraint) for fix in changing for constraint in _constraints(fix, snapshot).values())
    planned = _planned(fixes)
    if len(changing) < 2 and is_exact and not _left_behind(planned, snapshot):
        return _without_repeats(fixes)
    try:
        with scratch_space() as scratch:
            return _without_repeats(_solve(fixes, planned, snapshot, environ, scratch))
    except (DoctorError, OutOfTime):  # the installer will meet the same trouble, and say so
        return _without_repeats(fixes)


def _solve(
    fixes: Sequence[Fix], planned: Mapping[str, str], snapshot: Snapshot, environ: Mapping[str, str], scratch: Scratch
) -> list[Fix]:
    solver, _ = open_sources(snapshot, environ, scratch, Spending(Budget()))
    resolver = Resolver(space_of(snapshot, planned), Catalog(solver))
    kept = requested_packages(snapshot).union(planned, (s.package for s in snapshot.stacks if s.framework))
    constraints: dict[str, str] = {}
    changes: Changes = ()
    solved, result = [], list(fixes)
    for place, fix in enumerate(fixes):
        own = _constraints(fix, snapshot)
        joined = constraints | {
            name: f"{constraints.get(name, '')},{constraint}".strip(",") for name, constraint in own.items()
        }
        try:
            if own:
                changes, constraints = resolver.resolve(joined, kept), joined
                solved.append(place)
        except NoSolution as conflict:
            if not conflict.source_only:  # the installer may build what a search cannot
                result[place] = replace(fix, refused=f"it conflicts with other versions. {reason_of(conflict)}")
    shared = actions_for(changes, snapshot)
    for place in solved:
        others = [action for action in fixes[place].actions if not _is_flexible(action)]
        result[place] = replace(fixes[place], actions=(*shared, *others))
    return [fix if fix.method == SEARCH else _with_extensions(fix, snapshot, resolver) for fix in result]


def _with_extensions(fix: Fix, snapshot: Snapshot, resolver: Resolver) -> Fix:
    """A cure that changes a framework's version takes its extensions along."""
    planned = _planned([fix])
    for extension, host in _left_behind(planned, snapshot):
        if constraint := next(resolver.extension_releases(extension, host, planned[host]), None):
            changes = resolver.resolve(constraint, installed_packages(snapshot))
            notes = [note for note in fix.notes if not note.startswith(f"{extension} ")]
            notes += version_risks(changes, snapshot, [extension])
            fix = replace(fix, actions=(*fix.actions, *actions_for(changes, snapshot)), notes=tuple(notes))
    return fix


def _left_behind(planned: Mapping[str, str], snapshot: Snapshot) -> list[tuple[str, str]]:
    """Each extension that stays while its framework changes version, with that framework."""
    hosts = {s.package for s in snapshot.stacks if public(planned.get(s.package, s.version)) != public(s.version)}
    return [(s.package, s.host) for s in snapshot.stacks if s.host in hosts and s.package not in planned]


def _is_flexible(action: Action) -> bool:
    """Whether it only installs wheels from the user's index. Any other change is carried out as its cure made it."""
    if not isinstance(action, ChangePackages) or action.installer == "conda" or action.index_url or action.remove:
        return False
    requirements = map(Requirement, action.install)
    return not any(one.url or one.extras or has_labelled_builds(one.name) for one in requirements)


def _requirements(actions: Sequence[Action]) -> Iterator[tuple[str, str]]:
    for action in actions:
        if isinstance(action, ChangePackages) and action.installer != "conda":
            for requirement in map(Requirement, action.install):
                yield canonicalize_name(requirement.name), str(requirement.specifier)


def _constraints(fix: Fix, snapshot: Snapshot) -> dict[str, str]:
    """What a cure asks of the solver. A reinstall of the same versions asks nothing."""
    constraints = dict(_requirements([action for action in fix.actions if _is_flexible(action)]))
    versions = {name: package.version for name, package in installed_packages(snapshot).items()}
    is_reinstall = any(
        name in versions and _version_in(constraint) == versions[name] for name, constraint in constraints.items()
    )
    return {} if is_reinstall else constraints


def _planned(fixes: Sequence[Fix]) -> dict[str, str]:
    fixed = [action for fix in fixes for action in fix.actions if not _is_flexible(action)]
    return {name: version for name, constraint in _requirements(fixed) if (version := _version_in(constraint))}


def _version_in(constraint: str) -> str | None:
    is_exact = constraint.startswith("==") and "," not in constraint and "*" not in constraint
    return constraint.lstrip("=") if is_exact else None


def _without_repeats(fixes: Sequence[Fix]) -> list[Fix]:
    """Each package is installed by one action: the first that names it."""
    owners: dict[str, ChangePackages] = {}

    def trimmed(action: Action) -> Action:
        if not isinstance(action, ChangePackages) or not action.install:
            return action
        own = tuple(text for text in action.install if owners.setdefault(required_name(text), action) == action)
        return replace(action, install=own) if own or action.remove else owners[required_name(action.install[0])]

    return [fix if fix.refused else replace(fix, actions=tuple(map(trimmed, fix.actions))) for fix in fixes]
