"""Packages that own the same files."""

from collections.abc import Iterator, Sequence

from doctor.knowledge.frameworks import Framework, description_of, framework_of, matches
from doctor.knowledge.nvidia.cuda_wheels import cuda_major
from doctor.knowledge.nvidia.libraries import family
from doctor.model.commands import command_line
from doctor.model.environment import DoubleInstall, Overlap
from doctor.model.finding import Finding, Kind, Severity
from doctor.model.loading import Need
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Snapshot
from doctor.model.versions import numbers
from doctor.plugins import check
from doctor.rules.imports.failures import import_failures, providers_of
from doctor.rules.libraries.causes import faults, severity
from doctor.rules.packages.remedies import clean_install, commands_of
from doctor.rules.packages.replacing import belongs_to
from doctor.rules.packages.requirements import framework_pins
from doctor.rules.wording import listing, need_line

_MOST_FILES = 5

PACKAGE_OVERLAP = Kind(
    id="package-overlap",
    title="Two packages have written over each other's files",
    link="framework",
    explanation="Two wheels install the same files, and the later one overwrites the other without a word from pip. "
    "onnxruntime and onnxruntime-gpu do this, as do OpenCV's four wheels, and NVIDIA's -cu12 and -cu13 wheels. "
    "Removing one deletes the other's files too. pip and conda do the same to each other's copy of one package.",
    example="onnxruntime-gpu 1.22.0 and onnxruntime 1.18.0 own the same files, and those of onnxruntime are in place, "
    "so onnxruntime-gpu does not work.",
    cure="`doctor fix` removes one, and installs the other again.",
)


@check("package-overlap")
def overlapping_packages(snapshot: Snapshot) -> Iterator[Finding]:
    """Two wheels own the same library files, and the one installed last has overwritten the other."""
    for overlap in snapshot.environment.overlaps:
        if any(snapshot.stack(name) or description_of(name) or name.startswith("nvidia-") for name in overlap.packages):
            yield _overlap(overlap, snapshot)


def _overlap(overlap: Overlap, snapshot: Snapshot) -> Finding:
    survivor = _survivor(overlap, snapshot)
    keep = survivor or overlap.on_disk or overlap.packages[0]
    other = next(name for name in overlap.packages if name != keep)
    needs = [fault.need for fault in faults(snapshot) if fault.cause == "overlap" and fault.package in overlap.packages]
    both = " and ".join(map(snapshot.environment.label, (keep, other)))
    state = f"those of {overlap.on_disk} are in place" if overlap.on_disk else "they are mixed up"
    harm = _harm(overlap, keep, needs, snapshot)
    evidence = [
        *(f"both list {path}" for path in overlap.examples),
        *(f"{path} is left from the overwritten release" for path in overlap.leftovers[:_MOST_FILES]),
        *map(need_line, needs[:_MOST_FILES]),
    ]
    return Finding(
        id=PACKAGE_OVERLAP.id,
        severity="error" if harm else "warning",
        summary=f"{both} own the same files, and {state}, so {harm or 'removing or upgrading one breaks the other'}.",
        evidence=tuple(evidence),
        remedy=f"Keep only {keep}. Removing {other} deletes the shared files, so install {keep} again afterwards."
        if survivor
        else "Each is required by another package. Use builds for one CUDA release, or two environments.",
        culprit=other if survivor else None,
        packages=(keep, other) if survivor else (),
        paths=overlap.examples,
    )


def _harm(overlap: Overlap, keep: str, needs: Sequence[Need], snapshot: Snapshot) -> str | None:
    """What fails because of it; None where all works for now."""
    description, in_place = description_of(keep), snapshot.environment.package(overlap.on_disk)
    fragile = description.fails_on_leftovers if description else None
    if overlap.leftovers and fragile and in_place and fragile.applies_to(in_place.version):
        return "its import fails on what is left of the other"
    loses_gpu = snapshot.driver.has_hardware and (framework_of(keep) or not description)
    lacking = (fault.module for fault in snapshot.imports.faults if fault.problem in ("no-name", "no-module"))
    is_missed = any(keep in providers_of(module, snapshot.imports.providers) for module in lacking)
    is_displaced = overlap.on_disk != keep and (loses_gpu or is_missed or not overlap.on_disk)
    return f"{keep} does not work" if is_displaced or severity(needs, snapshot) == "error" else None


