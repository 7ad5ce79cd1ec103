"""The little that a compiled module's strings tell about its names and imports."""

import os
import re
import zlib
from contextlib import suppress

from doctor.binaries.elf import ElfError
from doctor.binaries.strings import find_strings
from doctor.target import Target
from doctor.target.patience import cached_property

_LARGEST = 16 << 20
_CYTHON = b"cython_runtime"
_OPEN_NAMESPACE = re.compile(rb"import \*|globals\(\)|^\s*include ", re.MULTILINE)
_STAR_IMPORT = b"from-import-* object has no"  # Cython's helper for `import *` holds this message
_PACKED_STRINGS = b"cannot initialise module strings"  # Cython 3.2 compresses them
_NEEDS_NUMPY = re.compile(rb"numpy\._?core\.(?:multiarray|umath) failed to import")


class CompiledModule:
    def __init__(self, target: Target, path: str) -> None:
        self._target, self._path = target, path
        self._is_read = (target.size(path) or 0) < _LARGEST

    @cached_property
    def is_cython(self) -> bool:
        """Most modules are asked no more than this, so their megabytes stay out of memory."""
        try:
            return self._is_read and any(find_strings(self._target.locate(self._path), _CYTHON))
        except (OSError, ElfError):
            return False

    @cached_property
    def _strings(self) -> bytes:
        content = self._target.read_bytes(self._path, _LARGEST) if self._is_read else b""
        return content + _unpacked(content) if _PACKED_STRINGS in content else content

    def mentions(self, name: str) -> bool:
        return name.encode() in self._strings

    def lacks(self, name: str) -> bool:
        """Only Cython is known to spell out each name. Other modules compute theirs, or are stubs for a library."""
        if not self.is_cython or _STAR_IMPORT in self._strings or not self._is_whole():
            return False
        if not self.mentions(name):
            return True
        source = self._shipped_source(".pyx")
        words = re.findall(rb"\w+", source + self._shipped_source(".pxd"))
        return bool(source) and not _OPEN_NAMESPACE.search(source) and name.encode() not in words

    def imports(self, module: str) -> bool:
        """Whether it imports this top-level module while it starts, to get at its C interface."""
        if module == "numpy" and _NEEDS_NUMPY.search(self._strings):
            return True
        with_types = rb"\0%s(?:\.\w+)+\0" % re.escape(module).encode()
        at_top_level = rb"(?m)^(?:import %s\b|from %s\b[\w.]* import )" % ((re.escape(module).encode(),) * 2)
        return self.is_cython and bool(
            re.search(with_types, self._strings) or re.search(at_top_level, self._shipped_source(".pyx"))
        )

    def _shipped_source(self, suffix: str) -> bytes:
        stem = os.path.basename(self._path).partition(".")[0]
        return self._target.read_bytes(os.path.join(os.path.dirname(self._path), stem + suffix))

    def _is_whole(self) -> bool:
        """Every Cython module has this among its strings, so it shows that we can read them."""
        return self.mentions("__test__")


def _unpacked(content: bytes) -> bytes:
    parts = []
    for found in re.finditer(rb"x\xda", content):
        with suppress(zlib.error):
            parts.append(zlib.decompressobj().decompress(memoryview(content)[found.start() :], _LARGEST))
    return b"".join(parts)
