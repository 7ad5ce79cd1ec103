"""Builds that do not suit this machine, this NumPy or this Python."""

import re
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from doctor.knowledge.builds import family_name, opens_cuda_itself
from doctor.knowledge.frameworks import matches
from doctor.knowledge.vendors import vendors_builds
from doctor.model import paths
from doctor.model.accelerators import Accelerator
from doctor.model.environment import Package
from doctor.model.finding import Finding, Kind
from doctor.model.loading import Stack
from doctor.model.remedy import Remedy, introduced
from doctor.model.snapshot import Snapshot
from doctor.model.versions import numbers, release
from doctor.plugins import check
from doctor.rules.accelerators import build_kind, idle_cards, needed_override, set_override
from doctor.rules.nvidia.builds import nearest_to
from doctor.rules.packages.requirements import allows, described_frameworks, limits_on, pins_below, requested_packages
from doctor.rules.wording import listing, where_set

CPU_ONLY_BUILD = Kind(
    id="cpu-only-build",
    title="A framework's build cannot use this machine's GPU",
    link="framework",
    explanation="The framework was built for the CPU, or for CUDA on a machine whose card is AMD's or Intel's, so it "
    "silently runs on the CPU. Graphics inside a processor do not count. Beside another framework that "
    "does use the GPU this is only information, since it is usually meant. In a job or a container that was given no "
    "GPU it is no finding.",
    example="torch 2.9.1+cpu is built for the CPU only, so it leaves the GPU idle.",
    cure="`doctor fix` installs the nearest official build that suits the driver and the cards.",
)
NUMPY_ABI = Kind(
    id="numpy-abi",
    title="A package was compiled for NumPy 1, and NumPy 2 is installed",
    link="framework",
    explanation='It fails with "A module that was compiled using NumPy 1.x cannot be run in NumPy 2", or with '
    '"numpy.dtype size changed". Its binaries show this by the name under which they import NumPy\'s C API.',
    example="pandas 2.0.2 will fail with NumPy 2.1.3: the code was compiled for NumPy 1.",
    cure="`doctor fix` goes back to NumPy 1, with whatever else must follow. Where that cannot work, it upgrades "
    "the package.",
)
PYTHON_UNSUPPORTED = Kind(
    id="python-unsupported",
    title="A package was installed for another version of Python",
    link="framework",
    explanation="A framework's wheel is for another Python than the one that runs it, or a venv's Python changed "
    "under it. A distribution upgrade does the latter: the packages stay in a directory that the new one never reads.",
    example="torch 2.5.1 cannot run on Python 3.12.",
    cure="`doctor fix` installs the same version for this Python. A venv whose Python changed must be made again.",
)


@check("cpu-only-build")
def cpu_only_build(snapshot: Snapshot) -> Iterator[Finding]:
    """The machine has a GPU, and the framework was built for none."""
    environment = snapshot.environment
    explained = {name for overlap in environment.overlaps for name in overlap.packages}
    explained |= {damage.package for damage in environment.damage if damage.missing or damage.broken}
    described = [stack for stack in snapshot.stacks if stack.framework]
    others_use_gpu = any(
        other.gpu_build and (other.framework or opens_cuda_itself(other.package)) for other in snapshot.stacks
    )
    for stack in described:
        idle = idle_cards(stack, snapshot)
        if not idle or stack.package in explained:
            continue
        if idle[0].vendor != "NVIDIA":
            yield _build_for_another_vendor(stack, idle[0], snapshot)
            continue
        cards = listing(card.name for card in idle if card.name) or "an NVIDIA card"
        # faster-whisper asks for the CPU's onnxruntime, and does its own work on the GPU.
        is_meant = others_use_gpu or any(
            (user := snapshot.stack(pin.by.name)) and user.gpu_build and user.host != stack.package
            for pin in limits_on(stack.package, snapshot)
        )
        yield Finding(
            id=CPU_ONLY_BUILD.id,
            severity="info" if is_meant else "error",
            summary=f"{stack.label} is built for the CPU only, so it leaves the GPU idle.",
            evidence=(f"no binary of {stack.package} holds GPU code or uses CUDA", f"this machine has {cards}"),
            remedy=f"Install a CUDA build. `doctor compat {stack.framework}` lists them.",
            culprit=stack.package,
        )


def _build_for_another_vendor(stack: Stack, card: Accelerator, snapshot: Snapshot) -> Finding:
    """It is an error only where the tables know a better build."""
    kind, present = build_kind(card.vendor), "CUDA" if stack.gpu_build else "the CPU only"
    builds = vendors_builds(card.vendor, family_name(stack.package) or "", snapshot.host.system)
    build = nearest_to(stack.version, builds, snapshot)
    advice = f"Install its {kind} build, such as {build.pins()[0]} from {build.index}." if build else None
    target = needed_override(card, snapshot) if build else None
    override = introduced("That has no code for this card.", set_override(target, snapshot)) if target else None
    return Finding(
        id=CPU_ONLY_BUILD.id,
        severity="error" if build else "info",
        summary=f"{stack.label} is built for {present}, so it leaves the {card.label} idle.",
        evidence=(f"only a build for {kind} can use the {card.label}", "this machine has no NVIDIA card"),
        remedy=Remedy(advice or f"The tables know no {kind} build of it.", override),
        culprit=stack.package,
    )


