"""Matches the signatures against one short stretch of a log, and quotes what matched."""

import re
from collections.abc import Iterator

from msgspec import Struct

from doctor.knowledge.signatures import Signature
from doctor.model.secrets import redact
from doctor.rules.messages import MessagePattern, flatten, patterns, squash

from .quoting import advised_command, whole_line

_LINE_BREAK = re.compile(r"[ \r\u2502]{0,200}\n[ \u2502]*")


class LogMatch(Struct, frozen=True, kw_only=True):
    signature: Signature
    line: int
    last_line: int
    quote: str  # free of credentials
    values: dict[str, str]  # what the named placeholders stood for
    advice: str | None  # the command that the message gives

    @property
    def missing_file(self) -> str | None:
        return self.values.get("library") or self.values.get("program", "").lower() or None

    @property
    def subject(self) -> str:
        """What makes this worth quoting beside another match of its signature."""
        return self.values.get("library") or self.quote


def matches_in(before: bytes, middle: bytes, after: bytes, first_line: int, cues: set[bytes]) -> Iterator[LogMatch]:
    """The matches that touch `middle`, or none if all `cues` prove idle.

    Near the edges, the text that would excuse a match may be cut off.
    """
    text = (before + middle + after).decode(errors="replace")
    middle_start = len(before.decode(errors="replace"))
    middle_end = middle_start + len(middle.decode(errors="replace"))
    views = (_View(text, unwrap=False), _View(text, unwrap=True))
    if not any(any(view.find(pattern)) for pattern in patterns() if pattern.cue in cues for view in views):
        return
    squashed = squash(before + middle + after)
    claimed: list[tuple[int, int]] = []
    for pattern in patterns():
        if pattern.cue not in squashed:
            continue
        for view in views:
            for start, end, values in view.find(pattern):
                if any(start < other_end and other_start < end for other_start, other_end in claimed):
                    continue
                claimed.append((start, end))
                if start < middle_end and middle_start < end:
                    message = _LINE_BREAK.sub("" if view.unwrap else " ", text[start:end])
                    yield LogMatch(
                        signature=pattern.signature,
                        line=first_line + text.count("\n", 0, start),
                        last_line=first_line + text.count("\n", 0, end),
                        quote=whole_line(text[:start], message, text[end:]),
                        values=values,
                        advice=advised_command(message + text[end:]),
                    )


class _View:
    """The text on one line. A line break is a space, or nothing where a terminal broke the line inside a word."""

    def __init__(self, text: str, unwrap: bool) -> None:
        self.unwrap = unwrap
        self._breaks = [match.span() for match in _LINE_BREAK.finditer(text)] if unwrap else []
        self._flat = flatten(_LINE_BREAK.sub("", text) if unwrap else text)

    def find(self, pattern: MessagePattern) -> Iterator[tuple[int, int, dict[str, str]]]:
        for match in pattern.expression.finditer(self._flat):
            values = {name: redact(value) for name, value in match.groupdict().items() if value}
            yield self._original(match.start()), self._original(match.end() - 1) + 1, values

    def _original(self, position: int) -> int:
        for start, end in self._breaks:
            if start > position:
                break
            position += end - start
        return position
