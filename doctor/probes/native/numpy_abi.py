"""Finds extension modules that were compiled against NumPy 1, in an environment that has NumPy 2."""

import os
import re
from contextlib import suppress
from functools import partial

from doctor.binaries.elf import ElfError, read_elf
from doctor.binaries.strings import find_strings
from doctor.binaries.symbols import Symbols
from doctor.model.imports import Imports
from doctor.model.loading import NumpyUse
from doctor.model.versions import numbers
from doctor.probes.python.packages import Installed, Inventory

# The module that `import_array` or pybind11 asks for. Only code that knows NumPy 2 names `numpy._core`.
NUMPY_MODULE = rb"numpy\.(?:_core[\w.]*|core\.(?:_multiarray_umath|multiarray))"
_OF_IMPORT_ARRAY, _OF_PYBIND11 = b"_ARRAY_API not found", "numpy.core.multiarray"
_PLAIN_LIBRARY = re.compile(r"lib(?!.*(?:python|pywrap|jax))")
_NUMPY_2_ONLY = re.compile(r"numpy ?\(?(?:<[\d.]+,)? ?>=? ?2[^;]*$")


def probe_numpy_1_extensions(inventory: Inventory, imports: Imports) -> tuple[NumpyUse, ...]:
    """One for each such package: if it has several, one of the files that are imported."""
    numpy = next((entry.package for entry in inventory.active() if entry.package.name == "numpy"), None)
    if not numpy or numbers(numpy.version) < (2,):
        return ()
    uses = (_use(inventory, entry, imports) for entry in inventory.active() if entry.package is not numpy)
    return tuple(filter(None, uses))


def scan_extensions(inventory: Inventory) -> None:
    """Read ahead, as if every extension module were imported. Some are named like plain libraries: libtriton.so."""
    modules = {}
    for path in (path for path in inventory.owners if path.endswith(".so") and not may_use_numpy(path)):
        with suppress(OSError, ElfError):
            if Symbols(read_elf(inventory.target.locate(path))).defines(f"PyInit_{os.path.basename(path)[:-3]}"):
                modules[path] = ""
    probe_numpy_1_extensions(inventory, Imports(compiled=modules))


def may_use_numpy(path: str) -> bool:
    return not _PLAIN_LIBRARY.match(os.path.basename(path))


def _use(inventory: Inventory, entry: Installed, imports: Imports) -> NumpyUse | None:
    if any(map(_NUMPY_2_ONLY.match, entry.package.requires)):
        return None
    target = inventory.target
    modules = [path for path in entry.natives if path in imports.compiled or may_use_numpy(path)]
    uses = []
    for path in sorted(modules, key=lambda path: entry.natives[path].size or 0):
        try:
            names: set[str] = inventory.once(path, partial(set, find_strings(target.locate(path), NUMPY_MODULE)))
            is_late = names == {_OF_PYBIND11} and not any(find_strings(target.locate(path), _OF_IMPORT_ARRAY))
        except (OSError, ElfError):
            continue
        if any(name.startswith("numpy._core") for name in names):
            return None
        if names:
            at_import = not is_late and path not in imports.dispensable
            uses.append(NumpyUse(package=entry.package.name, path=path, at_import=at_import))
    return max(uses, key=lambda use: (use.at_import, use.path in imports.compiled), default=None)
