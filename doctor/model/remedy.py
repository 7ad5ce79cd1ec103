"""What to do about a finding: steps of prose and commands."""

import re
import shlex

from msgspec import Struct

_INDENT = "  "


class ShellCommand(Struct, frozen=True, kw_only=True):
    line: str  # to paste into a shell
    argv: tuple[str, ...]  # to run without one


class Promise(str):
    """A step that says what `doctor fix` can do. `doctor fix` itself leaves it out."""


Step = str | ShellCommand


class Remedy(str):
    """Steps that read as their own text, in which each command has an indented line.

    Join remedies with `Remedy(one, other)`, since an f-string keeps only their text. Plugins and tables of messages
    write a remedy as that text, with commands for sh.
    """

    steps: tuple[Step, ...]

    def __new__(cls, *parts: Step | None) -> "Remedy":
        steps = tuple(step for part in parts if part for step in _steps_of(part))
        text = "\n".join(_INDENT + step.line if isinstance(step, ShellCommand) else step for step in steps)
        remedy = super().__new__(cls, text)
        remedy.steps = steps
        return remedy

    @property
    def commands(self) -> list[ShellCommand]:
        return [step for step in self.steps if isinstance(step, ShellCommand)]


def introduced(opening: str, remedy: str) -> Remedy:
    """The remedy, with `opening` before its first sentence."""
    first, *others = Remedy(remedy).steps or ("",)
    if isinstance(first, ShellCommand):
        return Remedy(opening, remedy)
    return Remedy(f"{opening} {first}".strip(), *others)


def sh(line: str) -> ShellCommand:
    """A line for a POSIX shell. One that is more than quoted words, such as a pipe, becomes the argument of sh."""
    try:
        words = shlex.split(line)
    except ValueError:  # a quotation mark without its partner
        words = []
    is_plain = words and shlex.join(words) == line and "=" not in words[0]
    return ShellCommand(line=line, argv=tuple(words) if is_plain else ("sh", "-c", line))


def _steps_of(part: Step) -> tuple[Step, ...]:
    if isinstance(part, ShellCommand | Promise):
        return (part,)
    if isinstance(part, Remedy):
        return part.steps
    lines = re.split(r"(?<! \\)\n", part)  # a backslash continues a command
    return tuple(sh(line.strip()) if line.startswith(_INDENT) and line.strip() else line for line in lines)
