"""The probes that read the installed packages' own files. They take most of a diagnosis, so their facts are cached."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from doctor.knowledge.frameworks import described_by_plugins, framework_of, frameworks, matches
from doctor.model.environment import CondaPackage, Damage, DoubleInstall, Interpreter, Overlap
from doctor.model.imports import Imports
from doctor.model.loading import Libraries, NumpyUse, Stack
from doctor.model.snapshot import Failure
from doctor.model.toolkit import Toolkit
from doctor.system.forking import Steps, hand_back
from doctor.target import Target
from doctor.target.cache import cached, on_another_core

from .ahead import harmless
from .python.packages import Installed, Inventory, probe_packages
from .python.records import read_record
from .python.scripts import Script
from .running import Probes

_NOWHERE = Target({})  # in an inventory that is sent to another process, which has a target of its own


class _Listing(NamedTuple):
    installed: list[Installed]
    unreadable: list[Damage]
    conda: list[CondaPackage]
    owners: dict[str, str]


class InstalledFacts(Struct, frozen=True, kw_only=True):
    imports: Imports
    libraries: Libraries
    stacks: tuple[Stack, ...]
    damage: tuple[Damage, ...]
    overlaps: tuple[Overlap, ...]
    double_installs: tuple[DoubleInstall, ...]
    numpy_1_extensions: tuple[NumpyUse, ...]
    failures: tuple[Failure, ...]


def list_packages(target: Target, python: Interpreter) -> Inventory:
    """Without the text of their file lists, which only `probe_installed` needs, and reads if it must."""

    def probe(seen: Target) -> _Listing:
        # The packages have changed, so the parent may as well import the model now.
        hand_back(partial(_model_imports, Inventory(_NOWHERE, Interpreter()), (), ()))
        found = probe_packages(seen, python)
        installed = [replace(entry, record="") for entry in found.installed]
        return _Listing(installed, found.unreadable, found.conda, found.owners)

    if not _can_be_cached(target, python):
        return probe_packages(target, python)
    return Inventory(target, python, *cached(target, f"the metadata of {python.executable}", python, _Listing, probe))


def _can_be_cached(target: Target, python: Interpreter) -> bool:
    # Windows' loader also depends on the registry, and its file systems keep no time of the last change of status.
    return target.os.keeps_change_times and bool(python.prefix)


def probe_installed(
    inventory: Inventory,
    toolkits: tuple[Toolkit, ...],
    scripts: Sequence[Script],
    required: Sequence[str],
    meanwhile: Callable[[], object] = lambda: None,
) -> InstalledFacts:
    """`meanwhile` is called only if there is a wait to fill."""
    target = inventory.target

    def probe(seen: Target) -> InstalledFacts:
        model = partial(_model_imports, replace(inventory, target=_NOWHERE), scripts, required)
        if wait := on_another_core(seen, model):
            return _probe(_with_records(inventory, seen), toolkits, wait, meanwhile)
        modelled = model(seen)  # first, so that the two models do not fill the memory together
        return _probe(_with_records(inventory, seen), toolkits, lambda steps: modelled, meanwhile)

    if not _can_be_cached(target, inventory.python):
        return probe(target)
    inputs = (
        (inventory.python, inventory.installed, inventory.unreadable, inventory.conda, inventory.declared),
        (toolkits, scripts, required, described_by_plugins(), target.stated, target.working_directory(), target.glibc),
    )
    name = f"the packages of {inventory.python.executable}"
    return cached(target, name, inputs, InstalledFacts, probe, keep=lambda facts: not facts.failures)


def _probe(
    inventory: Inventory,
    toolkits: tuple[Toolkit, ...],
    wait_for_model: Callable[[Steps], tuple[Imports, list[Failure]]],
    meanwhile: Callable[[], object],
) -> InstalledFacts:
    # Imported here, since a diagnosis from the cache needs none of them.
    from .native.numpy_abi import probe_numpy_1_extensions, scan_extensions
    from .native.stacks import Loading, probe_loading
    from .python.integrity import packages_behind, probe_damage, with_edits
    from .python.overlaps import probe_double_installs, probe_overlaps

    # The inventory keeps what these read, so that little is left to do once the imports are known.
    builds = {e.package.name: key for e in inventory.active() if (key := framework_of(e.package.name))}
    likely = _with_related(inventory, builds.keys(), builds.values())
    ahead: Steps = meanwhile, partial(probe_damage, inventory, likely), partial(scan_extensions, inventory)

    def modelled(steps: Steps = ()) -> tuple[Imports, list[Failure]]:
        return inventory.once("imports", lambda: wait_for_model(map(harmless, (*ahead, *steps))))

    probes = Probes()
    loading = probes.run("libraries", Loading(), lambda: probe_loading(inventory, toolkits, lambda s: modelled(s)[0]))
    imports, failures = modelled()
    # The files of the stacks, and of what is certainly imported, are compared with their lists.
    stacks = {stack.package: stack.framework for stack in loading.stacks}
    compared = {*_with_related(inventory, stacks.keys(), stacks.values()), *imports.certain, *imports.roots}
    damage = probes.gather("package files", lambda: probe_damage(inventory, compared))
    failing = packages_behind(imports.faults, imports)
    return InstalledFacts(
        imports=imports,
        libraries=loading.libraries,
        stacks=loading.stacks,
        damage=probes.run("file hashes", damage, lambda: with_edits(damage, inventory, failing)),
        overlaps=probes.gather("package overlaps", lambda: probe_overlaps(inventory)),
        double_installs=probes.gather("double installs", lambda: probe_double_installs(inventory)),
        numpy_1_extensions=probes.gather("NumPy's ABI", lambda: probe_numpy_1_extensions(inventory, imports)),
        failures=(*failures, *probes.failures, *loading.failures),
    )


def _model_imports(
    inventory: Inventory, scripts: Sequence[Script], required: Sequence[str], target: Target
) -> tuple[Imports, list[Failure]]:
    from .python.imports import probe_imports

    probes, here = Probes(), replace(inventory, target=target)
    imports = probes.run("imports", Imports(), lambda: probe_imports(here, scripts, required, probes))
    return imports, probes.failures


def _with_records(inventory: Inventory, target: Target) -> Inventory:
    whole = [replace(e, record=e.record or read_record(target, e.package.metadata)) for e in inventory.installed]
    return replace(inventory, target=target, installed=whole)


def _with_related(inventory: Inventory, stacks: Collection[str], framework_keys: Iterable[str]) -> set[str]:
    """These packages, with the parts and companions of these frameworks, NVIDIA's wheels and NumPy."""
    described = [frameworks()[key] for key in framework_keys if key]
    patterns = ["nvidia-*", *(name for framework in described for name in (*framework.parts, *framework.companions))]
    patterns += ["numpy"] if stacks else []
    return {*stacks, *(entry.package.name for entry in inventory.installed if matches(entry.package.name, patterns))}
