"""Solves a specification for a destination, and has the result judged."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from doctor.model.errors import DoctorError, InputError
from doctor.model.finding import Finding
from doctor.packages.index.failures import IndexUnreachable
from doctor.packages.index.wheels import WheelReader
from doctor.packages.platforms import PYTHONS, Platform, python_for
from doctor.packages.resolved import Artifact, Resolved, find_package, resolve_files
from doctor.packages.solving.resolving import as_written, resolve, solver_for
from doctor.packages.solving.solver import NoSolution, SolveRequest
from doctor.packages.solving.uv import UvSolver
from doctor.packages.specification import Specification
from doctor.rules.wording import listing

from .install import Destination, Install
from .installing import wrong_python
from .python_limits import older_releases, with_python_limits
from .verdict import Verdict, judge

_ABOUT_THE_PLATFORM = re.compile(r"Python|wheels")
_MOST_LINES_OF_REASON = 12
_MOST_SOLVES = 5


class Planner(Struct, frozen=True, kw_only=True):
    """Everything that a solve depends on, but the requirements."""

    destination: Destination
    environ: Mapping[str, str]
    installed: tuple[Resolved, ...] = ()  # by conda, a base image or an earlier command
    preferences: tuple[str, ...] = ()  # pins that hold wherever the requirements allow
    as_of: datetime | None = None
    wheels: WheelReader | None = None  # by default, with the usual limit

    def __post_init__(self) -> None:
        force_setattr(self, "wheels", self.wheels or WheelReader(self.environ))

    def install(self, packages: Iterable[Resolved], specification: Specification) -> Install:
        assert self.wheels
        return Install(
            packages=tuple(packages), destination=self.destination, specification=specification, wheels=self.wheels
        )

    def solve(self, specification: Specification) -> Install:
        """Raises NoSolution or IndexUnreachable."""
        platform = self.destination.platform
        added = resolve(
            specification,
            platform,
            self.environ,
            installed=self.installed,
            preferences=self.preferences,
            as_of=self.as_of,
        )
        added = self.examined(added, specification)
        replaced = {package.name for package in added}
        kept = [package for package in self.installed if package.conda_name or package.name not in replaced]
        return self.install((*kept, *added), specification)

    def _solve_as_pip(self, specification: Specification) -> Install:
        install = solved = with_python_limits(self.solve(specification))
        with suppress(NoSolution):
            for _ in range(_MOST_SOLVES):
                if not (limits := older_releases(solved, self.as_of)):
                    return replace(solved, specification=specification)
                solved = with_python_limits(self.solve(solved.specification + Specification(constraints=limits)))
        return install

    def examined(self, packages: Sequence[Resolved], specification: Specification) -> list[Resolved]:
        """The packages, with the nearest wheel of each that would be compiled."""
        platform = self.destination.platform
        solver = solver_for(specification, platform, self.environ)
        examined = []
        for package in packages:
            may_have_wheels = package.languages == ("C",) or package.requires is None
            with suppress(IndexUnreachable):  # a lock is judged without an index too
                if package.is_source and package.file and not package.other_wheel and may_have_wheels:
                    package = replace(package, other_wheel=_wheel_elsewhere(package, solver, platform))
            examined.append(package)
        return examined

    def on(self, platform: Platform) -> "Planner":
        return replace(self, destination=replace(self.destination, platform=platform))

    def beside(self, conda_packages: Sequence[Resolved]) -> "Planner":
        """For pip's part of a conda environment, whose Python is conda's."""
        python = find_package(conda_packages, "python")
        version = python.version if python and "." in python.version else None
        destination = self.destination.with_python(version or self.destination.platform.python, is_guessed=not version)
        return replace(self, destination=destination, installed=tuple(conda_packages))

    def verdict(self, specification: Specification) -> Verdict:
        """Where only another Python or glibc has a solution, that is a finding, and that solution is judged too."""
        destination, findings = with_allowed_python(self.destination, specification.requires_python)
        planner, platform = replace(self, destination=destination), destination.platform
        try:
            return judge(planner._solve_as_pip(specification), *findings)
        except NoSolution as error:
            conflict, reason = error, error.reason
        for neighbour in _worth_trying(platform, reason):
            if not neighbour.is_allowed_by(specification.requires_python):
                continue
            with suppress(NoSolution):
                install = planner.on(neighbour).solve(specification)
                if neighbour.python == platform.python:
                    return judge(replace(install, destination=destination), *findings)
                if not destination.python_is_guessed:
                    subject = listing(_named_in(conflict, specification)) or "The requirements"
                    findings.append(wrong_python(subject, platform.python, _python_lines(reason), neighbour.python))
                return judge(install, *findings)
        return planner.unsolved(specification, conflict, *findings)

    def best_verdict(self, specification: Specification) -> Verdict:
        """Where the index cannot be reached, or uv cannot run, the lines are judged as they stand."""
        try:
            return self.verdict(specification)
        except DoctorError as error:
            return self.unsolved(specification, error)

    def unsolved(self, specification: Specification, error: DoctorError, *earlier: Finding) -> Verdict:
        """The verdict on the lines as they stand, where a solve ended in this error. Bad input is raised again."""
        if isinstance(error, InputError):
            raise error
        packages = as_written(specification, self.destination.platform, self.installed)
        install = replace(self.install(packages, specification), is_solved=False)
        if isinstance(error, NoSolution):
            return judge(install, *earlier, _unsolvable(error.reason, _named_in(error, specification)))
        return replace(judge(install, _not_solved(str(error))), failure=str(error))


def _wheel_elsewhere(package: Resolved, solver: UvSolver, platform: Platform) -> str | None:
    """The name of a wheel that this release has for a newer glibc, or else for the nearest Python."""

    def nearest_from(python: str) -> str | None:
        request = SolveRequest(requirements=(package.pin,), platform=replace(platform, python=python))
        files = [file for found in solver.files(request, "--universal").values() for file in found]
        return resolve_files(package.name, package.version, [*files, Artifact()], platform).other_wheel

    try:
        return nearest_from(PYTHONS[0])
    except NoSolution as failure:
        oldest = re.search(r"depends on Python>=(3\.\d+(?:\.\d+)?)", failure.reason)
    with suppress(NoSolution):
        return nearest_from(oldest[1]) if oldest else None
    return None


def _worth_trying(platform: Platform, reason: str) -> list[Platform]:
    """The platforms that might have a solution, by uv's reason why this one has none."""
    if not _ABOUT_THE_PLATFORM.search(reason):
        return []
    tags = "".join(re.findall(r"Python ABI tags?: (.*)", reason))
    pythons = {f"3.{minor}" for minor in re.findall(r"cp3(\d+)", tags)}
    return [other for other in platform.neighbours() if not pythons or other.python in pythons]


