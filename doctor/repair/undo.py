"""Listing, undoing and discarding the repairs in the journal. Nothing here prints or asks."""

import os
from collections.abc import Sequence

from msgspec import Struct

from doctor.model.errors import DoctorError, InputError
from doctor.model.log import Progress, log
from doctor.model.reports import Report
from doctor.snapshots.history.timeline import noted_as

from . import files, journal
from .guards import interruptible, journal_lock, target_lock
from .journal import Reached, Repair
from .revert import Kept, Reverted, revert

_PATHS_NAMED = 5


class UndoReport(Report, frozen=True, kw_only=True):
    undone: str | None = None  # the repair that was taken up; None where there was none
    changed: bool = False  # whether anything was taken back
    kept: tuple[Kept, ...] = ()
    set_aside: str | None = None  # holds files that were moved, since the journal cannot prove them the doctor's

    @property
    def ok(self) -> bool:
        return not self.kept

    @property
    def leftovers(self) -> list[str]:
        return describe_leftovers(self.kept, self.set_aside)


class RepairSummary(Struct, frozen=True, kw_only=True):
    id: str
    state: str  # the journal's, or "unreadable"
    title: str = ""
    target: str = ""
    started: str = ""
    backup_bytes: int = 0
    problem: str = ""


class RepairList(Report, frozen=True, kw_only=True):
    repairs: tuple[RepairSummary, ...] = ()


class DiscardReport(Report, frozen=True, kw_only=True):
    discarded: tuple[str, ...] = ()  # the repairs that can no longer be undone
    freed_bytes: int = 0


def list_repairs() -> RepairList:
    """Oldest first."""
    return RepairList(repairs=tuple(_summary(*item) for item in journal.read_all().items()))


def latest() -> Repair | None:
    """The last repair whose changes stand, in whole or in part. A damaged journal is never passed over."""
    for repair in map(journal.read, reversed(journal.repair_ids())):
        if repair.changed_anything and repair.state not in ("undone", "rolled-back", "discarded"):
            return repair
    return None


def to_undo(repair_id: str | None) -> Repair | None:
    """The repair that `undo` would take up."""
    repair = latest() if repair_id is None else journal.read(repair_id)
    if repair and repair.state == "discarded":
        raise DoctorError(f"the backups of {repair.label} were discarded, so it cannot be undone.")
    return None if repair is None or repair.state in ("undone", "rolled-back") else repair


def undo(repair_id: str | None = None, progress: Progress = log) -> UndoReport:
    """Take back one repair, by default the last one that stands."""
    if not to_undo(repair_id):
        return UndoReport()
    with journal_lock():
        repair = to_undo(repair_id)  # again, since another doctor may have been at work until now
        if repair is None:
            return UndoReport()
        with target_lock(repair.header.target), interruptible():
            try:
                with noted_as(f"undo of {repair.label}", repair.header.target):
                    result = revert(repair, "undone", progress)
            except OSError as error:
                again = f"Nothing is lost: `doctor undo {repair.id}` carries on from there."
                raise DoctorError(f"the undo stopped: {describe(error)}. {again}") from error
    return UndoReport(undone=repair.id, changed=result.changed, kept=result.kept, set_aside=result.set_aside)


def discard(repair_id: str | None = None) -> DiscardReport:
    """Delete the backups of one repair, or of all that have finished. Files that were set aside go only by its id."""
    with journal_lock():
        held, repairs = journal.held_bytes(), journal.read_all()
        if repair_id is None:
            finished = [r for r in repairs.values() if isinstance(r, Repair) and not _is_half_done(r)]
            discarded = [repair.id for repair in finished if _discard(repair)]
        elif isinstance(repairs.get(repair_id), InputError):
            journal.erase(repair_id)
            discarded = [repair_id]
        else:
            repair = journal.read(repair_id)
            if _is_half_done(repair):
                raise DoctorError(f"{repair.label} is half done and needs its backups: `doctor undo {repair.id}`.")
            discarded = [repair.id] if _discard(repair) else []
            files.remove_own_tree(repair.set_aside)
        return DiscardReport(discarded=tuple(discarded), freed_bytes=max(0, held - journal.held_bytes()))


