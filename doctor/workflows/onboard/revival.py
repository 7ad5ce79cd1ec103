"""Chooses the Python, the framework's build and the unpinned versions for a repository."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from doctor.knowledge.builds import family_name
from doctor.knowledge.modules import is_known_package
from doctor.model.versions import local_label, public
from doctor.packages.platforms import python_for
from doctor.packages.solving.resolving import look_up
from doctor.packages.solving.solver import NoSolution
from doctor.packages.specification import FileLine, Specification, Wanted, parse_wanted
from doctor.workflows.preflight.amending import amend
from doctor.workflows.preflight.planner import Planner
from doctor.workflows.preflight.verdict import Verdict, judge

from .days import Day, versions_of
from .repository.reading import Repository, family

_MOST_PYTHONS_JUDGED = 4
# A venv of that time came with setuptools, and so with pkg_resources, which setuptools 82 no longer has.
_OF_AN_OLD_VENV = "setuptools<82"


class Revival(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    planner: Planner  # with the chosen Python, and the versions of `day` as its preferences
    day: Day | None = None
    given_up: tuple[Wanted, ...] = ()  # lines that could not be met as they stand
    notes: tuple[str, ...] = ()

    @property
    def compiled(self) -> int:
        """How many packages would be compiled, though they have wheels for another Python."""
        return sum(package.other_wheel is not None for package in self.verdict.install.packages)


def revive(repository: Repository, planner: Planner, pythons: Sequence[str], day: Day | None) -> Revival:
    """The first of `pythons` with which everything has a wheel and runs here; else the attempt that came nearest."""

    def cost(attempt: Revival) -> tuple[int, int, int]:
        missed = sum(entry.name in repository.imported and entry not in deleted for entry in attempt.given_up)
        return attempt.compiled, len(attempt.verdict.errors), missed

    @cache
    def pins_without_wheels(python: str) -> int:
        found = look_up(pins, replace(platform, python=python), planner.environ)
        return len(pins.wanted) - sum(package.wheel is not None for package in found.values())

    project, platform = repository.specification, planner.destination.platform
    pins = replace(project, wanted=tuple(e for e in project.wanted if e.is_pinned and platform.meets(e.marker)))
    allowed = [python for python in pythons if python_for(project.requires_python, python) == python]
    deleted = [e for e in pins.wanted if _may_be_replaced(e)]
    wheelless = pins.wanted
    for python in pythons:
        found = look_up(replace(pins, wanted=wheelless), replace(platform, python=python), planner.environ)
        deleted = [e for e in deleted if e.name not in found]
        wheelless = tuple(e for e in wheelless if not (e.name in found and found[e.name].wheel))
    # A pin that has a wheel for no Python cannot choose between them.
    pins = replace(pins, wanted=tuple(e for e in pins.wanted if e not in wheelless))
    best = next((python for python in allowed if not pins_without_wheels(python)), None)
    allowed.sort(key=(lambda python: python != best) if best else pins_without_wheels)
    attempts: list[Revival] = []
    for python in allowed:
        destination = planner.destination.with_python(python, is_guessed=False)
        with suppress(NoSolution):
            attempts.append(negotiated(repository, replace(planner, destination=destination), day, deleted))
            if not any(cost(attempts[-1])) or len(attempts) == _MOST_PYTHONS_JUDGED:
                break
    if not attempts:
        return Revival(verdict=planner.verdict(repository.specification), planner=planner)
    return min(attempts, key=cost)


def negotiated(repository: Repository, planner: Planner, day: Day | None, deleted: Collection[Wanted]) -> Revival:
    """A negotiable line that cannot be met loses its version, and then its place. Raises NoSolution for any other.

    A pin whose release the index has `deleted` gets the next one.
    """
    project, platform = repository.specification, planner.destination.platform
    given_up: dict[str, Wanted] = {}
    if (jax := project.asking_for("jax")) and not project.asking_for("jaxlib"):  # before 0.4.30, jax did not ask for it
        project += Specification(wanted=(parse_wanted("jaxlib", jax.place),))
    while True:
        found = look_up(project, platform, planner.environ)
        absent = [
            e for e in project.wanted if e.name not in found and not e.requirement.url and platform.meets(e.marker)
        ]
        yielding = [e for e in absent if e.name in repository.negotiable or e in deleted]
        if len(yielding) < len(absent):
            raise NoSolution(f"  The index lacks {absent[0].text} for this Python.")
        try:
            if not yielding:
                return replace(
                    _attempt(project, repository.negotiable, planner, day), given_up=tuple(given_up.values())
                )
        except NoSolution as conflict:
            named = [entry for entry in project.wanted if entry.name in conflict.words]
            yielding = [entry for entry in named if entry.name in repository.negotiable][-1:]
            if not yielding:
                raise
        given_up = {entry.name: entry for entry in yielding} | given_up
        wanted = (_looser(e, e.name in repository.negotiable) if e in yielding else e for e in project.wanted)
        project = replace(project, wanted=tuple(filter(None, wanted)))


def _may_be_replaced(pin: Wanted) -> bool:
    """Only a package that the table knows. Under a private package's name, the index may hold a stranger's."""
    return bool(pin.version and (local_label(pin.version) or is_known_package(pin.name)))


def _looser(entry: Wanted, is_negotiable: bool) -> Wanted | None:
    """A build such as 1.11.0+cu113 is on no index that the file names, so the plain release stands in."""
    if entry.version and local_label(entry.version):
        return replace(entry, text=entry.text.replace(entry.version, public(entry.version)), hashes=())
    if entry.version and not is_negotiable:
        return replace(entry, text=re.sub("=+", ">=", entry.text, count=1), hashes=())
    return replace(entry, text=entry.name, hashes=()) if entry.text != entry.name else None


def _attempt(project: Specification, guessed: Collection[str], planner: Planner, day: Day | None) -> Revival:
    if day:
        day, versions = versions_of(day, project, guessed, planner.destination.platform, planner.environ)
        pins = (f"{name}=={version}" for name, version in versions.items() if name not in ("pip", "setuptools"))
        planner = replace(planner, preferences=(*pins, *planner.preferences))
    seeds = (parse_wanted(line, FileLine("every venv")) for line in ("pip", *([_OF_AN_OLD_VENV] if day else [])))
    project += Specification(wanted=tuple(entry for entry in seeds if not project.asking_for(entry.name)))
    install = planner.solve(project)
    # Another package may bring the module under another name, and two would overwrite each other.
    doubled = {family(package.name) for package in install.packages if not project.asking_for(package.name)}
    single = tuple(e for e in project.wanted if not (e.name in guessed and family(e.name) in doubled))
    verdict = judge(install if single == project.wanted else planner.solve(replace(project, wanted=single)))
    cured = amend(verdict, planner, keep_pins=True).verdict
    if cured.errors:
        return Revival(verdict=verdict, planner=planner, day=day)
    notes = (
        f"{old.label} would not run on this machine. {new.label} is the nearest that does, and is taken."
        for old in install.packages
        if family_name(old.name) and (new := cured.install.package(old.name)) and new.version != old.version
    )
    return Revival(verdict=cured, planner=planner, day=day, notes=tuple(notes))
