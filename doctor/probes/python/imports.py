"""Runs the model of Python's import on what the user asked for."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from doctor.knowledge.frameworks import frameworks
from doctor.knowledge.modules import is_often_undeclared
from doctor.loading.python.finder import Finder
from doctor.loading.python.prediction import Prediction, predict
from doctor.loading.python.state import InstalledModules
from doctor.model.environment import Environment
from doctor.model.imports import Command, ImportFault, Imports
from doctor.model.names import canonical
from doctor.model.snapshot import Snapshot
from doctor.model.versions import release
from doctor.probes.running import Probes
from doctor.rules.imports.failures import providers_of
from doctor.rules.imports.modules import main_modules
from doctor.rules.packages.requirements import Pin, all_pins, pins_below

from .own_modules import with_own_file
from .packages import Inventory
from .records import read_record
from .requested import commands_of, requested_packages
from .scripts import Script


def probe_imports(inventory: Inventory, scripts: Sequence[Script], required: Sequence[str], probes: Probes) -> Imports:
    """`required` names packages that count as requested, whoever needs them."""
    target, python, entries = inventory.target, inventory.python, list(inventory.active())
    if not python.path:
        return Imports()
    packages = Snapshot(environment=Environment(python, tuple(entry.package for entry in entries)))
    pins = all_pins(packages)
    modules = {entry.package.name: entry.modules for entry in entries}
    providers: dict[str, tuple[str, ...]] = {}
    for name, provided in modules.items():
        providers |= {module: (*providers.get(module, ()), name) for module in provided}
    requested = requested_packages(inventory, pins, {canonical(name) for name in required})
    roots = {package.name: tuple(main_modules(package.name, modules[package.name])) for package in requested}
    commands = {
        name: Command(package=package.name, module=module)
        for package in requested
        for name, module in commands_of(package, target).items()
        if package.name in providers_of(module, providers)
    }
    wanted = [*(module for main in roots.values() for module in main), *(c.module for c in commands.values())]
    installed = _installed_modules(inventory, providers, pins, frozenset(() if scripts else _trusted(packages)))
    prediction = _predict(inventory, installed, list(dict.fromkeys(wanted)), scripts)

    needed = {root: prediction.needed[root] for root in (*(s.path for s in scripts), *wanted)}
    certain = [module for modules in needed.values() for module in modules]
    imports = Imports(
        roots={name: main for name, main in roots.items() if main} | prediction.asked,
        scripts=tuple(script.path for script in scripts),
        required=tuple(map(canonical, required)),
        commands=commands,
        providers=providers,
        reached=tuple(sorted({*roots, *_packages(prediction.reached, providers)})),
        certain=_packages([module.family for module in certain], providers),
        compiled={m.path: m.name for m in certain if m.kind == "compiled" and m.origin != "stdlib"},
        dispensable=tuple(sorted(prediction.tried.difference(module.path for module in certain))),
        hidden=tuple(prediction.hidden.values()),
        too_large=tuple(sorted(prediction.too_large)),
    )
    faults = _reportable(prediction.faults, imports, scripts, pins)
    imports = replace(imports, faults=tuple(with_own_file(fault, target) for fault in faults))
    if scripts:
        from doctor.probes.calls.probe import with_faults_of_scripts

        return with_faults_of_scripts(imports, scripts, prediction, probes)
    return imports


def _predict(
    inventory: Inventory, installed: InstalledModules, modules: list[str], scripts: Sequence[Script]
) -> Prediction:
    """Python searches a script's directory first or, with no script, the working directory."""
    target = inventory.target
    by_directory: dict[str, dict[str, bytes]] = {}
    for script in scripts:
        by_directory.setdefault(os.path.dirname(target.real_path(script.path)), {})[script.path] = script.code
    whole = Prediction()
    for index, (directory, code) in enumerate((by_directory or {target.working_directory(): {}}).items()):
        finder = Finder(target, inventory.python, None if target.environ.get("PYTHONSAFEPATH") else directory)
        whole.add(predict(finder, installed, () if index else modules, code))
    return whole


def _installed_modules(
    inventory: Inventory, providers: dict[str, tuple[str, ...]], pins: list[Pin], trusted: frozenset[str]
) -> InstalledModules:
    entries = {entry.package.name: entry for entry in inventory.active()}
    owners = {module: entries[names[0]] for module, names in providers.items()}
    own_tag = "cp" + release(inventory.python.version).replace(".", "") + "-cp"
    unmet: dict[str, list[str]] = {}
    for pin in pins:
        if not pin.met:
            unmet.setdefault(pin.by.name, []).append(pin.name.replace("-", "_"))

    @cache
    def file_list(family: str) -> str:
        entry = owners.get(family)
        return read_record(inventory.target, entry.package.metadata) if entry and not entry.package.editable else ""

    return InstalledModules(
        versions={name: entry.package.version for name, entry in entries.items()},
        module_versions={module: entry.package.version for module, entry in owners.items()},
        built_for_this_python=frozenset(
            module for module, entry in owners.items() if any(tag.startswith(own_tag) for tag in entry.package.tags)
        ),
        trusted=trusted,
        unmet={module: unmet[entry.package.name] for module, entry in owners.items() if entry.package.name in unmet},
        file_list=file_list,
    )


def _trusted(snapshot: Snapshot) -> Iterator[str]:
    """Frameworks that are known to import. Following PyTorch's own modules would double the time of a diagnosis."""
    for framework in frameworks().values():
        releases = framework.declares_all_limits
        for package in filter(None, map(snapshot.environment.package, framework.packages)):
            is_known = releases and releases.applies_to(package.version) and not package.editable
            if is_known and all(pin.met for pin in pins_below([package.name], snapshot)):
                yield framework.module


def _packages(modules: Collection[str], providers: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted({name for module in set(modules) for name in providers_of(module, providers)}))


def _reportable(
    faults: list[ImportFault], imports: Imports, scripts: Sequence[Script], pins: list[Pin]
) -> Iterator[ImportFault]:
    by_path = {script.path: script for script in scripts}
    main = {module for name, modules in imports.roots.items() if name not in by_path for module in modules}
    for fault in faults:
        if script := by_path.get(fault.root or ""):
            if not script.installs:
                yield replace(fault, chain=tuple(map(script.placed, fault.chain)))
        elif not fault.chain and fault.problem == "no-module":
            continue  # the metadata names a module that is not there; the check of its files says more
        elif fault.root in main or not _is_optional(fault, imports, pins):
            yield fault


def _is_optional(fault: ImportFault, imports: Imports, pins: list[Pin]) -> bool:
    """A library's command often serves a package that the library does not require, and says so if that is absent."""
    module = fault.module or ""
    if fault.problem != "no-module" or providers_of(module, imports.providers):
        return fault.problem == "raised"
    importers = providers_of(fault.chain[-1].module or "", imports.providers)
    lacks_a_dependency = any(pin.by.name in importers and pin.found is None for pin in pins)
    return not lacks_a_dependency and not is_often_undeclared(module)
