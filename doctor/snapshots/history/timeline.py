"""Brings an environment's history up to date, and reads it as a list of changes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime

from msgspec.structs import replace

from doctor.model.environment import Environment
from doctor.model.errors import DoctorError
from doctor.model.history import DOCTOR, DRIVER, KERNEL, PYTHON, Basis, Change, Move, moves_between
from doctor.model.snapshot import Failure, Snapshot
from doctor.plugins import describe_crash
from doctor.probes.python.records import changed_at
from doctor.target import Target, this_machine

from .file import Contents, History, Note, contents_after, load_history, save_history
from .traces import CONDAS_OWN, arrivals_in, conda_revisions, installer_runs, system_changes

_MOST_IN_A_SNAPSHOT = 10


def with_history(target: Target, snapshot: Snapshot, *, remember: bool = True) -> Snapshot:
    """Note the versions of a real environment on this machine, and give its snapshot the latest changes."""
    if snapshot.stated_hardware or snapshot.failed("packages") or snapshot.environment.python.unreadable:
        return snapshot
    try:
        history = updated_history(target, snapshot, remember=remember)
        # The log is long, and matters to a diagnosis only where a card is there but does not work.
        is_driver_down = snapshot.driver.has_hardware and not snapshot.driver.gpus
        changes = changes_in(history, logged_changes(target, snapshot, history) if is_driver_down else ())
    except Exception as error:
        return replace(snapshot, failures=(*snapshot.failures, Failure("history", describe_crash(error))))
    # The oldest change made the environment, so only its time matters.
    changes[-1:] = [replace(oldest, packages=(), requested=()) for oldest in changes[-1:]]
    return replace(snapshot, changes=tuple(changes[:_MOST_IN_A_SNAPSHOT]))


@contextmanager
def noted_as(repair: str, prefix: str) -> Iterator[None]:
    """What changes in this environment meanwhile is the doctor's own work, also where a kill cuts that short."""
    from doctor.probes.python.interpreter import probe_interpreter
    from doctor.probes.python.packages import probe_packages

    def note(underway: str | None) -> None:
        target = this_machine()
        with suppress(DoctorError, OSError):  # no Python is there
            environment = probe_packages(target, probe_interpreter(target, prefix)).environment
            updated_history(target, Snapshot(environment=environment), underway)

    note(repair)
    try:
        yield
    finally:
        note(None)


def updated_history(target: Target, snapshot: Snapshot, underway: str | None = None, remember: bool = True) -> History:
    python = snapshot.environment.python
    stored = load_history(target, python)
    history = replace(stored, notes=_notes(target, snapshot.environment, stored), underway=underway)
    history = _with_machine(history, snapshot)
    if remember and history != stored:
        save_history(target, python, replace(history, noted=int(time.time())))
    return history


def logged_changes(target: Target, snapshot: Snapshot, history: History) -> list[Change]:
    """Those of the system's package log that are younger than the environment."""
    logged = system_changes(target, snapshot.environment.python)
    return [change for change in logged if history.notes and change.time.timestamp() > history.notes[0].time]


def changes_in(history: History, logged: Sequence[Change] = ()) -> list[Change]:
    """Newest first."""
    changes = [*_changes_of(history.notes), *logged, *history.machine_changes]
    return sorted(changes, key=lambda change: change.time.timestamp())[::-1]


def versions_in(contents: Contents) -> dict[str, str]:
    return {name.removeprefix(CONDAS_OWN): copy.version for name, copy in contents.items()}


def contents_of(environment: Environment) -> Contents:
    return {arrival.name: arrival.copy for arrival in arrivals_in(environment) if arrival.is_active}


def _changes_of(notes: Sequence[Note]) -> Iterator[Change]:
    versions: dict[str, str | None] = {}
    for note in notes:
        moves = []
        for name, copy in note.packages.items():
            basis: Basis = "unknown" if note.inferred and name not in versions else "record"
            moves.append(Move(name.removeprefix(CONDAS_OWN), versions.get(name), copy.version if copy else None, basis))
            versions[name] = moves[-1].after
        yield Change(
            time=datetime.fromtimestamp(note.time).astimezone(),
            installer=note.installer,
            packages=tuple(sorted(moves, key=lambda move: move.name)),
            requested=tuple(name.removeprefix(CONDAS_OWN) for name in note.requested),
            repair=note.repair,
        )


def _notes(target: Target, environment: Environment, stored: History) -> tuple[Note, ...]:
    """The stored notes, and then those that lead from them to what is installed."""
    known, installed = contents_after(stored.notes), contents_of(environment)
    if known == installed:
        return stored.notes
    if stored.underway:
        packages = dict.fromkeys(known) | installed
        found = [Note(time=int(time.time()), installer=DOCTOR, packages=packages, repair=stored.underway)]
    else:
        found = _traced(target, environment, stored)
    notes = list(stored.notes)
    for note in (*found, None):
        contents = contents_after(notes)
        if note is None:  # all that left no trace, such as a removal
            site_changed = int(changed_at(target, environment.python.site_packages))
            note = Note(time=site_changed, installer=None, packages=dict.fromkeys(contents) | installed)
        if news := {name: copy for name, copy in note.packages.items() if contents.get(name) != copy}:
            earliest = max(stored.noted, notes[-1].time if notes else 0)
            if note.installer is None and len(notes) > len(stored.notes) and note.time <= earliest + 1:
                notes[-1] = replace(notes[-1], packages=notes[-1].packages | news)
            else:
                notes.append(replace(note, time=max(note.time, earliest), packages=news))
    return tuple(notes)


def _traced(target: Target, environment: Environment, stored: History) -> list[Note]:
    """What conda's log and the times of files tell of the changes since the history was written, oldest first."""
    names = {copy.conda_name: name for name, copy in contents_after(stored.notes).items()}
    names |= {record.name: record.provides[0] for record in environment.conda_packages if record.provides}
    logged = [note for note in conda_revisions(target, environment.python.prefix, names) if note.time >= stored.noted]
    explained = contents_after([*stored.notes, *logged])
    fresh = [
        arrival
        for arrival in arrivals_in(environment)
        if explained.get(arrival.name) != arrival.copy
        and (arrival.is_active or changed_at(target, arrival.path) > stored.noted)
    ]
    return sorted([*logged, *installer_runs(target, fresh, inferred=not stored.noted)], key=lambda note: note.time)


def _with_machine(history: History, snapshot: Snapshot) -> History:
    """The nodes of a cluster share a home, so another host's driver and kernel are no change."""
    host = snapshot.host.name or history.host
    seen = {PYTHON: snapshot.environment.python.version, DRIVER: snapshot.driver.version, KERNEL: snapshot.host.kernel}
    before = {name: version for name, version in history.machine.items() if name == PYTHON or host == history.host}
    after = before | {name: version for name, version in seen.items() if version}
    changes = history.machine_changes
    if moves := tuple(move for move in moves_between(before, after) if move.before):
        now = datetime.now().astimezone().replace(microsecond=0)
        changes += (Change(time=now, installer=None, packages=moves, of_machine=True),)
    return replace(history, host=host, machine=after, machine_changes=changes)
