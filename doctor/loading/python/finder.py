"""Finds the file of a module, as Python's own finders would."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from doctor.model.environment import Interpreter
from doctor.model.versions import numbers
from doctor.target import Target
from doctor.target.patience import cached_property

from .idioms import EDITABLE_MAPPING, MAKES_SUBMODULES

# Python has imported these before it looks at the program's directory.
_LOADED_AT_START = frozenset(
    {"abc", "codecs", "encodings", "genericpath", "io", "ntpath", "os", "posixpath", "site", "stat", "zipimport"}
)
# The public modules of CPython that are written in C. A Python that cannot be asked may have any of them built in.
_WRITTEN_IN_C = re.compile(
    r"_\w+|array|atexit|binascii|builtins|cmath|errno|faulthandler|fcntl|gc|grp|itertools|marshal|math|mmap|msvcrt|nt"
    r"|posix|pwd|pyexpat|readline|resource|select|sys|syslog|termios|time|unicodedata|winreg|xxsubtype|zipimport|zlib"
)
_C_MODULES_REMOVED_IN = {"audioop": (3, 13), "spwd": (3, 13), "parser": (3, 10)}


class Module(Struct, frozen=True, eq=False):
    name: str
    kind: Literal["source", "compiled", "namespace", "opaque"]  # of an opaque one, we know only that it may be there
    path: str = ""
    directories: tuple[str, ...] = ()  # where its submodules are
    origin: Literal["stdlib", "installed", "local"] = "installed"  # local: in the program's own directory
    family: str = ""  # the outermost package around it that is no namespace; its modules are released together

    @property
    def package(self) -> str:
        """Where its relative imports start."""
        return self.name if self.directories else self.name.rpartition(".")[0]


def directories_above(directory: str) -> Iterator[str]:
    while (parent := os.path.dirname(directory)) != directory:
        yield (directory := parent)


class Finder:
    def __init__(self, target: Target, python: Interpreter, directory: str | None) -> None:
        """`directory` is the program's own, which comes first on sys.path."""
        self.target, self.python, self.directory = target, python, directory
        self._path = [entry for entry in python.path if entry]
        self._suffixes = (*(python.extension_suffixes or (".so", ".pyd")), ".py", ".pyc")
        self._listings: dict[str, frozenset[str]] = {}
        self._found: dict[str, Module | None] = {}

    def find(self, name: str) -> Module | None:
        if name not in self._found:
            parent = name.rpartition(".")[0]
            found = self._below(self.find(parent), name) if parent else self._top_level(name)
            self._found[name] = found or self._editable(name) or self._from_hook(name)
        return self._found[name]

    def hidden_by(self, module: Module) -> Module | None:
        """The module that Python would take if this one of the program's directory were not there."""
        if module.origin != "local" or "." in module.name:
            return None
        other = self._search(module.name, self._path, None)
        real_path = self.target.real_path
        return other if other and other.path and real_path(other.path) != real_path(module.path) else None

    def is_local(self, namespace: Module) -> bool:
        return all(os.path.dirname(portion) == self.directory for portion in namespace.directories)

    @cached_property
    def hides_stdlib(self) -> bool:
        names = {name.removesuffix(".py") for name in self.listing(self.directory)} if self.directory else set()
        names &= {name.removesuffix(".py") for name in self.listing(self.python.stdlib)}
        return any((module := self.find(name)) and module.origin == "local" for name in names if name.isidentifier())

    @cached_property
    def hides_any(self) -> bool:
        """Whether the program's directory has a module with the name of a standard or installed one."""
        names = {name.partition(".")[0] for name in self.listing(self.directory)} if self.directory else set()
        modules = (self.find(name) for name in sorted(names) if name.isidentifier())
        return any(module and self.hidden_by(module) for module in modules)

    def has_code(self, directory: str, name: str) -> bool:
        """Whether Python would find this top-level module there, as more than a folder of data."""
        found = self._search(name, [directory], None)
        files = (file for inside in found.directories for file in self.listing(inside)) if found else ()
        return bool(found and found.path) or any(file.endswith(".py") for file in files)

    def listing(self, directory: str) -> frozenset[str]:
        if directory not in self._listings:
            self._listings[directory] = frozenset(self.target.list_directory(directory))
        return self._listings[directory]

    def _top_level(self, name: str) -> Module | None:
        built_in = Module(name, "opaque", origin="stdlib", family=name)
        if name in (self.python.builtin_modules or ()) or name == "__main__" or name.startswith("_frozen_importlib"):
            return built_in
        if self._may_be_built_in(name):  # then nothing hides it, such as /sys in an image that starts in /
            found = self._search(name, self._path, None)
            return found if found and found.kind != "namespace" else built_in
        own = [self.directory] if self.directory and name not in _LOADED_AT_START else []
        if found := self._search(name, [*own, *self._path], None):
            return found
        in_archive = re.compile(rb"%s(/__init__)?\.py" % re.escape(name).encode()) if self._archives else None
        is_hidden = self.python.unreadable or self.target.has_unknown_modules
        if is_hidden or (in_archive and any(map(in_archive.search, self._archives))):
            return Module(name, "opaque", family=name)
        return None

    def _may_be_built_in(self, name: str) -> bool:
        still_there = numbers(self.python.version) < _C_MODULES_REMOVED_IN.get(name, ())
        return self.python.builtin_modules is None and (still_there or bool(_WRITTEN_IN_C.fullmatch(name)))

    def _below(self, parent: Module | None, name: str) -> Module | None:
        if parent is None:
            return None
        if found := self._search(name, parent.directories, parent):
            return found
        # os.path, six.moves and the submodules of a compiled module are made while their parent is imported.
        text = self.target.read_bytes(parent.path) if parent.kind == "source" and not parent.directories else b""
        if parent.kind in ("opaque", "compiled") or any(sign in text for sign in MAKES_SUBMODULES):
            return Module(name, "opaque", origin=parent.origin, family=parent.family)
        return None

    def _search(self, name: str, directories: Sequence[str], parent: Module | None) -> Module | None:
        last, portions = name.rpartition(".")[2], []
        for directory in directories:
            names = self.listing(directory)
            if last in names:
                inside = os.path.join(directory, last)
                if file := self._file_among(self.listing(inside), "__init__"):
                    return self._module(name, os.path.join(inside, file), (inside,), directory, parent)
                if self.target.is_directory(inside):
                    if not self.target.may(inside, os.R_OK | os.X_OK):
                        return Module(name, "opaque", family=name)
                    portions.append(inside)
            if file := self._file_among(names, last):
                return self._module(name, os.path.join(directory, file), (), directory, parent)
        if not portions or self._editable(name):
            return None
        origin = parent.origin if parent else "installed"
        return Module(name, "namespace", "", tuple(portions), origin, parent.family if parent else "")

    def _file_among(self, names: frozenset[str], stem: str) -> str | None:
        for suffix in self._suffixes:
            if stem + suffix in names:
                return stem + suffix
        return None

    def _module(self, name: str, path: str, inside: tuple[str, ...], entry: str, parent: Module | None) -> Module:
        origin: Literal["stdlib", "installed", "local"] = "installed"
        if parent and parent.family:
            origin = parent.origin
        elif entry == self.python.stdlib or os.path.basename(entry) in ("lib-dynload", "DLLs"):
            origin = "stdlib"
        elif self.directory and entry not in self._path and not path.startswith(tuple(self._path)):
            origin = "local" if path.startswith(self.directory) else "installed"
        family = parent.family if parent and parent.family else name
        if path.endswith(".py"):
            return Module(name, "source", path, inside, origin, family)
        return Module(name, "opaque" if path.endswith(".pyc") else "compiled", path, inside, origin, family)

    def _editable(self, name: str) -> Module | None:
        """setuptools' editable installs map a name to a path, through a finder of their own."""
        if (place := self._editable_places.get(name)) is None:
            return None
        directory, last = os.path.split(place)
        if file := self._file_among(self.listing(place), "__init__"):
            return self._module(name, os.path.join(place, file), (place,), directory, None)
        if file := self._file_among(self.listing(directory), last):
            return self._module(name, os.path.join(directory, file), (), directory, None)
        return Module(name, "namespace", "", (place,)) if self.target.is_directory(place) else None

    def _from_hook(self, name: str) -> Module | None:
        """A .pth file may install a finder, which can only be said to know a name: setuptools' knows distutils."""
        quoted = (f"'{name}'", f'"{name}"', f"'{name}.", f'"{name}.')
        hooks = (hook for hook in self._hooks if name in hook)
        if name not in self._editable_places and any(text in hook for hook in hooks for text in quoted):
            return Module(name, "opaque", family=name.partition(".")[0])
        return None

    @cached_property
    def _hooks(self) -> list[str]:
        """The code of the .pth files, and of the modules that it imports."""
        files = [(site, name) for site in self._path for name in sorted(self.listing(site)) if name.endswith(".pth")]
        hooks = []
        for site, name in files:
            code = "\n".join(re.findall(r"(?m)^import[ \t].*", self.target.read_text(os.path.join(site, name))))
            stems = [os.path.join(site, stem) for stem in re.findall(r"import(?: |__\(.)(\w+)", code)]
            hooks += [code, *(self.target.read_text(stem + end) for stem in stems for end in (".py", "/__init__.py"))]
        return [hook for hook in hooks if hook]

    @cached_property
    def _editable_places(self) -> dict[str, str]:
        lines = [line for hook in self._hooks for line in EDITABLE_MAPPING.findall(hook)]
        pairs = (pair for line in lines for pair in re.findall(r"'([\w.]+)': '([^']+)'", line))
        return {name: place.replace("\\\\", "\\") for name, place in pairs}

    @cached_property
    def _archives(self) -> list[bytes]:
        return [self.target.read_bytes(entry) for entry in self._path if self.target.is_file(entry)]
