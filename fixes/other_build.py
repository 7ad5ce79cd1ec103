"""Replaces a package with a build that suits the driver, the cards or the CPU, or that needs no system libraries."""

from collections.abc import Iterator

from msgspec.structs import replace

from doctor.knowledge.builds import family_of
from doctor.knowledge.instructions import Alternative, runnable_alternatives
from doctor.knowledge.nvidia.cuda_wheels import cuda_major, wheels_of
from doctor.model.actions import Fix
from doctor.model.environment import Package
from doctor.model.finding import Finding
from doctor.model.loading import Stack
from doctor.model.names import required_name
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Snapshot
from doctor.model.versions import numbers
from doctor.plugins import fixer
from doctor.rules.accelerators import computing_cards, suitable_build
from doctor.rules.libraries.causes import unmet_libraries
from doctor.rules.libraries.system_needs import build_without_system_libraries
from doctor.rules.nvidia.compatibility import cuda_range
from doctor.rules.nvidia.replacement import BuildChange
from doctor.rules.packages.remedies import from_conda_forge, package_cure
from doctor.rules.packages.requirements import allows, limits_on


@fixer("driver-too-old", "gpu-arch-unsupported", "cpu-only-build")
def other_build(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    stack, package = snapshot.stack(finding.culprit), snapshot.environment.package(finding.culprit)
    if stack is None or package is None:
        return
    if package.installer == "conda":
        yield from _through_conda(package, snapshot)
    elif build := suitable_build(stack, snapshot):
        yield _reinstall(build, stack, package, snapshot)


@fixer("library-missing")
def headless_build(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    stack, needs = unmet_libraries(finding, snapshot)
    if stack and not finding.other_packages and (cure := build_without_system_libraries(stack, needs, snapshot)):
        yield cure


def _reinstall(build: BuildChange, stack: Stack, package: Package, snapshot: Snapshot) -> Fix:
    risks = list(_neighbour_risks(build, stack, snapshot))
    if not build.same_version:
        change = f"This changes the framework's version, from {package.label} to {build.package} {build.version}."
        risks.insert(0, f"{change} Your code and saved models may behave differently.")
    cards = " and ".join(dict.fromkeys(card.name or card.label for card in computing_cards(snapshot)))
    driver = f"driver {snapshot.driver.version}, " if build.cuda else ""
    cure = package_cure(
        build.install,
        f"It is the nearest official build for {driver}{cards} and Python {snapshot.environment.python.version}.",
        snapshot,
        remove=build.remove,
        index_url=build.index_url,
        with_dependencies=True,
        risks=risks,
        other_build=True,
    )
    return replace(cure, title=f"Install {build.label}", notes=tuple(filter(None, (*cure.notes, build.note))))


def _neighbour_risks(build: BuildChange, stack: Stack, snapshot: Snapshot) -> Iterator[str]:
    """What the change may do to the rest of the environment."""
    for extension in snapshot.stacks:
        bound = extension.gpu_build or not build.same_version
        if bound and extension.host == stack.package and extension.package not in build.replaces:
            yield f"{extension.label} was compiled for the present build, and will need to be installed again."
    new_versions = {required_name(pin): pin.rpartition("=")[2] for pin in build.install}
    for pin in (pin for name in build.replaces for pin in limits_on(name, snapshot)):
        stays = pin.by.name not in build.replaces and pin.by.name not in build.remove
        if stays and (pin.name in build.remove or not allows(pin.specifier, new_versions.get(pin.name, ""))):
            yield f"{pin.by.label} requires {pin.text}, which will no longer be met."
    if shared := wheels_of(set(build.replaces), snapshot.environment).shared:
        clashing = [wheel for wheel in shared if build.cuda and cuda_major(wheel) != numbers(build.cuda)[0]]
        effect = "own some of the same files as the new build's" if clashing else "may change version"
        yield f"Other packages use NVIDIA wheels that {effect}, such as {(clashing or shared)[0]}."


def _through_conda(package: Package, snapshot: Snapshot) -> Iterator[Fix]:
    family, newest = family_of(package.name), cuda_range(snapshot, compiles=False).newest
    if family is None or not family.conda or newest is None or not snapshot.driver.has_hardware:
        return
    command = from_conda_forge([family.conda, f"cuda-version<={newest}"], snapshot)
    yield Fix(
        method="reinstall",
        tier="manual",
        title=f"Let conda choose another build of {package.name}",
        why=f"conda owns {package.label}, and a wheel in its place would leave conda's records wrong.",
        notes=(Remedy("Read conda's plan before you agree, as it may change the version:", command),),
        download_bytes=None,
    )


@fixer("cpu-unsupported")
def wheel_for_this_cpu(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    package = snapshot.environment.package(finding.culprit)
    fixes = (
        [_install(wheel, package, snapshot) for wheel in runnable_alternatives(package, snapshot)] if package else []
    )
    if fixes:
        yield min(fixes, key=lambda fix: (bool(fix.refused), fix.tier != "safe"))


def _install(wheel: Alternative, package: Package, snapshot: Snapshot) -> Fix:
    requirement = wheel.install.format(version=package.version)
    name, _, version = requirement.partition("==")
    limits = limits_on(package.name, snapshot)
    objections = [
        f"{pin.by.label} requires {pin.text}"
        for pin in limits
        if name == package.name and not allows(pin.specifier, version)
    ]
    if package.installer == "conda" and name != package.name:
        objections.append(f"conda owns {package.label}, and {name} is a wheel's name")
    risks = [wheel.loses] if wheel.loses else []
    if wheel.remove:
        risks += [
            f"{pin.by.label} requires {package.name} by name. It will work, but pip may bring the old wheel back."
            for pin in limits
        ]
    return package_cure(
        [requirement],
        f"Unlike {package.label} as it is now, it uses no instruction that this CPU lacks.",
        snapshot,
        remove=[package.name] if wheel.remove else [],
        with_dependencies=wheel.other_dependencies,
        risks=risks,
        refused="; ".join(objections),
        other_build=True,
    )
