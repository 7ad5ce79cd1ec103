"""The libraries that lie on the machine, whether or not the loader would find them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from doctor.knowledge.nvidia.libraries import CUDA_DRIVER, CUDNN, NVML, families, family, loader_name, stem, suffix
from doctor.loading.process import Binary, Loader
from doctor.model.loading import Library
from doctor.model.preloading import hook_path
from doctor.model.toolkit import Toolkit
from doctor.model.versions import numbers
from doctor.probes.python.packages import Installed, Inventory
from doctor.target.patience import cached_property

_DRIVER_STEMS = (CUDA_DRIVER, NVML)
_CUDA_ERROR_STUB_LIBRARY = 34
_LARGEST_STUB = 1 << 20
_NVIDIA_DIRECTORIES = ("nvidia", "cusparselt")  # directly below site-packages


def is_nvidia_wheel(entry: Installed) -> bool:
    """Whether it holds NVIDIA's libraries."""
    directories = tuple(os.path.join(entry.package.location, name, "") for name in _NVIDIA_DIRECTORIES)
    return any(path.startswith(directories) for path in entry.natives)


class Catalogue:
    def __init__(self, loader: Loader, toolkits: Iterable[Toolkit], inventory: Inventory) -> None:
        self._loader, self._inventory, self.target = loader, inventory, inventory.target
        self._versions = {entry.package.name: entry.package.version for entry in inventory.active()}
        self._conda_owner = cache(inventory.conda_owner)
        self._described: dict[str, Library] = {}
        self._hooks: dict[str, list[str]] = {}
        self._tidy_directories: dict[str, str] = {}
        self.toolkit_directories = [directory for toolkit in toolkits for directory in toolkit.library_folders]
        self.wheel_libraries = [
            path for entry in inventory.installed if is_nvidia_wheel(entry) for path in entry.natives
        ]

    def copies(self, name: str, more_directories: Iterable[str] = ()) -> list[str]:
        """Every file of the same family as `name`, whatever its version."""
        elsewhere = [os.path.join(directory, name) for directory in more_directories]
        return list(dict.fromkeys([*self._by_stem.get(stem(name), ()), *filter(self.target.lexists, elsewhere)]))

    def installed(self) -> tuple[Library, ...]:
        """One entry for each of CUDA's and the driver's files, under the shortest versioned name that it has."""
        by_file: dict[str, Library] = {}
        for name in (*families(), *_DRIVER_STEMS):
            for path in sorted(self._by_stem.get(name, ()), key=lambda path: (not suffix(path), len(suffix(path)))):
                library = self.describe(path)
                by_file.setdefault(library.real_path, library)
        return tuple(by_file.values())

    def describe(self, path: str) -> Library:
        if path not in self._described:
            self._described[path] = self._describe(path)
        return self._described[path]

    def in_packages(self, name: str) -> list[str]:
        """The files of this name that any Python package lists."""
        return self._package_files.get(name, [])

    def in_nvidia_wheels(self, name: str) -> list[str]:
        return [path for path in self.in_packages(name) if path in self.wheel_libraries]

    def owner(self, path: str) -> str:
        return self._inventory.owners.get(path, "")

    def lister(self, name: str, directories: Iterable[str]) -> str:
        """The package that should have put `name` into one of these directories."""
        paths = [self.tidy(os.path.join(directory, name)) for directory in directories]
        owner = next(filter(None, map(self.owner, [*paths, *self.in_nvidia_wheels(name)])), "")
        return owner or self._conda_owner(os.path.join(self._inventory.python.prefix, "lib", name))

    def repair_hooks(self, site: str, module: str) -> list[str]:
        """The .pth files in which earlier repairs list what to load before `module`."""
        if site not in self._hooks:
            self._hooks[site] = self.target.glob(site, hook_path("", "*", "*"))
        start = hook_path(site, module, "").removesuffix(".pth")
        return [path for path in self._hooks[site] if path.startswith(start)]

    def tidy(self, path: str) -> str:
        """The path without the `..` of an RPATH, unless a linked directory makes that another place."""
        if "/../" not in path:
            return os.path.normpath(path)
        directory, name = os.path.split(path)
        if directory not in self._tidy_directories:
            short, real = os.path.normpath(directory), self.target.real_path(directory)
            self._tidy_directories[directory] = short if self.target.real_path(short) == real else real
        return os.path.normpath(os.path.join(self._tidy_directories[directory], name))

    @cached_property
    def _package_files(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for path in self._inventory.owners:
            by_name[loader_name(path)].append(path)
        return by_name

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        prefix = self._inventory.python.prefix
        own_directory = [os.path.join(prefix, "lib")] if prefix else []
        paths = self._loader.system_libraries([*self.toolkit_directories, *own_directory])
        by_stem = defaultdict(list)
        for path in dict.fromkeys([*paths, *self.wheel_libraries]):
            by_stem[stem(path)].append(path)
        return by_stem

    def _describe(self, found_at: str) -> Library:
        path, real_path = self.tidy(found_at), self.target.real_path(found_at)
        package = self.owner(path) or self.owner(real_path)
        hit = self._loader.hit(found_at)
        if not hit or not hit.binary:
            defect = hit.defect if hit else self._loader.why_passed_over(found_at)
            package = package or self._conda_owner(real_path)
            return Library(path=path, real_path=real_path, package=package, defect=defect)
        version = suffix(real_path) if re.fullmatch(r"[\d.]+", suffix(real_path)) else ""
        known = family(path)
        if known and known.is_held_by(package):
            version = self._versions.get(package, version)
        if stem(path) == CUDNN:
            version = _cudnn_version(self._loader.returned_constant(hit.binary, "cudnnGetVersion")) or version
        return Library(
            path=path,
            real_path=real_path,
            soname=hit.binary.soname,
            version=version,
            package=package,
            defect=hit.defect,
            stub=self._is_stub(real_path, hit.binary),
            executable_stack=hit.executable_stack,
        )

    def _is_stub(self, real_path: str, binary: Binary) -> bool:
        """A toolkit keeps its stubs directly in a directory of that name, and a copy of the driver's gives itself away.

        Size and the words "stub library" prove nothing: WSL's libcuda is small, and a real one holds that error text.
        """
        is_driver = stem(real_path) in _DRIVER_STEMS
        if os.path.basename(os.path.dirname(real_path)) == "stubs":
            return is_driver or family(real_path) is not None
        has_driver_version = numbers(suffix(real_path)) > (100,)
        if not is_driver or has_driver_version or (self.target.size(real_path) or 0) >= _LARGEST_STUB:
            return False
        if stem(real_path) == CUDA_DRIVER:
            return self._loader.returned_constant(binary, "cuInit") == _CUDA_ERROR_STUB_LIBRARY
        return any(self._loader.strings(real_path, rb"stub version[^\0]{0,200}"))


def _cudnn_version(code: int | None) -> str:
    """cuDNN 9 widened the field of the minor number: 8902 is 8.9.2, and 90100 is 9.1.0."""
    if not code:
        return ""
    major, rest = divmod(code, 10000 if code >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"
