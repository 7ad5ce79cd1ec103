"""The changes to the requirements that may cure a finding, the best first. A new verdict tells whether one does."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from doctor.engine.planning import gather_offers
from doctor.knowledge.builds import OfficialBuild, family_name
from doctor.knowledge.modules import distribution_for
from doctor.model.actions import ChangePackages
from doctor.model.finding import Finding
from doctor.model.versions import numbers, public, release
from doctor.rules.imports.failures import import_failures
from doctor.rules.nvidia.builds import nearest_to, suitable_builds

from .builds import planned_builds
from .install import Install
from .verdict import Verdict

ABOUT_THE_GPU = ("cpu-only-build", "cuda-mismatch", "library-missing", "driver-too-old", "gpu-arch-unsupported")
_OF_VERSIONS = ("import-broken", "numpy-abi", "package-conflict")
_DELAYS = tuple(timedelta(days=days) for days in (365, 120, 1))


class Amendment(Struct, frozen=True, kw_only=True):
    """Requirements that take the place of those with the same names. A bare name sets a package free."""

    requirements: tuple[str, ...]
    without: tuple[str, ...] = ()  # names that must go
    index: str | None = None  # a framework's own index, which has these builds


def amendments(finding: Finding, verdict: Verdict) -> Iterator[Amendment]:
    install = verdict.install
    if finding.id == "numpy-abi":
        yield Amendment(requirements=("numpy<2",))
    if install.is_solved and finding not in verdict.of_installing:
        yield from other_builds(finding, install)
        yield from _of_fixers(finding, verdict)
        yield from _as_it_was(finding, verdict) if finding.id in _OF_VERSIONS else ()
    if finding.id in _OF_VERSIONS or finding in verdict.of_installing:
        limited = [
            e.name for e in install.specification.wanted if e.name in finding.involved and e.requirement.specifier
        ]
        yield from (Amendment(requirements=(name,)) for name in reversed(limited))
        yield from [Amendment(requirements=tuple(limited))] if len(limited) > 1 else ()


def other_builds(finding: Finding, install: Install) -> list[Amendment]:
    """The same release comes first, then the nearest one of the default index, then the nearest of all."""
    build = next((b for b in planned_builds(install) if b.framework == family_name(finding.culprit or "")), None)
    if build is None or build.package.conda_name or finding.id not in ABOUT_THE_GPU or finding.severity == "info":
        return []
    version, machine = public(build.package.version), install.destination.machine
    platform = install.destination.platform
    host = replace(machine.host, system=platform.system, glibc=platform.glibc or "")
    # With no toolkit, only builds that bring their own CUDA are offered.
    bare = replace(machine, host=host, toolkits=())
    suitable = suitable_builds(build.framework, bare, python=platform.python, version=version)
    if not finding.libraries:
        suitable = [other for other in suitable if other != build.row]
    groups = (
        [other for other in suitable if other.version == version],
        [other for other in suitable if other.index is None],
        [other for other in suitable if other.index is None and _is_allowed(other, install)],
        [other for other in suitable if _is_allowed(other, install)],
        suitable,
    )
    nearest = filter(None, (nearest_to(version or "999", group, machine) for group in groups))
    return list(dict.fromkeys(_amendment_to(other, install) for other in nearest))


def _is_allowed(build: OfficialBuild, install: Install) -> bool:
    entry = install.specification.asking_for(build.package)
    return entry is None or entry.requirement.specifier.contains(build.version)


def _amendment_to(build: OfficialBuild, install: Install) -> Amendment:
    names = [package.name for package in install.packages]
    namesakes = [name for name in names if family_name(name) == build.framework and name != build.package]
    limits = [limit for limit in build.also if limit.partition("<")[0] in names]
    return Amendment(requirements=(*build.pins(names), *limits), without=tuple(namesakes), index=build.index)


def _of_fixers(finding: Finding, verdict: Verdict) -> Iterator[Amendment]:
    """What `doctor fix` would install afterwards."""
    offers, _ = gather_offers([finding], verdict.snapshot)
    for fix in offers.get(finding, ()):
        for action in () if fix.refused else fix.actions:
            if isinstance(action, ChangePackages) and action.installer != "conda":
                yield Amendment(requirements=action.install, without=action.remove, index=action.index_url or None)
    if finding.id == "package-conflict" and (stack := verdict.snapshot.stack(finding.culprit)):
        yield from (Amendment(requirements=(limit.requires,)) for limit in stack.undeclared)
    for failure in import_failures(verdict.snapshot):
        fault = failure.faults[0]
        row = distribution_for(fault.module or "") if fault.problem == "no-module" else None
        if row and fault.chain and fault.chain[-1].path in finding.paths:
            yield Amendment(requirements=(row.requirement,))


def _as_it_was(finding: Finding, verdict: Verdict) -> Iterator[Amendment]:
    """The culprit's newest release at some times after the package that it breaks came out, the latest first."""
    install = verdict.install
    culprit = install.package(finding.culprit or "")
    victims = filter(None, map(install.package, (*finding.other_packages, *finding.affects)))
    start = next((victim.uploaded for victim in victims if victim is not culprit), None)
    if not (culprit and numbers(culprit.version)):
        return
    found = (install.newest_on(start + delay, culprit.name) for delay in _DELAYS) if start else ()
    for version in dict.fromkeys(
        version for version in found if version and numbers(version) < numbers(culprit.version)
    ):
        yield Amendment(requirements=(f"{culprit.name}<={version}",))
    # A mirror may give no dates.
    for parts in (2, 1) if finding.id == "import-broken" else ():
        yield Amendment(requirements=(f"{culprit.name}<{release(culprit.version, parts)}",))
