"""The record of each repair: one file of JSON lines, only ever appended to. docs/formats.md has the format."""

import json
import os
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from doctor.model.actions import SystemManager
from doctor.model.errors import DoctorError, InputError
from doctor.model.secrets import redact
from doctor.system import this_system
from doctor.system.scratch import bytes_in
from doctor.target import this_machine

from .files import Entry, remove_own_tree, sync

JOURNAL_FORMAT = 1
_JOURNAL = "journal.jsonl"

State = Literal["applying", "applied", "rolled-back", "undoing", "undone", "partly-undone", "discarded"]


class Header(Struct, frozen=True):
    format: int
    title: str
    target: str
    started: str  # ISO 8601, UTC


class PathStep(Struct, frozen=True, omit_defaults=True):
    """One path goes from `old` to `new`. Where the two are equal, undo only checks that it is still so."""

    path: str
    old: Entry | None = None
    new: Entry | None = None
    backup: str = ""  # the name of the old file or link among the backups
    appended: str = ""  # the text that was added, where nothing else changed


class Intent(Struct, frozen=True, tag="intent", tag_field="record"):
    """What one action is about to do."""

    steps: tuple[PathStep, ...]
    whole: bool = False  # undone entirely or not at all, since half a package is worse than either version


class Filling(Struct, frozen=True, tag="filling", tag_field="record"):
    """An installer is about to fill an empty directory, with these names at its top."""

    folder: str
    names: tuple[str, ...]


class Filled(Struct, frozen=True, tag="filled", tag_field="record"):
    """What the installer left there."""

    folder: str
    stamps: dict[str, str]
    unlisted: tuple[str, ...] = ()  # stamped files that no package lists; they are set aside, never deleted


class SystemInstalling(Struct, frozen=True, tag="system-installing", tag_field="record"):
    """The package manager is about to be asked for these packages, which are absent."""

    manager: SystemManager
    packages: tuple[str, ...]


class SystemInstalled(Struct, frozen=True, tag="system-installed", tag_field="record"):
    """All that it added, with the dependencies."""

    manager: SystemManager
    packages: tuple[str, ...]


class Reached(Struct, frozen=True, tag="state", tag_field="record"):
    state: State


Record = Intent | Filling | Filled | SystemInstalling | SystemInstalled | Reached
SomeRecord = TypeVar("SomeRecord", bound=Record)


@dataclass
class Repair:
    id: str
    header: Header
    records: list[Record] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{'onboarding' if self.fills(self.header.target) else 'repair'} {self.id}"

    @property
    def folder(self) -> str:
        return os.path.join(journal_folder(), self.id)

    @property
    def backups(self) -> str:
        return os.path.join(self.folder, "backups")

    @property
    def work(self) -> str:
        """Downloads and staged files, for as long as the repair runs."""
        return os.path.join(self.folder, "work")

    @property
    def set_aside(self) -> str:
        """Files that undo moved and did not delete, since they may be the user's."""
        return os.path.join(self.folder, "set-aside")

    @property
    def state(self) -> State:
        return next((record.state for record in reversed(self.records) if isinstance(record, Reached)), "applying")

    @property
    def unfinished(self) -> bool:
        return self.state in ("applying", "undoing")

    @property
    def steps(self) -> list[PathStep]:
        return [step for intent in self.records_of(Intent) for step in intent.steps]

    @property
    def changed_anything(self) -> bool:
        return any(isinstance(record, Intent | Filling | SystemInstalling) for record in self.records)

    def records_of(self, kind: type[SomeRecord]) -> list[SomeRecord]:
        return [record for record in self.records if isinstance(record, kind)]

    def fills(self, directory: str) -> bool:
        return any(filling.folder == directory for filling in self.records_of(Filling))

    def filled(self, directory: str) -> Filled | None:
        return next((filled for filled in self.records_of(Filled) if filled.folder == directory), None)

    def beside(self, path: str) -> str:
        """Where a file is completed before a rename gives it this path."""
        return os.path.join(os.path.dirname(path), f".doctor-{self.id}.partial")

    def append(self, record: Record) -> None:
        """On return the record is on the disk."""
        with open(os.path.join(self.folder, _JOURNAL), "r+b") as file:
            file.seek(file.read().rfind(b"\n") + 1)  # a line that a kill cut short never counted
            file.truncate()
            file.write(_line(record))
            file.flush()
            os.fsync(file.fileno())
        self.records.append(record)

    def held_bytes(self) -> int:
        return sum(map(bytes_in, (self.backups, self.work, self.set_aside)))

    def drop_work(self) -> None:
        remove_own_tree(self.work)


