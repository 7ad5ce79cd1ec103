"""Turns constraints on a few packages into all the changes that they entail, and no more.

Every other package is held, with its pins on those that move. One is freed only when it stands in the way.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta

from packaging.version import InvalidVersion, Version

from doctor.knowledge.builds import has_labelled_builds
from doctor.model.versions import local_label, public, with_label_of
from doctor.packages.resolved import Resolved
from doctor.packages.solving.solver import Held, NoSolution, SolveRequest

from .catalog import Catalog
from .space import Space

Constraints = Mapping[str, str]  # a package's name, and such as "==1.13.1"; "" lets it move to its preferred version
Changes = tuple[Resolved, ...]

_MOST_EXTENSION_RELEASES = 6
# An extension for a new framework comes out within weeks, and may be built against its release candidate.
_EXTENSION_LAG, _EXTENSION_LEAD = timedelta(days=45), timedelta(days=21)


class Resolver:
    def __init__(self, space: Space, catalog: Catalog, floors: Mapping[str, str] | None = None) -> None:
        self.space, self.catalog, self._floors = space, catalog, floors or {}

    def resolve(
        self, constraints: Constraints, kept: Collection[str], preferred: Mapping[str, str] | None = None
    ) -> Changes:
        """The packages to install. Those in `kept` move only if constrained. Raises NoSolution."""
        if reason := self.space.obstacle(constraints):
            raise NoSolution(reason)
        free = dict(constraints)
        exact = {name: text.lstrip("=") for name, text in free.items() if text.startswith("==")}
        in_the_way = {by for name, version in exact.items() for by in self.space.objecting_to(name, version)}
        while free:
            free |= dict.fromkeys(self._may_follow(in_the_way, free, kept), "")
            try:
                changes = tuple(filter(self._is_change, self._solve_firmly(free, preferred or {})))
            except NoSolution as conflict:
                if not self._may_follow(in_the_way := conflict.words, free, kept):
                    raise
                continue
            same_builds = {p.name: build for p in changes if (build := self._same_build(p)) != p.version}
            if not same_builds:
                if reason := self.space.obstacle(package.name for package in changes) or self._adds_cuda(changes):
                    raise NoSolution(reason)
                return tuple(sorted(changes, key=lambda package: package.name))
            free |= {name: f"==={build}" for name, build in same_builds.items()}
        return ()

    def ignoring(self, names: Collection[str]) -> "Resolver":
        """One to which it does not matter what these packages require."""
        pins = tuple(pin for pin in self.space.pins if pin[0] not in names)
        return Resolver(replace(self.space, pins=pins), self.catalog, self._floors)

    def not_below(self, versions: Mapping[str, str]) -> "Resolver":
        """One that takes no package further back than this. Else the solver prefers an ancient release's loose pins."""
        present = self.space.versions
        floors = {name: public(one) for name, one in versions.items() if is_older(one, present.get(name))}
        return Resolver(self.space, self.catalog, floors)

    def extension_releases(self, extension: str, host: str, host_version: str) -> Iterator[Constraints]:
        """Releases of a compiled extension that may have been built for this release of its framework.

        The extension's own pin on the framework decides. Where that is loose, the release dates do.
        """
        released = self.catalog.release_days({host: host_version}).get(host)
        contemporary = released and self.catalog.highest(extension, as_of=released + _EXTENSION_LAG)
        constraints = [f"=={contemporary}", ""] if contemporary else [""]
        present = public(self.space.versions[extension])
        for constraint in constraints:  # it grows as it is read
            try:
                changes = self.resolve({extension: f"!={present},{constraint}".strip(",")}, {*self.space.large, host})
            except NoSolution:
                continue
            package = next(package for package in changes if package.name == extension)
            too_old = released and package.uploaded and package.uploaded < released - _EXTENSION_LEAD
            if too_old or (package.wheel or "").endswith("-none-any.whl"):
                continue
            yield {extension: f"=={public(package.version)}"}
            if not constraint.startswith("==") and len(constraints) < _MOST_EXTENSION_RELEASES:
                constraints.append(f"<{public(package.version)}")

    def _may_follow(self, names: set[str], free: Constraints, kept: Collection[str]) -> list[str]:
        others = sorted(names.intersection(self.space.versions).difference(free, kept))
        return [name for name in others if not self.space.obstacle([name])]

    def _is_change(self, package: Resolved) -> bool:
        present = self.space.versions.get(package.name)
        return present is None or parsed(present) != Version(package.version)

    def _same_build(self, package: Resolved) -> str:
        """The solved version with the installed label, so that a CPU build stays one, and a CUDA build too."""
        if not has_labelled_builds(package.name):
            return package.version
        versions, build = self.space.versions, self.space.builds.get("torch")
        torch = build.labelled_version if build else versions.get("torch", "")
        return with_label_of(package.version, versions.get(package.name) or torch)

    def _adds_cuda(self, changes: Changes) -> str | None:
        added = [p.name for p in changes if p.name.startswith("nvidia-") and p.name not in self.space.versions]
        is_cpu_build = local_label(self.space.versions.get("torch", "")) == "cpu"
        return f"{added[0]} would come beside a CPU build of torch." if added and is_cpu_build else None

    def _solve_firmly(self, free: Constraints, preferred: Mapping[str, str]) -> list[Resolved]:
        """A preference is a pin until it conflicts. uv drops a mere preference if an extra index lacks its wheel."""
        firm = {name: f"=={preferred[name]}" for name in free if not free[name] and name in preferred}
        while True:
            try:
                return self._solve({**free, **firm}, preferred)
            except NoSolution as conflict:
                if not (named := self.space.dependents_first(conflict.words & firm.keys())):
                    raise
                # A dependency gives way first. Else the solver may go back years to find a dependent that fits.
                firm = {name: pin for name, pin in firm.items() if name not in (named[1:] or named)}

    def _solve(self, free: Constraints, preferred: Mapping[str, str]) -> list[Resolved]:
        versions = self.space.versions
        pins_of: dict[str, list[str]] = {}
        for by, limit in (pin for name in sorted(free) for pin in self.space.limits_on(name)):
            pins_of.setdefault(by, []).append(str(limit))
        staying = versions.keys() - free.keys()
        # uv looks for a preferred release in only one of several indexes, and may then refuse a pin on it.
        loose = (versions | dict(preferred)).keys() - staying - {name for name in free if free[name].startswith("==")}
        wanted = sorted((name, preferred.get(name) or versions[name]) for name in loose)
        builds = self.space.builds
        spelt = {name: builds[name].requirement if name in builds else name for name in free}  # such as jax[cuda12]
        limits = {f"{build.package}<={build.version}" for build in builds.values()}
        limits |= {f"{name}>={floor}" for name, floor in self._floors.items() if free.get(name) == ""}
        request = SolveRequest(
            # Where two preferences conflict, the earlier requirement keeps its own.
            requirements=tuple(spelt[name] + free[name] for name in self.space.dependents_first(free)),
            constraints=tuple(sorted(limits)),
            held=tuple(Held(name, versions[name], tuple(pins_of.get(name, ()))) for name in sorted(staying)),
            preferences=tuple(f"{name}=={one}" for name, one in wanted if parsed(one)),
        )
        return self.catalog.solve(request)


def parsed(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None


def is_older(version: str | None, other: str | None) -> bool:
    one, two = parsed(version or ""), parsed(other or "")
    return one is not None and two is not None and one < two


def label_of(changes: Changes) -> str:
    return ", ".join(package.label for package in changes)