def with_allowed_python(destination: Destination, requires_python: str | None) -> tuple[Destination, list[Finding]]:
    """The destination with a Python that the project allows, and the finding if that is not the one that it has."""
    platform = destination.platform
    python = python_for(requires_python, platform.python)
    if python == platform.python:
        return destination, []
    finding = wrong_python("The project", platform.python, [f"it requires Python {requires_python}"], python)
    moved = destination.with_python(python or platform.python, is_guessed=destination.python_is_guessed)
    return moved, [] if destination.python_is_guessed and python else [finding]


def _unsolvable(reason: str, packages: Iterable[str]) -> Finding:
    cause, remedy = (
        "no set of versions meets the requirements",
        "Loosen or correct the requirements that the solver names.",
    )
    if late := dict(re.findall(r"`(\S+)` was filtered by `exclude-newer`.*? before ([\d-]{10})", reason)):
        cause = f"up to {min(late.values())}, the index had no release of {listing(late)} that suits"
        remedy = "Take a later day, or releases that were out by then."
    return Finding(
        id="package-conflict",
        severity="error",
        summary=f"The install would stop: {cause}.",
        evidence=tuple(_reason_lines(reason)),
        remedy=remedy,
        packages=tuple(packages),
    )


def _not_solved(reason: str) -> Finding:
    return Finding(
        id="check-failed",
        severity="warning",
        summary="The requirements could not be solved, so only the versions that they name were judged.",
        evidence=tuple(_reason_lines(reason)),
        remedy="What those packages bring in is unknown. Mend that cause, and run this again.",
    )


def _reason_lines(reason: str) -> list[str]:
    lines = [
        re.sub(r"^(error|cause|hint): | Consider using `exclude.*", "", line.strip()) for line in reason.splitlines()
    ]
    lines = [line for line in lines if line and not line.startswith(("No solution found", "Wheels are required"))]
    return [line[:500] for line in lines[:_MOST_LINES_OF_REASON]]


def _python_lines(reason: str) -> list[str]:
    """uv's hint says it shortest."""
    lines = _reason_lines(reason)
    return [line for line in lines if "we only found wheels" in line] or lines


def _named_in(conflict: NoSolution, specification: Specification) -> list[str]:
    words = conflict.words
    return list(dict.fromkeys(entry.name for entry in specification.wanted if entry.name in words))