def unfinished(target: str) -> list[Repair]:
    """Repairs of this environment that a kill left half done or half undone, newest first."""
    repairs = (repair for repair in reversed(journal.read_all().values()) if isinstance(repair, Repair))
    return [repair for repair in repairs if _is_half_done(repair) and repair.header.target == os.path.realpath(target)]


def roll_back_unfinished(target: str, progress: Progress, *, is_made_anew: bool = False) -> None:
    """Bring an environment back to a known state. The caller holds both locks.

    An environment that was installed whole, and only lacked its proof, stays unless it is about to be made anew.
    """
    for repair in journal.read_all().values():
        if isinstance(repair, Repair) and not repair.changed_anything:
            journal.erase(repair.id)  # it was killed while downloading
    for repair in unfinished(target):
        name = f"{repair.label} ({repair.header.title})"
        try:
            if repair.state == "applying" and repair.filled(repair.header.target) and not is_made_anew:
                progress(f"Keeping the environment of {name}, which was installed but not proven")
                repair.append(Reached("applied"))
                repair.drop_work()
                continue
            progress(f"Rolling back {name}, which did not finish")
            with noted_as(f"undo of {repair.label}", target):
                result = revert(repair, "rolled-back", progress)
        except OSError as error:
            raise DoctorError(f"the unfinished {repair.label} cannot be rolled back: {describe(error)}.") from error
        # An onboarding that left the directory alone has left no half of a change in it.
        if result.kept and not repair.fills(repair.header.target):
            raise DoctorError(f"{repair.label} did not finish. {describe_roll_back(result)}")
        for line in describe_leftovers(result.kept, result.set_aside):
            progress(line)


def describe(error: OSError) -> str:
    path = error.filename2 or error.filename
    cause = error.strerror or str(error)
    return f"{cause} ({path})" if path else cause


def describe_roll_back(result: Reverted) -> str:
    if not result.kept:
        verdict = "Every change was rolled back."
    else:
        verdict = "It was rolled back in part." if result.changed else "It could not be rolled back."
    return "\n".join([verdict, *describe_leftovers(result.kept, result.set_aside)])


def describe_leftovers(kept: Sequence[Kept], set_aside: str | None) -> list[str]:
    lines = []
    for one in kept[:_PATHS_NAMED]:
        original = f" The original is in {one.backup}." if one.backup else ""
        lines.append(f"Kept {one.path}: {one.reason}.{original}")
    if len(kept) > _PATHS_NAMED:
        lines.append(f"Kept {len(kept) - _PATHS_NAMED} more.")
    if set_aside:
        lines.append(f"Files that the journal cannot prove to be the doctor's were moved to {set_aside}.")
    return lines


def _is_half_done(repair: Repair) -> bool:
    return repair.unfinished and repair.changed_anything


def _discard(repair: Repair) -> bool:
    """Whether the repair could be undone until now."""
    repair.drop_work()  # first, so that a full disk has room for the record
    stands = repair.state in ("applied", "partly-undone")
    if stands:
        try:
            repair.append(Reached("discarded"))
        except OSError as error:
            raise journal.unusable_journal(error) from error
    files.remove_own_tree(repair.backups)
    return stands


def _summary(repair_id: str, repair: Repair | InputError) -> RepairSummary:
    if isinstance(repair, InputError):
        return RepairSummary(id=repair_id, state="unreadable", problem=str(repair))
    return RepairSummary(
        id=repair_id,
        state=repair.state,
        title=repair.header.title,
        target=repair.header.target,
        started=repair.header.started,
        backup_bytes=repair.held_bytes(),
    )
