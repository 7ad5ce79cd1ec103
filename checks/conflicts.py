"""Requirements between the installed packages that are not met, and extensions built for another framework."""

from collections.abc import Iterator, Sequence

from doctor.knowledge.frameworks import description_of, matches
from doctor.model import paths
from doctor.model.commands import set_variable, unset_variable
from doctor.model.finding import Finding, Kind
from doctor.model.loading import Need, Stack
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.grouping import grouped
from doctor.rules.imports.failures import ImportFailure, import_failures
from doctor.rules.imports.wording import affected_packages, import_evidence, pin_line, severity_of, what_fails
from doctor.rules.libraries.causes import faults_in, is_unmet, mismatched_hosts, outdated_cudnn, severity
from doctor.rules.packages.requirements import Pin, all_pins, described_frameworks, installed_packages, limits_on
from doctor.rules.wording import effect, listing, need_line

_MOST_NEEDS = 4
_MOST_PINS = 6

PACKAGE_CONFLICT = Kind(
    id="package-conflict",
    title="A dependency is absent, or has a version that another package refuses",
    link="framework",
    explanation="A package declares a dependency that is absent, or installed in a version that it rules out. This is "
    "an error where an import or the loading of a library fails for it. Many broken constraints never matter, and "
    "those are gathered in one warning. The id also covers an extension that was built for another release of its "
    "framework, and a package outside the environment that is imported in place of the environment's own.",
    example="numba 0.61.0 cannot be imported: it needs numpy<2.2,>=1.24, and 2.2.0 is installed.",
    cure="`doctor fix` installs a version that meets every package's constraints.",
)


@check("package-conflict")
def broken_pins(snapshot: Snapshot) -> Iterator[Finding]:
    """A dependency is absent, or has a version that a package rules out."""
    failures = [failure for failure in import_failures(snapshot) if failure.pins and not failure.hidden]
    explained = {failure.pins[0].name for failure in failures}
    yield from (_stops_an_import(failure, snapshot) for failure in failures if failure.is_declared)

    unexplained = [pin for pin in _broken(snapshot) if pin.name not in explained]
    # NVIDIA's wheels come and go together.
    groups = grouped(unexplained, lambda pin: "nvidia" if pin.name.startswith(("nvidia-", "cuda-")) else pin.name)
    unmet_needs = _needs_by_package(snapshot)
    harmless = []
    for group in groups.values():
        needs = [need for name in dict.fromkeys(pin.name for pin in group) for need in unmet_needs.get(name, ())]
        if severity(needs, snapshot) == "error" or any(_binds_compiled_code(pin, snapshot) for pin in group):
            yield _will_fail(group, needs, snapshot)
        else:
            harmless += group
    if harmless:
        yield _not_known_to_fail(harmless)


def _broken(snapshot: Snapshot) -> Iterator[Pin]:
    misfits = mismatched_hosts(snapshot)
    for pin in all_pins(snapshot):
        if not (pin.met or pin.by.name in misfits or _is_managed(pin) or _is_met_by_another_build(pin, snapshot)):
            yield pin


def _is_managed(pin: Pin) -> bool:
    """conda and distributions have judged these under their own names, and often know better than the metadata."""
    if not pin.declared:
        return False
    if pin.by.location.endswith("/usr/lib/python3/dist-packages"):
        return pin.found is None or pin.found.location == pin.by.location
    return pin.by.installer in ("conda", "rpm") and (pin.found is None or pin.found.installer == pin.by.installer)


def _is_met_by_another_build(pin: Pin, snapshot: Snapshot) -> bool:
    """onnxruntime-gpu is all that a package needs that asks for onnxruntime."""
    description = description_of(pin.name) if pin.found is None else None
    return bool(description and any(matches(name, description.packages) for name in installed_packages(snapshot)))


def _needs_by_package(snapshot: Snapshot) -> dict[str, list[Need]]:
    """The libraries that do not load because of a broken pin on each package."""
    needs = {name: [fault.need for fault in group] for name, group in faults_in(snapshot, "pin").items()}
    for _, need, *_ in outdated_cudnn(snapshot):
        if need.library:
            needs.setdefault(need.library.package, []).append(Need(need.name, need.by, "gpu", need.library))
    return needs


def _binds_compiled_code(pin: Pin, snapshot: Snapshot) -> bool:
    """A framework and its companions, such as torch and torchvision, work only in the versions that they ask for."""
    families = ((*framework.packages, *framework.companions) for framework in described_frameworks(snapshot))
    return not pin.declared or any(matches(pin.by.name, kin) and matches(pin.name, kin) for kin in families)


def _need_and_state(pin: Pin) -> str:
    return f"needs {pin.text}, and " + (f"{pin.found.version} is installed" if pin.found else "it is not installed")


def _stops_an_import(failure: ImportFailure, snapshot: Snapshot) -> Finding:
    pin, outcome = failure.pins[0], what_fails(failure, snapshot)
    who = "it" if outcome.startswith(f"{pin.by.label} cannot") else pin.by.label
    return Finding(
        id=PACKAGE_CONFLICT.id,
        severity=severity_of(failure, snapshot),
        summary=f"{outcome}: {who} {_need_and_state(pin)}.",
        evidence=(*map(pin_line, failure.pins), *import_evidence(failure, snapshot)),
        culprit=pin.name,
        affects=affected_packages(failure, snapshot),
    )


