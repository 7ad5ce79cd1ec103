"""A file's dynamic symbols: those that it imports, and look-ups of those that it defines."""

import mmap
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Literal

from doctor.target.patience import cached_property
from doctor.target.places import map_place

from .elf import DT_GNU_HASH, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_VERSYM, Elf, ElfError, VersionNeed

_SYMBOL = struct.Struct("<IBxHQ8x")  # name, kind and binding, section, address
_GNU_HEADER = struct.Struct("<IIII")
_WORD = struct.Struct("<I")
_STB_GLOBAL = 1
_HIDDEN = 0x8000
_CXX_PREFIX = b"_Z"
_LONGEST_NAME = 1 << 14
_USUAL_LONGEST_CHAIN = 8
_DIGITS = b"0123456789abcdefghijklmnopqrstuvw"
_LOW_DIGIT, _HIGH_DIGIT = bytes(_DIGITS[c % 33] for c in range(256)), bytes(_DIGITS[c // 33] for c in range(256))
_MOST_DIGITS = 600  # int() may be set to refuse more than 640

# A symbol to look up: its name, the name's hash, and the version that is asked for.
Query = tuple[bytes, int, str | None]


def gnu_hash(name: bytes) -> int:
    """h = h * 33 + c, from 5381. That is reading a number in base 33, which int() does far faster than a loop."""
    if len(name) > _MOST_DIGITS:
        return reduce(lambda hashed, c: (hashed * 33 + c) & 0xFFFFFFFF, name, 5381)
    # A byte takes two such digits, and 5381 is 4v2.
    return (int(b"4v2" + name.translate(_LOW_DIGIT), 33) + int(name.translate(_HIGH_DIGIT) + b"0", 33)) & 0xFFFFFFFF


class Symbols:
    """Looks names up through the file's own hash table, as the loader does, touching only the pages needed."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._data, self._start = map_place(elf.place)
        self._table, self._strings = self._position(DT_SYMTAB), self._position(DT_STRTAB)
        self._most = (len(self._data) - self._table) // _SYMBOL.size
        self._versions = self._numbers("H", self._position(DT_VERSYM), self._most) if DT_VERSYM in elf.tags else ()
        try:
            self._read_hash_table()
        except struct.error as error:
            raise ElfError("its symbol table is damaged") from error

    def _position(self, tag: int) -> int:
        return self._start + self._elf.table(tag)

    def _read_hash_table(self) -> None:
        if DT_GNU_HASH in self._elf.tags:
            start = self._position(DT_GNU_HASH)
            self._bucket_count, self._first_hashed, words, self._bloom_shift = _GNU_HEADER.unpack_from(
                self._data, start
            )
            self._bloom = self._numbers("Q", start := start + _GNU_HEADER.size, words)
            self._buckets = self._numbers("I", start := start + self._bloom.nbytes, self._bucket_count)
            self._chains = self._numbers("I", start + self._buckets.nbytes, max(self._most - self._first_hashed, 0))
            if not (words and 0 < self._bucket_count == len(self._buckets)):
                raise struct.error
            if self._bucket_count == 1 and not self._buckets[0]:
                # For a file that defines nothing, ld writes a fixed table that does not count the imports.
                self._first_hashed = self._room_for_symbols()
        else:
            self._bucket_count = 0
            (self._first_hashed,) = _WORD.unpack_from(self._data, self._position(DT_HASH) + _WORD.size)
        if self._first_hashed > self._most:
            raise struct.error

    def _room_for_symbols(self) -> int:
        start = self._elf.tags[DT_SYMTAB]
        neighbours = (self._elf.tags.get(tag, 0) for tag in (DT_STRTAB, DT_VERSYM, DT_GNU_HASH, DT_HASH))
        return (min((address for address in neighbours if address > start), default=start) - start) // _SYMBOL.size

    def imports(
        self, except_versions: tuple[str, ...] = (), *, with_cxx: bool = True
    ) -> list[tuple[bytes, VersionNeed | None]]:
        """The symbols that must be found elsewhere. Weak ones may stay undefined, and are left out."""
        needs, data, strings = self._elf.version_needs, self._data, self._strings
        left_out = {index for index, need in needs.items() if need.version.startswith(except_versions)}
        return [
            (self._name(name), needs.get(version))
            for index, (name, info, section, _) in self._unhashed()
            if not section and info >> 4 == _STB_GLOBAL
            if with_cxx or data[strings + name : strings + name + 2] != _CXX_PREFIX
            if (version := self._version_index(index) & ~_HIDDEN) not in left_out
        ]

    def defined(self, queries: Iterable[Query]) -> list[Query]:
        """Those that the file defines. Its Bloom filter rules most others out at once."""
        if not self._bucket_count:
            return [query for query in queries if self._address(*query) is not None]
        bloom, count, shift = self._bloom, len(self._bloom), self._bloom_shift
        return [
            query
            for query in queries
            if (word := bloom[((hashed := query[1]) >> 6) % count]) >> (hashed & 63) & 1
            and word >> (hashed >> shift & 63) & 1
            and self._address(*query) is not None
        ]

    def hashes_if_fewer_than(self, count: int) -> Sequence[int] | None:
        """Those of the names that it defines, each with any lowest bit. None where they may well be more."""
        if not 0 < self._bucket_count < count // _USUAL_LONGEST_CHAIN:
            return None
        chains, last_chain = self._chains, max(max(self._buckets) - self._first_hashed, 0)
        return chains[: next((end + 1 for end in range(last_chain, len(chains)) if chains[end] & 1), None)]

    def defines(self, name: str, version: str | None = None) -> bool:
        return bool(self.defined([(name.encode(), gnu_hash(name.encode()), version)]))

    def constant(self, function: str) -> int | None:
        """The value of an x86_64 function whose whole body is `return N`, without running it."""
        address = self._address(function.encode(), gnu_hash(function.encode()), None)
        if address is None:
            return None
        start = self._start + self._elf.offset(address)
        code = self._data[start : start + 10].removeprefix(b"\xf3\x0f\x1e\xfa")  # endbr64
        return int.from_bytes(code[1:5], "little") if code[:1] + code[5:6] == b"\xb8\xc3" else None  # mov, ret

    def release_pages(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self._data.madvise(mmap.MADV_DONTNEED)

    def _address(self, name: bytes, hashed: int, version: str | None) -> int | None:
        """Where the file defines `name`, in a form that a reference to `version` accepts."""
        data, ended = self._data, name + b"\0"
        for index in self._indexes(hashed) if self._bucket_count else self._by_name.get(name, ()):
            offset, _, section, address = _SYMBOL.unpack_from(data, self._table + index * _SYMBOL.size)
            start = self._strings + offset
            if section and data[start : start + len(ended)] == ended and self._accepts(index, version):
                return int(address)
        return None

    def _indexes(self, hashed: int) -> Iterator[int]:
        first, chains = self._first_hashed, self._chains
        start = self._buckets[hashed % self._bucket_count]
        for position in range(start - first, len(chains)) if start >= first else ():
            link = chains[position]
            if link | 1 == hashed | 1:
                yield first + position
            if link & 1:
                return

    @cached_property
    def _by_name(self) -> dict[bytes, list[int]]:
        """For the few files that have only the older, slower hash table."""
        indexes: dict[bytes, list[int]] = {}
        for index, (name, *_) in self._unhashed():
            indexes.setdefault(self._name(name), []).append(index)
        return indexes

    def _unhashed(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        return enumerate(_SYMBOL.iter_unpack(self._data[self._table : self._table + self._first_hashed * _SYMBOL.size]))

    def _name(self, offset: int) -> bytes:
        start = self._strings + offset
        return self._data[start : max(start, self._data.find(b"\0", start, start + _LONGEST_NAME))]

    def _version_index(self, index: int) -> int:
        return self._versions[index] if index < len(self._versions) else 1

    def _accepts(self, symbol: int, version: str | None) -> bool:
        index = self._version_index(symbol)
        if version is None:
            return not index & _HIDDEN or index & ~_HIDDEN < 3
        return index < 2 or self._elf.version_definitions.get(index & ~_HIDDEN, version) == version

    def _numbers(self, kind: Literal["H", "I", "Q"], start: int, count: int) -> "memoryview[int]":
        """Up to `count` numbers, read in place. Like the files, the machines that we run on are little-endian."""
        size = struct.calcsize(kind)
        return memoryview(self._data)[start:][: size * min(count, max(len(self._data) - start, 0) // size)].cast(kind)
