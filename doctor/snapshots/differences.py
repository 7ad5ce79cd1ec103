"""The differences between two machines, those that matter first."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct, structs

from doctor.engine.diagnosis import diagnose
from doctor.model.finding import Finding, worst_first
from doctor.model.reports import Report
from doctor.model.snapshot import Snapshot

from .facts import TOPICS, Facts, Topic, facts_of
from .portable import Portable

Side = Literal["a", "b"]
FindingKey = tuple[str, str, str]


class Difference(Struct, frozen=True):
    topic: Topic
    item: str
    a: str | None  # None where this side has no such thing
    b: str | None
    a_note: str = ""  # why this side is as it is
    b_note: str = ""

    def shown(self) -> tuple[str, str]:
        """Both sides, for people."""
        return _with_note(self.a, self.a_note), _with_note(self.b, self.b_note)


class OneSidedFinding(Finding, frozen=True):
    side: Side = "a"


class Compared(Struct, frozen=True, kw_only=True):
    """Which snapshot a side is."""

    file: str
    host: str
    python: str
    taken: str


class Comparison(Report, frozen=True, kw_only=True):
    a: Compared
    b: Compared
    findings: tuple[OneSidedFinding, ...] = ()
    shared_findings: list[Finding]
    differences: list[Difference]


def compare(a: Snapshot, b: Snapshot, files: tuple[str, str] = ("", "")) -> Comparison:
    found_a, found_b = keyed(diagnose(a), a), keyed(diagnose(b), b)
    one_sided = [
        *(OneSidedFinding(**structs.asdict(found_a[key]), side="a") for key in found_a if key not in found_b),
        *(OneSidedFinding(**structs.asdict(found_b[key]), side="b") for key in found_b if key not in found_a),
    ]
    return Comparison(
        a=_compared(files[0], a),
        b=_compared(files[1], b),
        findings=worst_first(one_sided),
        shared_findings=[finding for key, finding in found_a.items() if key in found_b],
        differences=differences(facts_of(a), facts_of(b)),
    )


def _compared(file: str, snapshot: Snapshot) -> Compared:
    return Compared(
        file=file, host=snapshot.host.name, python=snapshot.environment.python.executable, taken=snapshot.taken
    )


def keyed(findings: Iterable[Finding], snapshot: Snapshot) -> dict[FindingKey, Finding]:
    """Two findings are the same if they say the same, wherever each environment lies."""
    portable = Portable(snapshot)
    return {(finding.severity, finding.id, portable(finding.summary)): finding for finding in findings}


def differences(a: Facts, b: Facts) -> list[Difference]:
    return [difference for topic in TOPICS for difference in _topic_differences(topic, a, b)]


def _topic_differences(topic: Topic, a: Facts, b: Facts) -> Iterator[Difference]:
    """What is at fault on either side comes first."""
    left, right = a.get(topic), b.get(topic)
    if left is None or right is None:
        if left is not right:
            yield Difference(topic, "all", *("unknown" if side is None else "known" for side in (left, right)))
        return
    faulty = {item for side in (left, right) for item, fact in side.items() if fact.faulty}
    items = list(left | right)
    if topic == "libraries" and _values(a, "frameworks") != _values(b, "frameworks"):
        # That another framework asks for other libraries is no news.
        items = [item for item in items if item in faulty or (item in left and item in right)]
    values_a, values_b = _values(a, topic), _values(b, topic)
    for item in sorted(items, key=lambda item: item not in faulty):
        if values_a.get(item) != values_b.get(item):
            notes = (side[item].note if item in side else "" for side in (left, right))
            yield Difference(topic, item, values_a.get(item), values_b.get(item), *notes)


def _values(facts: Facts, topic: Topic) -> dict[str, str]:
    return {item: fact.value for item, fact in facts.get(topic, {}).items()}


def _with_note(value: str | None, note: str) -> str:
    return (value or "none") + (f" ({note})" if note else "")
