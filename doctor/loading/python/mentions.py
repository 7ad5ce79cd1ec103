"""Finds the statements in which a word stands."""

import re
from bisect import bisect_right
from itertools import accumulate

from doctor.target.patience import cached_property

_NAME = re.compile(rb"""(?<![\w.'"])\w+""")
_SEARCHES_BEFORE_INDEX = 200
_WORD_BYTES = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
_BEFORE_NO_NAME = _WORD_BYTES | frozenset(b".'\"")


class Mentions:
    def __init__(self, statements: dict[int, bytes]) -> None:
        """`statements` gives the code of each by its start."""
        self._starts = list(statements)
        self._code = b"".join([b"\n", *statements.values(), b"\n"])
        self._bounds = list(accumulate(map(len, statements.values()), initial=1))
        self._found: dict[bytes, list[int]] = {}

    def of(self, words: bytes) -> list[int]:
        """The statements in which these whole words stand, other than after a dot or a quote."""
        if words not in self._found:
            is_indexed = len(self._found) > _SEARCHES_BEFORE_INDEX and _NAME.fullmatch(words)
            self._found[words] = self._index.get(words, []) if is_indexed else self._search(words)
        return self._found[words]

    @cached_property
    def _index(self) -> dict[bytes, list[int]]:
        """A search for each of many names would take quadratic time."""
        index: dict[bytes, list[int]] = {}
        for number, start in enumerate(self._starts):
            for name in set(_NAME.findall(self._code, *self._bounds[number : number + 2])):
                index.setdefault(name, []).append(start)
        return index

    def _search(self, words: bytes) -> list[int]:
        found: list[int] = []
        after = 1
        while words and (position := self._code.find(words, after)) >= 0:
            after = position + len(words)
            if self._code[position - 1] not in _BEFORE_NO_NAME and self._code[after] not in _WORD_BYTES:
                following = bisect_right(self._bounds, position)
                found.append(self._starts[following - 1])
                after = self._bounds[following]
        return found
