"""Tells code from strings and comments, without a tokenizer."""

import re
from bisect import bisect_right

_SHORT_STRING = rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|' + rb"'[^'\\\n]*(?:\\.[^'\\\n]*)*'"
_PLAIN_CODE = re.compile(rb"""[^"'#]*(?:(?:%s)[^"'#]*){0,200}""" % _SHORT_STRING)
_CONTINUATION = re.compile(rb"\\\n")
_IN_PLACE_OF_A_STRING = b"0 "


class BareCode:
    """A text without its strings in triple quotes, whose lines may look like statements. Continued lines are joined."""

    def __init__(self, text: bytes) -> None:
        pieces: list[bytes] = []
        self._starts, self._starts_in_text = [0], [0]  # of each piece
        for start, end in _long_strings(text):
            pieces.append(text[self._starts_in_text[-1] : start])
            self._starts.append(self._starts[-1] + len(pieces[-1]) + len(_IN_PLACE_OF_A_STRING))
            self._starts_in_text.append(end)
        code = _IN_PLACE_OF_A_STRING.join([*pieces, text[self._starts_in_text[-1] :]])
        self.code = _CONTINUATION.sub(_joined, code) if b"\\" in code else code

    def in_text(self, position: int) -> int:
        piece = bisect_right(self._starts, position) - 1
        return self._starts_in_text[piece] + position - self._starts[piece]

    def is_code(self, position: int) -> bool:
        """False in a string or a comment."""
        return bool(_PLAIN_CODE.fullmatch(self.code, self.code.rfind(b"\n", 0, position) + 1, position))


def _joined(continuation: re.Match[bytes]) -> bytes:
    """A backslash continues a line, except in a comment."""
    code, end = continuation.string, continuation.start()
    plain = _PLAIN_CODE.match(code, code.rfind(b"\n", 0, end) + 1, end)
    return continuation[0] if plain and code.startswith(b"#", plain.end()) else b"  "


def _long_strings(text: bytes) -> list[tuple[int, int]]:
    """Where each starts and ends."""
    found, done = [], 0
    # With both kinds of quotes at its end, each search finds something.
    double, single = (marked := text + b"\"\"\"'''").find(b'"""'), marked.find(b"'''")
    while (start := min(double, single)) < len(text):
        after, line = start + 1, max(done, text.rfind(b"\n", 0, start) + 1)
        if text[line:start].isspace() or _PLAIN_CODE.fullmatch(text, line, start):
            done = after = _end_of_string(text, start, text[start : start + 3])
            found.append((start, after))
        double = marked.find(b'"""', after) if double < after else double
        single = marked.find(b"'''", after) if single < after else single
    return found


def _end_of_string(text: bytes, start: int, quote: bytes) -> int:
    end = text.find(quote, start + len(quote))
    while end >= 0 and text[end - 1] == ord("\\"):
        inside = text[start:end]
        if (len(inside) - len(inside.rstrip(b"\\"))) % 2 == 0:
            break
        end = text.find(quote, end + 1)
    return end + len(quote) if end >= 0 else len(text) - 1
