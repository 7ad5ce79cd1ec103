"""Works out what each framework and compiled package in an environment would load."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial

from msgspec import Struct
from msgspec.structs import replace

from doctor.knowledge.frameworks import Framework, described_packages, failed_descriptions, frameworks, matches
from doctor.knowledge.nvidia.libraries import CUDNN, is_driver_library, is_python_module, stem
from doctor.loading.process import Load, Process, UnmodelledLoader
from doctor.model.environment import Package
from doctor.model.imports import Imports
from doctor.model.loading import Libraries, Need, SearchFolder, Stack
from doctor.model.preloading import AT_START
from doctor.model.snapshot import Failure
from doctor.model.toolkit import Toolkit
from doctor.plugins import describe_crash
from doctor.probes.python.packages import Installed, Inventory
from doctor.system import this_system
from doctor.system.forking import Steps
from doctor.target import Target

from .catalogue import Catalogue, is_nvidia_wheel
from .extensions import UndescribedImport
from .frameworks import DescribedImport, ImportedFramework
from .importing import PlayedImport
from .load_order import LoadedPackage, runtime_clashes
from .package_files import PackageFiles


class Loading(Struct, frozen=True):
    libraries: Libraries = Libraries()
    stacks: tuple[Stack, ...] = ()
    failures: tuple[Failure, ...] = ()  # a package that cannot be examined costs only its own result


def probe_loading(inventory: Inventory, toolkits: Iterable[Toolkit], imports: Callable[[Steps], Imports]) -> Loading:
    """`imports` is asked only after the frameworks, which need none, so that both models can run side by side."""
    try:
        process = _start(inventory)
    except UnmodelledLoader as reason:
        return Loading(libraries=Libraries(unmodelled=str(reason)))
    interpreter = _InterpreterOnPaper(process, inventory, toolkits)
    failures = list(failed_descriptions())
    stacks = interpreter.stacks(failures, imports)
    return Loading(libraries=interpreter.libraries(), stacks=stacks, failures=tuple(failures))


class _InterpreterOnPaper:
    """The target's interpreter, just started, and the libraries around it."""

    def __init__(self, process: Process, inventory: Inventory, toolkits: Iterable[Toolkit]) -> None:
        self._target, self._inventory = inventory.target, inventory
        self._catalogue = Catalogue(process.loader, toolkits, inventory)
        start = PlayedImport(process, process, self._catalogue)
        for site in filter(None, (inventory.python.user_site, inventory.python.site_packages)):
            start.preload_for_repair(site, AT_START)
        self._bare = start.process
        self._frameworks: dict[str, ImportedFramework] = {}
        self._loaded: list[LoadedPackage] = []
        self._stacks: dict[str, Stack] = {}

    def libraries(self) -> Libraries:
        loader, installed = self._bare.loader, self._catalogue.installed()
        plain = PlayedImport(self._bare, self._bare, self._catalogue)
        cudnn = sorted({library.soname for library in installed if stem(library.soname) == CUDNN})
        for name in (*loader.driver_libraries, *cudnn):
            own_request = [request for request in plain.attempt(name, bind=False).load.requests if request.name == name]
            if own_request and (own_request[0].hit or is_driver_library(name)):
                plain.needs.add(Load(own_request[:1]), "gpu")
        preloads = [
            Need(name=r.name, library=self._catalogue.describe(r.hit.path) if r.hit else None, via="LD_PRELOAD")
            for r in self._bare.preloads
        ]
        return Libraries(
            search_path=tuple(_search_directory(self._target, path) for path in loader.search_path),
            preloads=tuple(preloads),
            installed=installed,
            plain=plain.needs.summarize(),
        )

    def stacks(self, failures: list[Failure], wait_for_imports: Callable[[Steps], Imports]) -> tuple[Stack, ...]:
        waiting = {entry.package.name: entry for entry in self._inventory.active()}
        for framework in frameworks().values():
            if members := _take_members(framework, waiting):
                with _recording_crash(members[0].package, failures):
                    self._play_described(framework, members)
        # The loader keeps what it has read, so a rehearsal leaves little to do once the imports are known.
        others = (entry for entry in waiting.values() if not is_nvidia_wheel(entry))
        imports = wait_for_imports(partial(self._rehearse, entry) for entry in others)
        reached = set(imports.reached)  # a dependency that nothing imports is no fault
        waiting = {name: entry for name, entry in waiting.items() if name in reached}
        for description in described_packages().values():
            if members := _take_members(description, waiting):
                with _recording_crash(members[0].package, failures):
                    self._play_described(description, members)
        for entry in waiting.values():
            # NVIDIA's libraries are judged through the packages that load them.
            if not is_nvidia_wheel(entry) or any(map(is_python_module, entry.natives)):
                with _recording_crash(entry.package, failures):
                    self._play_undescribed(entry, imports)
        for victim, need in runtime_clashes(self._loaded, imports, self._bare, self._catalogue):
            package = victim.package
            stack = self._stacks.get(package.name, Stack(package.name, package.version, module=victim.module))
            if all(known.name != need.name for known in stack.needs):
                self._stacks[package.name] = replace(stack, needs=(*stack.needs, need))
        return tuple(self._stacks.values())

    def _play_described(self, description: Framework, members: list[Installed]) -> None:
        package, earlier = members[0].package, self._frameworks.get(description.after)
        files = PackageFiles(self._target, members)
        described = DescribedImport(description, package, files, earlier, self._bare, self._catalogue)
        stack = described.stack()
        if description.key:
            self._frameworks[description.key] = ImportedFramework(stack, description.exports, described.played.process)
        has_a_fact = stack.gpu_build or stack.needs or stack.unresolved or stack.undeclared or stack.absent_variant
        if description.key or has_a_fact:
            self._stacks[package.name] = stack
        self._loaded.append(LoadedPackage(package, stack.module, described.played.newcomers()))

    def _undescribed(self, entry: Installed) -> UndescribedImport | None:
        files, hosts = PackageFiles(self._target, [entry]), list(self._frameworks.values())
        return UndescribedImport(entry.package, files, hosts, self._bare, self._catalogue) if files.compiled else None

    def _rehearse(self, entry: Installed) -> None:
        if undescribed := self._undescribed(entry):
            undescribed.stack(certainly_imported=())

    def _play_undescribed(self, entry: Installed, imports: Imports) -> None:
        if not (undescribed := self._undescribed(entry)):
            return
        if stack := undescribed.stack(imports.compiled):
            self._stacks[entry.package.name] = stack
        self._loaded.append(LoadedPackage(entry.package, undescribed.module, undescribed.played.newcomers()))