@check("numpy-abi")
def built_for_numpy_1(snapshot: Snapshot) -> Iterator[Finding]:
    """A compiled package was built against NumPy 1, and NumPy 2 is installed."""
    environment = snapshot.environment
    numpy = environment.package("numpy")
    users = [(p, use) for use in snapshot.numpy_1_extensions if (p := environment.package(use.package))]
    if not numpy or not users:
        return
    # A snapshot without imports still tells who depends on NumPy.
    imported = snapshot.imports.certain or [pin.by.name for pin in limits_on("numpy", snapshot)]
    certain = [p for p, use in users if snapshot.stack(p.name) or (use.at_import and p.name in imported)]
    labels = listing(package.label for package in certain or [package for package, _ in users])
    yield Finding(
        id=NUMPY_ABI.id,
        severity="error" if certain else "warning",
        summary=f"{labels} {'will' if certain else 'may'} fail with NumPy {numpy.version}: "
        "the code was compiled for NumPy 1.",
        evidence=(
            *(f"{use.path} knows only NumPy 1's C API" for _, use in users),
            f"{numpy.label} is in {numpy.location}",
        ),
        remedy=f"Upgrade {listing(package.name for package, _ in users)}, or go back to NumPy 1.",
        culprit="numpy",
        packages=tuple(package.name for package, _ in users),
        affects=_with_dependents([package.name for package in certain], snapshot),
    )


def _with_dependents(names: list[str], snapshot: Snapshot) -> tuple[str, ...]:
    """These packages, after the requested ones that need them."""
    requested = sorted(requested_packages(snapshot))
    above = [root for root in requested if any(pin.name in names for pin in pins_below([root], snapshot))]
    return tuple(dict.fromkeys([*above, *names]))


@check("python-unsupported")
def python_changed_under_the_environment(snapshot: Snapshot) -> Iterator[Finding]:
    """A venv's packages lie in the directory of another Python version."""
    python = snapshot.environment.python
    if python.stranded:
        yield Finding(
            id=PYTHON_UNSUPPORTED.id,
            severity="error",
            summary="This environment's packages were installed for another Python, "
            f"and Python {python.version} sees none of them.",
            evidence=(
                *(f"the packages are in {directory}" for directory in python.stranded),
                f"Python reads {python.site_packages}",
            ),
            remedy="Make a new environment and install the packages again, or reinstall the old Python.",
        )


@check("python-unsupported")
def wheel_for_another_python(snapshot: Snapshot) -> Iterator[Finding]:
    """A framework, or NumPy beside it, was built for another Python than the one that runs it."""
    python = snapshot.environment.python
    names = [stack.package for stack in snapshot.stacks]
    names += [name for framework in described_frameworks(snapshot) for name in (*framework.parts, "numpy")]
    relevant = [p for p in snapshot.environment.packages if not p.shadowed and matches(p.name, names)]
    misfits = {package: reason for package in relevant if (reason := _misfit(package, python.version))}
    if not misfits:
        return
    places = {paths.comparable(package.location) for package in misfits}
    entries = snapshot.shell.variables.get("PYTHONPATH", "").split(snapshot.host.os.list_separator)
    foreign = [entry for entry in entries if paths.comparable(entry) in places]
    remedy = "Install it with this Python's own installer, or make an environment with a Python that it supports."
    if foreign:
        remedy = f"Take {listing(foreign)} off PYTHONPATH: it holds the packages of another Python."
    yield Finding(
        id=PYTHON_UNSUPPORTED.id,
        severity="error",
        summary=f"{listing(package.label for package in misfits)} cannot run on Python {release(python.version)}.",
        evidence=(
            *(f"{package.label} {reason}" for package, reason in misfits.items()),
            *(f"{entry} is on PYTHONPATH, {where_set('PYTHONPATH', entry, snapshot)}" for entry in foreign),
        ),
        remedy=remedy,
        packages=tuple(package.name for package in misfits),
    )


def _misfit(package: Package, python: str) -> str | None:
    try:
        if not allows(SpecifierSet(package.requires_python), python):
            return f"requires Python {package.requires_python}"
    except InvalidSpecifier:
        pass
    # Only a tag of one ABI, such as cp311-cp311, binds a wheel to one release.
    built_for = [re.match(r"cp3(\d+)-cp3", tag) for tag in package.tags]
    if built_for and all(tag and (3, int(tag[1])) != numbers(python)[:2] for tag in built_for):
        return f"is a wheel for {package.tags[0]}"
    return None
