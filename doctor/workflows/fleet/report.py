"""What `doctor fleet` reports. It can be described and drawn without the `fleet` extra."""

from typing import Literal

from msgspec import Struct

from doctor.engine.overview import LinkSummary
from doctor.model.finding import Finding
from doctor.model.reports import Report
from doctor.snapshots.differences import Difference

Status = Literal["unreachable", "timeout", "no-doctor", "newer-doctor", "failed"]


class Group(Struct, frozen=True):
    nodeset: str
    hosts: list[str]  # the first is the one whose findings and notes are shown
    chain: list[LinkSummary]
    findings: list[Finding]  # errors and warnings
    differences: list[Difference]  # from the first group, which is side `a`
    varies: list[str]  # other packages and system facts on which these hosts disagree


class Unchecked(Struct, frozen=True):
    nodeset: str
    hosts: list[str]
    status: Status
    detail: str


class FleetFinding(Finding, frozen=True):
    nodeset: str = ""


class Fleet(Report, frozen=True, kw_only=True):
    groups: list[Group]  # the largest first
    unchecked: list[Unchecked]
    findings: tuple[FleetFinding, ...] = ()  # each once, with all the hosts that have it
