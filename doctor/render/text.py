"""Building blocks for terminal output: colour on a terminal, plain in a pipe, and no markup to inject."""

import os
import re
import shutil
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from doctor.model.finding import Finding
from doctor.model.remedy import Remedy, ShellCommand
from doctor.model.secrets import redact

_STYLES = {"bold": "1", "dim": "2", "error": "1;31", "ok": "32", "warning": "1;33", "info": "36"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SHORT_COMMAND = re.compile(r"`doctor [^`]{1,28}`")
_GAP = "  "
_NARROWEST_COLUMN = 8


def printable(text: str) -> str:
    """Names and paths must not be able to drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def paint(text: str, style: str) -> str:
    coloured = style and sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if coloured else text


def width() -> int:
    return max(40, min(shutil.get_terminal_size().columns, 120))


def wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    """Wrap prose. Words stay whole, and so do a remedy's commands, so both can be pasted."""
    rest = " " * len(first) if rest is None else rest
    lines: list[str] = []
    for step in Remedy(text).steps:
        indent = rest if lines else first
        if isinstance(step, ShellCommand):
            lines.append(indent + printable(Remedy(step)))
        else:
            lines += _fill(printable(redact(step)), width(), indent, rest)
    return lines


def _fill(text: str, columns: int, first: str = "", rest: str = "") -> list[str]:
    # `printable` has left no NUL, so one can stand for the spaces that must not break.
    glued = _SHORT_COMMAND.sub(lambda command: command[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(
        glued, columns, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
    return [line.replace("\0", " ") for line in lines]


def table(header: Sequence[str], rows: Iterable[Sequence[str]], styles: Sequence[str] = ()) -> list[str]:
    """Aligned columns that fit the terminal, the widest wrapping first. `styles` colours whole rows."""
    cells = [[printable(redact(cell)) for cell in row] for row in (header, *rows)]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    floors = [max(_NARROWEST_COLUMN, *map(len, " ".join(column).split() or [""])) for column in columns]
    while sum(widths) + len(_GAP) * (len(widths) - 1) > width():
        shrinkable = [index for index, size in enumerate(widths) if size > floors[index]]
        if not shrinkable:
            break
        widths[max(shrinkable, key=widths.__getitem__)] -= 1
    lines = []
    for row, style in zip_longest(cells, ("dim", *styles), fillvalue=""):
        wrapped = [_fill(cell, max(size, 1)) for cell, size in zip(row, widths, strict=True)]
        for parts in zip_longest(*wrapped, fillvalue=""):
            lines.append(paint(_GAP.join(map(str.ljust, parts, widths)).rstrip(), style))
    return lines


def finding_lines(findings: Iterable[Finding]) -> list[str]:
    """Each finding with its evidence and remedy, after an empty line."""
    lines = []
    for finding in findings:
        lines += ["", f"{paint(finding.severity.upper(), finding.severity)} {paint(printable(finding.id), 'dim')}"]
        lines += [paint(line, "bold") for line in wrap(finding.summary, "  ")]
        for fact in finding.evidence:
            lines += wrap(fact, "  - ")
        lines += wrap(finding.remedy, "  Remedy: ", "  ")
    return lines


def size(count: int) -> str:
    if count >= 10**9:
        return f"{count / 10**9:.1f} GB"
    return f"{count / 10**6:.0f} MB" if count >= 10**6 else f"{count / 10**3:.0f} kB"


def heading(name: str) -> str:
    """Unlike str.capitalize, this leaves "GPU" alone."""
    return name[:1].upper() + name[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def verdict(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [
        counted(count, name) for name, count in (("error", counts["error"]), ("warning", counts["warning"])) if count
    ]
    return ", ".join(parts) or "no problems found"