def _will_fail(group: Sequence[Pin], needs: Sequence[Need], snapshot: Snapshot) -> Finding:
    first, names = group[0], tuple(dict.fromkeys(pin.name for pin in group))
    # The user knows the framework, and not the package through which it asks for a wheel.
    stack = next((stack for stack in snapshot.stacks if any(need in stack.needs for need in needs)), None)
    sources = [f"{pin.source} shows the need for {pin.text}" for pin in group if pin.source]
    return Finding(
        id=PACKAGE_CONFLICT.id,
        severity="error",
        summary=f"{(stack or first.by).label} will fail: it {_need_and_state(first)}{_others(names)}.",
        evidence=(*map(pin_line, group), *sources, *map(need_line, needs[:_MOST_NEEDS])),
        culprit=first.name,
        packages=names,
        libraries=tuple(need.name for need in needs),
        affects=(stack.package if stack else first.by.name,),
    )


def _not_known_to_fail(pins: Sequence[Pin]) -> Finding:
    names = tuple(dict.fromkeys(pin.name for pin in pins))
    more = [f"and {len(pins) - _MOST_PINS} more, which `pip check` lists"] if len(pins) > _MOST_PINS else []
    return Finding(
        id=PACKAGE_CONFLICT.id,
        severity="warning",
        summary=f"{pins[0].by.label} may fail: it {_need_and_state(pins[0])}{_others(names)}.",
        evidence=(*map(pin_line, pins[:_MOST_PINS]), *more),
        packages=names,
    )


def _others(names: Sequence[str]) -> str:
    if len(names) == 1:
        return ""
    return "; 1 other package conflicts too" if len(names) == 2 else f"; {len(names) - 1} other packages conflict too"


@check("package-conflict")
def shadowed_packages(snapshot: Snapshot) -> Iterator[Finding]:
    """A package in the user's own site-packages, or on PYTHONPATH, is imported in place of the environment's copy.

    conda environments see ~/.local, so one `pip install --user` changes every environment of that Python version.
    """
    python, visible = snapshot.environment.python, installed_packages(snapshot)
    hidden = [p for p in snapshot.environment.packages if p.shadowed and p.location == python.site_packages]
    if not hidden or python.kind == "system":
        return
    relevant = {pin.name for pin in all_pins(snapshot)} | {stack.package for stack in snapshot.stacks}
    relevant |= {"numpy", *snapshot.imports.roots}
    pairs = [(own, visible[own.name]) for own in hidden if own.name in relevant and own.name in visible]
    pairs = [(own, used) for own, used in pairs if used.location != own.location and used.version != own.version]
    if pairs:
        own, used = pairs[0]
        command = unset_variable("PYTHONPATH", snapshot.host.system)
        if used.location == python.user_site:
            command = set_variable("PYTHONNOUSERSITE", "1", snapshot.host.system)
        yield Finding(
            id=PACKAGE_CONFLICT.id,
            severity="warning",
            summary=f"Python imports {used.label} from {used.location}, not this environment's {own.version}.",
            evidence=tuple(
                f"{used.label} in {used.location} comes before {own.version} in {own.location}" for own, used in pairs
            ),
            remedy=Remedy("Remove the outer copy, or keep it out with:", command),
            paths=tuple(dict.fromkeys(used.location for _, used in pairs)),
        )


@check("package-conflict")
def extension_for_another_build(snapshot: Snapshot) -> Iterator[Finding]:
    """torchvision, torchaudio or a compiled extension was built for another release or CUDA build of its framework.

    The import then fails with "undefined symbol" or "operator torchvision::nms does not exist".
    """
    for stack in snapshot.stacks:
        if host := mismatched_hosts(snapshot).get(stack.package):
            yield Finding(
                id="package-conflict",
                severity="error",
                summary=f"{stack.label} cannot load its native code: "
                f"it was built for another {host.package} than {host.version}.",
                evidence=tuple(_evidence(stack, host, snapshot)),
                remedy=f"Install the release of {stack.package} that is built for {host.label}, or build it here.",
                culprit=stack.package,
                packages=(host.package,),
                affects=(stack.package,),
            )


def _evidence(stack: Stack, host: Stack, snapshot: Snapshot) -> Iterator[str]:
    for pin in limits_on(host.package, snapshot):
        if pin.by.name == stack.package and not pin.met:
            yield f"{pin.source} shows the need for {pin.text}" if pin.source else f"{stack.label} requires {pin.text}"
    if stack.cuda:
        other = f"CUDA {host.cuda}" if host.gpu_build else "the CPU only"
        yield f"{stack.package} is built for CUDA {stack.cuda}, {host.package} for {other}"
    yield from map(need_line, list(filter(is_unmet, stack.needs))[:_MOST_NEEDS])
    for entry in stack.unresolved[:_MOST_NEEDS]:
        yield f"{entry.by} finds no {listing(entry.symbols, 1)}"


@check("cuda-mismatch")
def no_library_for_this_cuda(snapshot: Snapshot) -> Iterator[Finding]:
    """A package has one library for each CUDA release, as bitsandbytes has, but none for that of its framework."""
    for stack in snapshot.stacks:
        host = snapshot.stack(stack.host)
        if host and stack.absent_variant:
            at_first_use = [Need(name=paths.basename(stack.absent_variant), when="gpu")]
            yield Finding(
                id="cuda-mismatch",
                severity=severity(at_first_use, snapshot),
                summary=f"{stack.label} {effect(at_first_use, snapshot)}: it looks for {at_first_use[0].name}, "
                "and has no such library.",
                evidence=(f"{host.label} is built for CUDA {host.cuda}", f"there is no {stack.absent_variant}"),
                remedy=f"Install a release of {stack.package} that supports CUDA {host.cuda}.",
                culprit=stack.package,
            )