def journal_folder() -> str:
    return os.path.join(this_system.state_directory(), "repairs")


def held_bytes() -> int:
    return bytes_in(journal_folder())


def unusable_journal(error: OSError) -> DoctorError:
    return DoctorError(
        f"the journal in {journal_folder()} cannot be written ({error.strerror}), so nothing was changed. "
        "Set XDG_STATE_HOME to a lasting directory that you can write to, for `doctor undo` as well."
    )


def repair_ids() -> list[str]:
    """Oldest first."""
    try:
        names = this_machine().list_directory(journal_folder())
    except DoctorError:
        return []  # where the journal has no place, no repair was made
    return sorted((name for name in names if name.isascii() and name.isdigit()), key=int)


def begin(title: str, target: str) -> Repair:
    """Start a journal. The caller holds the lock."""
    started = datetime.now(timezone.utc).isoformat(timespec="seconds")
    header = Header(format=JOURNAL_FORMAT, title=redact(title), target=target, started=started)
    repair = Repair(id=str(max(map(int, repair_ids()), default=0) + 1), header=header)
    draft = os.path.join(journal_folder(), "draft")
    try:
        for part in (repair.backups, repair.work):
            os.makedirs(os.path.join(draft, os.path.basename(part)), exist_ok=True)
        with open(os.path.join(draft, _JOURNAL), "wb") as file:
            file.write(_line(repair.header))
        sync(file.name)
        sync(draft)
        os.rename(draft, repair.folder)
        sync(journal_folder())
    except OSError as error:
        raise unusable_journal(error) from error
    return repair


def erase(repair_id: str) -> None:
    """Remove a repair and its backups. The rename comes first, so that a kill leaves no half of a journal."""
    erased = os.path.join(journal_folder(), "erased")
    remove_own_tree(erased)
    os.rename(os.path.join(journal_folder(), repair_id), erased)
    remove_own_tree(erased)


def read(repair_id: str) -> Repair:
    if repair_id not in repair_ids():
        raise InputError(f"nothing in the journal has the ID {repair_id}. `doctor undo --list` shows what it holds.")
    path = os.path.join(journal_folder(), repair_id, _JOURNAL)
    try:
        with open(path, "rb") as file:
            first, *rest = file.read().split(b"\n")[:-1]
        header = json.loads(first)
        if header["format"] > JOURNAL_FORMAT:
            raise InputError(
                f"a newer doctor wrote {path} (format {header['format']}; this one reads {JOURNAL_FORMAT}). "
                "Upgrade workstation-doctor to undo that."
            )
        records = msgspec.convert([json.loads(line) for line in rest], list[Record])
        return Repair(repair_id, msgspec.convert(header, Header), records)
    except (OSError, ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"the journal {path} is damaged ({error}), so that cannot be undone. Its backups lie beside it; "
            f"`doctor undo {repair_id} --discard` deletes both."
        ) from error


def read_all() -> dict[str, Repair | InputError]:
    """Every repair by id, oldest first, or why its journal cannot be read."""
    repairs: dict[str, Repair | InputError] = {}
    for repair_id in repair_ids():
        try:
            repairs[repair_id] = read(repair_id)
        except InputError as error:
            repairs[repair_id] = error
    return repairs


def _line(record: Header | Record) -> bytes:
    # The standard encoder, unlike msgspec's, keeps file names that are not UTF-8.
    return json.dumps(msgspec.to_builtins(record)).encode() + b"\n"
