"""Sorts hosts into groups that are alike. One digest is kept for each group, and no snapshot."""

import re
from collections import defaultdict
from collections.abc import Hashable

from msgspec import Struct, structs

from doctor.engine.diagnosis import diagnose
from doctor.engine.overview import LinkSummary, chain, overview
from doctor.model.finding import Finding, errors, worst_first
from doctor.model.snapshot import Snapshot
from doctor.snapshots.differences import FindingKey, differences, keyed
from doctor.snapshots.facts import Facts, Topic, facts_of

from .hosts import fold
from .report import Fleet, FleetFinding, Group, Status, Unchecked

# No two workstations agree on these. Where such a difference does harm, a finding says so and splits the group.
_MINOR_TOPICS: tuple[Topic, ...] = ("packages", "system")
_CAUSES: dict[Status, tuple[str, str]] = {
    "unreachable": ("ssh could not log in", "Make `ssh HOST true` work without any question."),
    "timeout": ("it gave no answer in time", "Run `doctor diagnose` there, or raise --timeout."),
    "no-doctor": (
        "the doctor was not found there",
        "Install workstation-doctor there. If it is not on the PATH that ssh gives a command, name it:\n"
        "  doctor fleet HOSTS --doctor '~/.local/bin/doctor'",
    ),
    "newer-doctor": ("its doctor is newer than this one", "Upgrade workstation-doctor on this machine."),
    "failed": ("it sent no usable snapshot", "Run `doctor snapshot -o -` there to see the whole message."),
}


class NoSnapshot(Struct, frozen=True):
    status: Status
    detail: str


class _Digest(Struct):
    host: str
    facts: Facts
    findings: dict[FindingKey, Finding]
    chain: list[LinkSummary]


class _Members(Struct):
    example: _Digest
    hosts: list[str] = []
    varying: set[tuple[Topic, str]] = set()

    def add(self, digest: _Digest) -> None:
        self.hosts.append(digest.host)
        self.varying.update((found.topic, found.item) for found in differences(self.example.facts, digest.facts))
        if digest.host < self.example.host:  # the report must not depend on who answered first
            self.example = digest


class Census:
    """Takes hosts one at a time, in any order."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, _Members] = {}
        self._unchecked: dict[NoSnapshot, list[str]] = defaultdict(list)

    def add(self, host: str, outcome: Snapshot | NoSnapshot) -> None:
        if isinstance(outcome, NoSnapshot):
            self._unchecked[NoSnapshot(outcome.status, _without_name(host, outcome.detail))].append(host)
            return
        findings = [finding for finding in diagnose(outcome) if finding.severity != "info"]
        digest = _Digest(host, facts_of(outcome), keyed(findings, outcome), chain(overview(outcome, findings)))
        self._groups.setdefault(_likeness(digest), _Members(digest)).add(digest)

    def fleet(self) -> Fleet:
        ranked = sorted(self._groups.values(), key=_rank)
        unchecked = [
            Unchecked(fold(hosts), sorted(hosts), why.status, why.detail) for why, hosts in self._unchecked.items()
        ]
        unchecked.sort(key=lambda row: row.hosts)
        return Fleet(
            groups=[_group(members, ranked[0]) for members in ranked],
            unchecked=unchecked,
            findings=worst_first([*_findings(ranked), *map(_not_checked, unchecked)]),
        )


def _without_name(host: str, message: str) -> str:
    """ssh names the host in its messages, which would give each host that is down a row of its own."""
    name = re.escape(host.rpartition("@")[2])
    return re.sub(rf"(\bhost |\bhostname |@){name}(?![\w.-])", r"\1HOST", message, flags=re.IGNORECASE)


def _likeness(digest: _Digest) -> Hashable:
    major = {topic: facts for topic, facts in digest.facts.items() if topic not in _MINOR_TOPICS}
    values = frozenset((topic, item, fact.value) for topic, facts in major.items() for item, fact in facts.items())
    return values, frozenset(digest.findings)


def _rank(members: _Members) -> tuple[int, int, int, str]:
    """Of two groups of one size, the healthier is the better yardstick."""
    findings = members.example.findings.values()
    return -len(members.hosts), len(errors(findings)), len(findings), members.example.host


def _group(members: _Members, usual: _Members) -> Group:
    example = members.example
    found = differences(usual.example.facts, example.facts)
    return Group(
        fold(members.hosts),
        sorted(members.hosts),
        example.chain,
        list(example.findings.values()),
        # What varies inside either group does not tell the two apart.
        [d for d in found if (d.topic, d.item) not in members.varying and (d.topic, d.item) not in usual.varying],
        sorted({item for _, item in members.varying}),
    )


def _findings(groups: list[_Members]) -> list[FleetFinding]:
    examples: dict[FindingKey, Finding] = {}
    hosts: dict[FindingKey, list[str]] = defaultdict(list)
    for members in groups:
        for key, finding in members.example.findings.items():
            examples.setdefault(key, finding)
            hosts[key] += members.hosts
    return [FleetFinding(**structs.asdict(finding), nodeset=fold(hosts[key])) for key, finding in examples.items()]


def _not_checked(row: Unchecked) -> FleetFinding:
    cause, remedy = _CAUSES[row.status]
    summary = f"The host's state is unknown: {cause}."
    return FleetFinding("host-not-checked", "error", summary, (row.detail,), remedy, nodeset=row.nodeset)
