"""Gives a solved install to the probes of `diagnose`. What they could not read is unknown, or comes from the tables."""

import os
import re
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import lru_cache

from msgspec.structs import replace

from doctor.knowledge.builds import family_name
from doctor.knowledge.frameworks import frameworks, matches
from doctor.knowledge.nvidia.libraries import family, is_shared_library
from doctor.model.environment import Environment, Interpreter, Package
from doctor.model.errors import InputError
from doctor.model.snapshot import Snapshot
from doctor.model.toolkit import Toolkit
from doctor.model.versions import numbers, release
from doctor.packages.pythons import FoundPython, installed_pythons
from doctor.packages.resolved import Resolved
from doctor.packages.solving.resolving import index_files_for
from doctor.probes.installed import probe_installed
from doctor.probes.native.cpu_needs import probe_cpu_needs
from doctor.probes.python.interpreter import markers_of, probe_interpreter
from doctor.probes.python.interpreter_files import own_suffix, site_and_its_pth
from doctor.probes.python.packages import Installed, Inventory, probe_packages
from doctor.system import this_system
from doctor.target import this_machine
from doctor.target.planned import PREFIX, PROGRAM, SITE, PlannedFiles, PlannedTarget

from .builds import with_table_facts
from .install import Install

_OF_AN_OLD_VENV = ("pkg_resources", "setuptools")  # up to Python 3.11
_STDLIB = tuple(sys.stdlib_module_names)
_OF_THE_STDLIB = re.compile(r"lib-dynload|DLLs")


def examine(install: Install) -> tuple[Snapshot, dict[str, list[str]]]:
    """The snapshot that the install would give and, by package, the files that were not read; none for a whole one."""
    destination, platform = install.destination, install.destination.platform
    packages = [package for package in install.packages if package is install.package(package.name)]
    with tempfile.TemporaryDirectory(prefix="doctor-planned-") as scratch, ExitStack() as opened:
        files = PlannedFiles(scratch, install.wheels.is_affordable)
        has_files = _unpack_on_paper(install, packages, files, opened)
        target = PlannedTarget(files, destination.host.environ if destination.host else {}, platform.architecture)
        target.system = platform.system
        real = _real_python(install) if has_files else None
        inventory = probe_packages(target, _interpreter(install, target, real))
        read = {entry.package.name for entry in inventory.installed}
        closed = [package for package in packages if package.name not in read]
        inventory.unreadable = []
        inventory.installed += [Installed(_without_files(package, install)) for package in closed]
        _add_modules(install, closed, files, target)
        target.has_unknown_modules |= not real
        # What conda or an unread framework would bring is as unknown as the libraries of another machine.
        is_here = destination.host and not any(p.conda_name or not p.is_source for p in closed)
        machine = destination.machine if is_here else _elsewhere(install)
        if is_here:
            target.can_run, target.stated = bool(real), machine.driver if machine.stated_hardware else None
        else:
            files.visible = inventory.python.path
            files.is_system_library = lambda name: _may_be_there(name, install, inventory, closed)
            inventory.python = replace(inventory.python, executable=PROGRAM, builtin_modules=None if real else _STDLIB)
        facts = probe_installed(inventory, machine.toolkits if is_here else (), (), ())
        environment = Environment(
            python=inventory.python,
            packages=tuple(entry.package for entry in inventory.installed),
            overlaps=facts.overlaps,
        )
        cpu_needs = probe_cpu_needs(target, environment, machine.cpu)
    unread = _by_package(files.unread, inventory)
    unread.update({package.name: [] for package in closed})
    snapshot = replace(
        machine,
        environment=environment,
        project=None,
        changes=(),
        libraries=facts.libraries if is_here else replace(facts.libraries, unmodelled=None),
        stacks=facts.stacks,
        imports=replace(facts.imports, faults=()) if lacks_code(unread) else facts.imports,
        numpy_1_extensions=facts.numpy_1_extensions,
        cpu_needs=cpu_needs,
        failures=(*machine.failures, *facts.failures),
    )
    unseen = {package.name: [] for package in packages} if facts.libraries.unmodelled else unread
    return with_table_facts(snapshot, install, unseen), unread


def lacks_code(unread: Mapping[str, Sequence[str]]) -> bool:
    """A module that was not read seems to be empty, so then no failing import counts."""
    return any(not is_shared_library(path) for paths in unread.values() for path in paths)


def _unpack_on_paper(install: Install, packages: Sequence[Resolved], files: PlannedFiles, opened: ExitStack) -> bool:
    """False where no wheel could be opened. Without a solve none is, since each would seem to lack its dependencies."""
    index = index_files_for(install.specification, install.wheels.environ)
    wanted = {p.name: p.file for p in packages if p.file and p.wheel and install.is_solved}
    with ThreadPoolExecutor(8) as pool:
        wheels = list(pool.map(lambda file: install.wheels.open(file, index), wanted.values()))
    requested = {entry.name for entry in install.specification.wanted}
    for name, wheel in zip(wanted, wheels, strict=True):
        if wheel:
            files.install(opened.enter_context(wheel), is_requested=name in requested)
    return any(wheels)


