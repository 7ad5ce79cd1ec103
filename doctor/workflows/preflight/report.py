"""The result of a preflight."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from doctor.model.finding import Finding, worst_first
from doctor.model.reports import Report
from doctor.packages.resolved import Resolved
from doctor.rules.nvidia.installed import gpu_stacks, needs_of
from doctor.rules.wording import listing
from doctor.target.planned import PROGRAM

from .amending import LineChange
from .builds import planned_builds
from .examining import lacks_code
from .install import Destination, Install
from .verdict import Verdict


class PlannedPackage(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    installer: Literal["pip", "conda"]
    download_bytes: int | None
    from_source: bool


class SourcedFact(Struct, frozen=True):
    text: str
    source: Literal["metadata", "table", "unknown"]


class PreflightReport(Report, frozen=True, kw_only=True):
    file: str
    platform: str | None  # what was solved for; None where nothing was
    gpus: tuple[str, ...]
    driver: str | None
    packages: tuple[PlannedPackage, ...] = ()
    download_bytes: int | None = None  # of the packages whose size is known; None where none is
    facts: tuple[SourcedFact, ...] = ()
    changes: tuple[LineChange, ...] = ()  # lines that were solved and judged, and cure the errors that they name
    notes: tuple[str, ...] = ()
    read_bytes: int = 0  # of wheels, for this verdict; the cache may have had them
    # By package, the files that were not read; none where that is all of it.
    unread: dict[str, list[str]] = field(default_factory=dict)


def preflight_report(
    file: str,
    destination: Destination,
    verdict: Verdict | None,
    findings: Iterable[Finding],
    changes: Sequence[LineChange] = (),
    notes: Iterable[str] = (),
) -> PreflightReport:
    driver, install = destination.machine.driver, verdict.install if verdict else None
    packages = planned_packages(install) if install else ()
    notes = [*notes, *(install_notes(install) if install else ())]
    needs_no_gpu = (
        verdict and destination.host and not (planned_builds(verdict.install) or gpu_stacks(verdict.snapshot))
    )
    if not (destination.has_gpu or needs_no_gpu):
        notes.append("This machine has no NVIDIA GPU, so no driver or card was judged. --gpu and --driver name them.")
    return PreflightReport(
        file=file,
        platform=install.destination.platform.label if install else None,
        gpus=tuple(gpu.name for gpu in driver.gpus),
        driver=driver.version or None,
        packages=packages,
        download_bytes=download_bytes(packages),
        read_bytes=install.wheels.bytes_read if install else 0,
        unread=verdict.unread if verdict else {},
        facts=tuple(_facts(verdict)) if verdict else (),
        changes=tuple(changes),
        notes=tuple(dict.fromkeys(notes)),
        findings=worst_first(findings),
    )


def planned_packages(install: Install) -> tuple[PlannedPackage, ...]:
    return tuple(_planned(package) for package in install.packages if package.file or package.is_source)


def download_bytes(packages: Iterable[PlannedPackage]) -> int | None:
    return sum(package.download_bytes or 0 for package in packages) or None


def install_notes(install: Install) -> Iterator[str]:
    """What was left out of the verdict."""
    specification = install.specification
    unread = [package.label for package in install.packages if package.is_source and package.requires is None]
    unread += [tree.name or tree.text for tree in specification.source_trees if not tree.has_known_dependencies]
    if unread:
        yield f"What {listing(unread)} would bring in is unknown: only a build could tell."
    if specification.unread:
        yield f"Not judged, because it is not at hand: {listing(specification.unread)}."
    if specification.extras_left_out:
        extras = listing(specification.extras_left_out, 8)
        yield f"These extras are not part of a plain install, and were left out: {extras}."


def _planned(package: Resolved) -> PlannedPackage:
    return PlannedPackage(
        name=package.conda_name or package.name,
        version=package.version,
        installer="conda" if package.conda_name else "pip",
        download_bytes=package.size,
        from_source=package.is_source,
    )


def _facts(verdict: Verdict) -> Iterator[SourcedFact]:
    if lacks_code(verdict.unread):
        yield SourcedFact("whether the imports work: the limit or the network stopped the reading", "unknown")
    if any(verdict.sees(package.name) for package in verdict.install.packages):
        python = verdict.snapshot.environment.python
        if not python.stdlib:
            yield SourcedFact(f"whether a whole module is missing: no Python {python.version} is at hand", "unknown")
        if python.executable == PROGRAM:
            yield SourcedFact("which system libraries and symbols the packages would find, beside CUDA's", "unknown")
    for build in planned_builds(verdict.install):
        stack = verdict.snapshot.stack(build.package.name)
        if build.device == "unknown" and stack and stack.cuda:
            build = replace(build, device="cuda", needs=needs_of(stack), is_from_metadata=True)
        label = build.needs.label if build.needs else build.package.label
        source: Literal["metadata", "table"] = "metadata" if build.is_from_metadata else "table"
        if build.device == "unknown":
            yield SourcedFact(f"whether {label} is built for CUDA, and for which release", "unknown")
        elif not build.needs:
            device = "the CPU only" if build.device == "cpu" else "another maker's GPUs"
            yield SourcedFact(f"{label} is built for {device}", source)
        else:
            yield SourcedFact(f"{label} is built for CUDA {build.needs.cuda}", source)
            if build.row and build.row.architectures:
                yield SourcedFact(
                    f"{label} has code for compute capability {', '.join(build.row.architectures)}", "table"
                )
            else:
                yield SourcedFact(f"which cards {label} has code for", "unknown")