def _start(inventory: Inventory) -> Process:
    target, python = inventory.target, inventory.python
    if target.image and not (target.os.has_glibc and this_system.OS.has_glibc):
        raise UnmodelledLoader(f"the loader has no model for {target.image} on Windows")
    if not target.os.has_glibc:
        from doctor.loading.windows.python import start_python

        return start_python(target, python)
    from .loader_settings import start_under_glibc

    return start_under_glibc(target, python.executable or sys.executable, _portable_wheels(inventory))


def _portable_wheels(inventory: Inventory) -> Callable[[str], str | None]:
    """Tells which manylinux wheel a file is from, if the file still has the size that the wheel lists."""
    listed = {
        path: (entry.package.name, file.size)
        for entry in inventory.active()
        if entry.package.is_portable
        for path, file in entry.natives.items()
    }

    @cache
    def wheel_of(path: str) -> str | None:
        name, size = listed.get(os.path.normpath(path), (None, None))
        return name if name and size == inventory.target.size(path) else None

    return wheel_of


def _take_members(description: Framework, waiting: dict[str, Installed]) -> list[Installed]:
    """Removes the description's packages from `waiting`. Returns the preferred build, if any, and its parts."""
    builds = [name for pattern in description.packages for name in waiting if matches(name, [pattern])]
    if not builds:
        return []
    members = [waiting[builds[0]], *(entry for name, entry in waiting.items() if matches(name, description.parts))]
    for name in {*builds, *(entry.package.name for entry in members)}:
        del waiting[name]
    return members


@contextmanager
def _recording_crash(package: Package, failures: list[Failure]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures.append(Failure(f"libraries of {package.name}", describe_crash(error)))


def _search_directory(target: Target, path: str) -> SearchFolder:
    directory = path or "."
    if "$" in directory or (target.is_directory(directory) and target.may(directory, os.X_OK)):
        return SearchFolder(path)
    try:
        target.stat(directory)
    except PermissionError:
        return SearchFolder(path, "unreadable")
    except OSError:
        return SearchFolder(path, "missing")
    return SearchFolder(path, "unreadable" if target.is_directory(directory) else "missing")
