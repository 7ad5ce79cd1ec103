"""What a check reports."""

from collections.abc import Iterable
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import force_setattr

from .remedy import Remedy

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
RowState = Literal["ok", "warning", "error", "absent"]
# What a program's use of the GPU rests on, from the card up. The overview has rows for each.
ChainLink = Literal["GPU", "driver", "toolkit", "libraries", "framework"]


class Kind(Struct, frozen=True, kw_only=True):
    """All that is known of one finding id. Declare it beside the check that reports it."""

    id: str
    title: str  # one line
    link: ChainLink | None = None  # the row of the overview that it marks; None for no row
    explanation: str = ""  # what it means and why it matters, with sources
    example: str = ""  # a summary, as a report would show it
    cure: str = ""

    @property
    def is_about_the_gpu(self) -> bool:
        return self.link in ("GPU", "driver")


class Finding(Struct, frozen=True):
    id: str
    severity: Severity
    summary: str  # one sentence: what fails for the user, and why
    evidence: tuple[str, ...] = ()
    remedy: str = ""  # a `Remedy`, or its text
    # What the finding is about, for fixes and scripts, so that nobody has to parse the prose.
    packages: tuple[str, ...] = ()  # canonical names; the culprit is added for you
    libraries: tuple[str, ...] = ()  # sonames
    paths: tuple[str, ...] = ()
    affects: tuple[str, ...] = ()  # the victims, where those are not `packages`
    commands: tuple[tuple[str, ...], ...] = ()  # those of `remedy`, as argument lists; it is filled in for you
    culprit: str | None = None  # the package that is at fault or lacks something, where one stands out

    def __post_init__(self) -> None:
        remedy = Remedy(self.remedy)
        force_setattr(self, "remedy", remedy)
        force_setattr(self, "commands", tuple(command.argv for command in remedy.commands))
        if self.culprit and self.culprit not in self.packages:
            force_setattr(self, "packages", (self.culprit, *self.packages))

    @property
    def victims(self) -> tuple[str, ...]:
        """The packages that fail because of it."""
        return self.affects or self.packages

    @property
    def suspects(self) -> tuple[str, ...]:
        """The culprit or, where none stands out, all its packages."""
        return (self.culprit,) if self.culprit else self.packages

    @property
    def other_packages(self) -> tuple[str, ...]:
        return tuple(name for name in self.packages if name != self.culprit)

    @property
    def involved(self) -> frozenset[str]:
        return frozenset((*self.packages, *self.affects))


SomeFinding = TypeVar("SomeFinding", bound=Finding)


def worst_first(findings: Iterable[SomeFinding]) -> tuple[SomeFinding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: SEVERITIES.index(finding.severity)))


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def worst_state(findings: Iterable[Finding], present: object = True) -> RowState:
    severities = {finding.severity for finding in findings}
    return "error" if "error" in severities else "warning" if "warning" in severities else "ok" if present else "absent"