def _survivor(overlap: Overlap, snapshot: Snapshot) -> str | None:
    """The package to keep; None where both are needed."""
    if description := description_of(overlap.packages[0]) or description_of(overlap.packages[1]):
        return _preferred_build(overlap, description)
    required = {pin.name for pin in framework_pins(snapshot)}.intersection(overlap.packages)
    in_use = {numbers(stack.cuda)[0] for stack in snapshot.stacks if numbers(stack.cuda)}
    wanted = required | {name for name in overlap.packages if name.startswith("nvidia-") and cuda_major(name) in in_use}
    return None if len(wanted) > 1 else next(iter(wanted), overlap.on_disk or overlap.packages[0])


def _preferred_build(overlap: Overlap, description: Framework) -> str:
    """A description lists the fullest builds first. One that needs no system library stays, if it is in place."""
    best = next(name for pattern in description.packages for name in overlap.packages if matches(name, [pattern]))
    return overlap.on_disk if description.without_system_libraries.get(best) == overlap.on_disk else best


@check("package-overlap")
def two_versions_in_one_directory(snapshot: Snapshot) -> Iterator[Finding]:
    """One package was installed over another version of itself, whose files are still there."""
    failing = {p.name for failure in import_failures(snapshot) for p in (failure.importer, failure.dependency) if p}
    for double in snapshot.environment.double_installs:
        name, copies = double.later.name, (double.later, double.earlier)
        later, earlier = (f"{copy.label} from {copy.installer or 'an unknown installer'}" for copy in copies)
        level, harm = _harm_of_leftovers(double, fails=name in failing)
        uninstall = [snapshot.environment.python.executable, "-m", "pip", "uninstall", "-y", name]
        steps: list[str] = [command_line(uninstall, snapshot.host.system)] * 2
        steps += commands_of(clean_install(name, snapshot), snapshot)
        by_hand = Remedy("pip removes one copy each time:", *steps) if snapshot.environment.package("pip") else None
        yield Finding(
            id=PACKAGE_OVERLAP.id,
            severity=level,
            summary=f"{later} was installed over {earlier}, {harm}.",
            evidence=(
                *(f"{copy.metadata} is there" for copy in copies),
                *(f"{path} is left from {double.earlier.version}" for path in double.intruders or double.leftovers),
            ),
            remedy=Remedy("Remove both, and install one of them again.", by_hand),
            culprit=name,
            paths=tuple(copy.metadata for copy in copies),
        )


def _harm_of_leftovers(double: DoubleInstall, *, fails: bool) -> tuple[Severity, str]:
    if double.intruders or (fails and double.leftovers):
        return "error", "and Python imports a mixture of the two"
    if double.leftovers:
        return "warning", "and modules of both can be imported"
    return "info", "whose metadata may still mislead an installer"


@check("package-overlap")
def condas_replaced_by_pip(snapshot: Snapshot) -> Iterator[Finding]:
    """conda's records name a version that pip has replaced."""
    environment = snapshot.environment
    present = {package.conda_name for package in environment.packages}
    replaced = {
        package: record
        for record in environment.conda_packages
        for package in map(environment.package, record.provides)
        if package and record.name not in present and belongs_to(package, environment.python)
    }
    if replaced:
        yield Finding(
            id=PACKAGE_OVERLAP.id,
            severity="warning" if any(package.native_bytes for package in replaced) else "info",
            summary=f"conda's records name {listing(f'{r.name} {r.version}' for r in replaced.values())}, which pip "
            "has replaced, so conda's next change there will mix two versions.",
            evidence=tuple(f"{p.label} from {p.installer} is in place of {r.version}" for p, r in replaced.items()),
            remedy="Before conda next installs or updates one of these, uninstall pip's copy.",
            packages=tuple(package.name for package in replaced),
        )


@check("package-overlap")
def wheels_of_two_releases(snapshot: Snapshot) -> Iterator[Finding]:
    """NVIDIA's wheels for two CUDA releases lie side by side, and no framework uses one of the sets."""
    environment = snapshot.environment
    runtime = family("libcudart")
    runtimes = [package for package in environment.packages if runtime and runtime.is_held_by(package.name)]
    in_use = {numbers(stack.cuda)[0] for stack in snapshot.stacks if numbers(stack.cuda)}
    unused = [package for package in runtimes if cuda_major(package.name) not in in_use]
    clashing = any(name.startswith("nvidia-") for overlap in environment.overlaps for name in overlap.packages)
    if unused and len(unused) < len(runtimes) and not clashing:
        yield Finding(
            id="package-overlap",
            severity="info",
            summary=f"NVIDIA's wheels for CUDA {listing(str(cuda_major(p.name)) for p in unused)} are installed too, "
            "and no framework here uses them.",
            evidence=tuple(f"{package.label} is in {package.location}" for package in runtimes),
            remedy="They do no harm now. If you remove them, run `doctor diagnose` again.",
        )
