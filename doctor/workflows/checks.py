"""The work of `doctor checks`: the reference of findings, from their records."""

from msgspec import Struct

from doctor.engine.diagnosis import did_not_finish
from doctor.engine.gates import require_known_id
from doctor.model.finding import Kind
from doctor.model.reports import Report
from doctor.plugins import kinds, load_checks


class ReferenceEntry(Struct, frozen=True, kw_only=True):
    id: str
    title: str
    descriptions: tuple[str, ...]  # paragraphs: the title, what it means, an example and the cure


class Reference(Report, frozen=True, kw_only=True):
    """`findings` names the plugins that could not be loaded."""

    checks: tuple[ReferenceEntry, ...]


def checks(finding_id: str | None = None) -> Reference:
    """Every id, or just this one."""
    if finding_id is not None:
        require_known_id(finding_id.lower())
    chosen = [kind for kind in kinds().values() if finding_id is None or kind.id == finding_id.lower()]
    return Reference(checks=tuple(map(_entry, chosen)), findings=tuple(map(did_not_finish, load_checks()[1])))


def _entry(kind: Kind) -> ReferenceEntry:
    labelled = [f"{label}: {text}" for label, text in (("Example", kind.example), ("Cure", kind.cure)) if text]
    paragraphs = [f"{kind.title.rstrip('.')}.", *kind.explanation.strip().split("\n\n"), *labelled]
    unwrapped = dict.fromkeys(" ".join(paragraph.split()) for paragraph in paragraphs)
    return ReferenceEntry(id=kind.id, title=kind.title, descriptions=tuple(filter(None, unwrapped)))