def _real_python(install: Install) -> Interpreter | None:
    """One of this machine that has the install's release."""
    destination, environ = install.destination, install.wheels.environ
    wanted = release(destination.platform.python)
    if destination.platform.system != this_system.NAME or (destination.python_is_guessed and not destination.host):
        return None
    if destination.interpreter and release(destination.interpreter.version) == wanted:
        return destination.interpreter
    return _find_python(wanted, frozenset(environ.items()))


@lru_cache(8)
def _find_python(wanted: str, variables: frozenset[tuple[str, str]]) -> Interpreter | None:
    is_own = numbers(wanted) == sys.version_info[:2]
    found = FoundPython(wanted, sys.executable) if is_own else installed_pythons(dict(variables)).get(wanted)
    with suppress(InputError):
        return probe_interpreter(this_machine(dict(variables)), found.path) if found else None
    return None


def _interpreter(install: Install, target: PlannedTarget, real: Interpreter | None) -> Interpreter:
    """That of a new venv. Its standard library is that of `real`."""
    platform = install.destination.platform
    stdlib = [entry for entry in real.path if entry == real.stdlib or _OF_THE_STDLIB.search(entry)] if real else []
    version = real.version if real else platform.python
    digits = release(platform.python).replace(".", "")
    own = own_suffix(release(platform.python), target.processor)
    suffixes = (own, *[own.replace("-gnu", "-musl")] * platform.is_musl, ".abi3.so", ".so")
    return Interpreter(
        executable=real.executable if real else PROGRAM,
        version=version,
        prefix=PREFIX,
        kind="venv",
        site_packages=SITE,
        path=(*stdlib, *site_and_its_pth(target, SITE)),
        markers=markers_of(target, version),
        base_prefix=real.base_prefix if real else "",
        stdlib=real.stdlib if real else "",
        builtin_modules=real.builtin_modules if real else _STDLIB,
        extension_suffixes=suffixes if platform.os.is_unix else (f".cp{digits}-win_amd64.pyd", ".pyd"),
    )


def _without_files(package: Resolved, install: Install) -> Package:
    return Package(
        name=package.name,
        version=package.version,
        location=SITE,
        installer="conda" if package.conda_name else "pip",
        requires=tuple(filter(install.package, package.requires or ())),
        conda_name=package.conda_name or "",
    )


def _add_modules(install: Install, closed: Sequence[Resolved], files: PlannedFiles, target: PlannedTarget) -> None:
    """Those of the packages whose files are not at hand."""
    trees = install.specification.source_trees
    target.has_unknown_modules = bool(
        any(package.modules is None or package.requires is None for package in closed)
        or any(not (tree.directory and tree.has_known_dependencies) for tree in trees)
        or install.specification.unread
        or install.destination.has_other_packages
    )
    is_seeded = numbers(install.destination.platform.python) < (3, 12) and not install.package("setuptools")
    for module in (*(m for package in closed for m in package.modules or ()), *(_OF_AN_OLD_VENV if is_seeded else ())):
        files.add(f"{module}.pyc", b"")  # the import model knows only that such a module is there


def _elsewhere(install: Install) -> Snapshot:
    destination, platform = install.destination, install.destination.platform
    toolkits = (Toolkit(destination.name, "system", {"its name": cuda}) for cuda in destination.cuda_libraries or ())
    machine = destination.machine
    host = replace(machine.host, system=platform.system, glibc=platform.glibc or "")
    return replace(machine, host=host, toolkits=machine.toolkits or tuple(toolkits))


def _may_be_there(name: str, install: Install, inventory: Inventory, closed: Sequence[Resolved]) -> bool:
    """Whether a system that is not at hand may have this library."""
    if known := family(name):
        is_brought = any(known.is_held_by(p.name) or family_name(p.name) == "torch" for p in closed)
        return is_brought or install.may_have_library(name)
    if exporter := next((f for f in frameworks().values() if name.startswith(f.exports)), None):
        return any(matches(package.name, exporter.packages) for package in closed)
    return is_shared_library(name) and all(os.path.basename(path) != name for path in inventory.owners)


def _by_package(paths: Collection[str], inventory: Inventory) -> dict[str, list[str]]:
    names = sorted(os.path.relpath(path, SITE).replace(os.sep, "/") for path in paths if path.startswith(SITE))
    listed = ((entry, [name for name in names if f"{name},crc" in entry.record]) for entry in inventory.installed)
    return {entry.package.name: own for entry, own in listed if own}
