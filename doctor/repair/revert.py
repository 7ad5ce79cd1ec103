"""Takes a repair back by comparing each path with the journal, so that it can start again from any point."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from doctor.model.log import Progress

from . import files, trees
from .actions import system_packages
from .appended_lines import without_added_lines
from .files import Entry, observe, same
from .journal import Filling, Intent, PathStep, Reached, Repair, State
from .refusals import require_not_in_use

_CHANGED = "changed since the doctor's work"


class Kept(Struct, frozen=True):
    """A path, or a package of the system, that was left as it is."""

    path: str
    reason: str
    backup: str = ""  # holds what was there before the repair; "" where nothing intact does


class Reverted(Struct, frozen=True, kw_only=True):
    changed: bool  # whether this run took anything back
    kept: tuple[Kept, ...]
    set_aside: str | None  # holds files that were moved, not deleted, since the journal cannot prove them ours


@dataclass
class _History:
    """All that one repair did to one path."""

    first: PathStep
    ours: list[Entry | None] = field(default_factory=list)
    appended: list[str] = field(default_factory=list)  # "" for each step that did more than append


def revert(repair: Repair, final: State, progress: Progress) -> Reverted:
    """Restore all that can be restored without loss, and name the rest."""
    repair.drop_work()
    reversal = _Reversal(repair)
    require_not_in_use(reversal.pending)
    if repair.state == "applying":
        with suppress(OSError):  # a full disk must not stop a roll-back
            repair.append(Reached("undoing"))
    elif repair.state != "undoing":
        repair.append(Reached("undoing"))
    reversal.take_lines_out()
    reversal.empty_filled_directories()
    reversal.restore_paths()
    reversal.remove_system_packages(progress)
    kept = tuple(reversal.kept[path] for path in sorted(reversal.kept))
    repair.append(Reached("partly-undone" if kept else final))
    if not kept:
        files.remove_own_tree(repair.backups)
    set_aside = repair.set_aside if os.path.isdir(repair.set_aside) else None
    return Reverted(changed=reversal.changed, kept=kept, set_aside=set_aside)


class _Reversal:
    """Sorts the repair's paths into those that can be restored and those that must be kept. Its methods then act."""

    def __init__(self, repair: Repair) -> None:
        self._repair = repair
        self._histories: dict[str, _History] = {}
        for step in repair.steps:
            history = self._histories.setdefault(step.path, _History(step))
            history.ours.append(step.new)
            history.appended.append(step.appended)
        self._found = {path: _look(path) for path in self._histories}
        self.pending: dict[str, PathStep] = {}
        self.kept: dict[str, Kept] = {}
        self.changed = False
        for path, history in self._histories.items():
            if same(self._found[path], history.first.old):
                continue
            if reason := self._obstacle(history):
                self.kept[path] = Kept(path=path, reason=reason, backup=self._intact_backup(history.first))
            else:
                self.pending[path] = history.first
        self._keep_packages_whole()

    def take_lines_out(self) -> None:
        """From a file that cannot be restored as a whole, remove just the lines that the repair added."""
        for path in {self._repair.beside(path) for path in self._histories}:
            files.remove(path)
        for path, kept in list(self.kept.items()):
            history, found = self._histories[path], self._found[path]
            if not all(history.appended) or found is None or found.kind != "file":
                continue
            content = Path(path).read_bytes()
            original = Path(kept.backup).read_bytes() if kept.backup else b""
            cleaned = without_added_lines(content, original, history.appended)
            if cleaned is None:
                reason = "you changed the line that the repair added; delete that line by hand"
                self.kept[path] = Kept(path=path, reason=reason, backup=kept.backup)
                continue
            del self.kept[path]
            if cleaned != content:
                self._rewrite(path, cleaned)

    def empty_filled_directories(self) -> None:
        for filling in self._repair.records_of(Filling):
            before = set(files.walk(filling.folder))
            theirs = trees.empty(self._repair, filling, self.pending)
            self.kept |= {path: Kept(path=path, reason=reason) for path, reason in theirs.items()}
            self.changed |= before != set(files.walk(filling.folder))
            self.pending = {p: step for p, step in self.pending.items() if not files.is_below(p, filling.folder)}

    def restore_paths(self) -> None:
        for path in self.pending:
            if path.endswith(".py") and self._found[path]:
                self._drop_bytecode(path)
        blocked = {*self.kept, *files.all_parents(self.kept)}
        for path in sorted(self.pending, reverse=True):
            if _clear(path, self._found[path], self.pending[path].old):
                self.changed = True
            elif path not in blocked:
                self.kept[path] = Kept(path=path, reason="holds files that the doctor did not put there")
                blocked.update(files.parents(path))
        for path, step in sorted(self.pending.items()):
            if self.kept.keys().isdisjoint([path, *files.parents(path)]):
                self._restore(step)
        for directory in filter(os.path.isdir, {os.path.dirname(path) for path in self.pending}):
            files.sync(directory)

    def remove_system_packages(self, progress: Progress) -> None:
        for manager, packages in system_packages.still_installed(self._repair):
            if reason := system_packages.remove(manager, packages, progress):
                names = ", ".join(packages)
                self.kept[names] = Kept(path=names, reason=reason)
            else:
                self.changed = True

    def _backup(self, step: PathStep) -> str:
        return os.path.join(self._repair.backups, step.backup)

    def _intact_backup(self, step: PathStep) -> str:
        return self._backup(step) if step.backup and observe(self._backup(step)) == step.old else ""

    def _obstacle(self, history: _History) -> str | None:
        """Why a path cannot be given back its old content."""
        step = history.first
        parent = next(parent for parent in files.parents(step.path) if parent not in self._histories)
        is_ours = files.is_bytecode(step.path) or any(same(self._found[step.path], ours) for ours in history.ours)
        if not files.is_bytecode(parent) and not (os.path.isdir(parent) and os.path.realpath(parent) == parent):
            return "its directory is gone"
        if not is_ours:
            return _CHANGED
        if step.backup and not self._intact_backup(step):
            return "its backup is missing or damaged"
        return None

    def _keep_packages_whole(self) -> None:
        """Where one file of a package change must be kept, all of them are."""
        for intent in self._repair.records_of(Intent):
            paths = {step.path for step in intent.steps} if intent.whole else set()
            for path in paths & self.kept.keys():
                kept = self.kept[path]
                reason = f"{kept.reason}, so its packages stay as they are"
                self.kept[path] = Kept(path=path, reason=reason, backup=kept.backup)
            if not paths.isdisjoint(self.kept):
                self.pending = {path: step for path, step in self.pending.items() if path not in paths}

    def _rewrite(self, path: str, content: bytes) -> None:
        partial = self._repair.beside(path)
        files.copy(path, partial, os.lstat(path))
        Path(partial).write_bytes(content)
        files.sync(partial)
        files.replace(partial, path)
        self.changed = True

    def _drop_bytecode(self, source: str) -> None:
        """Remove what Python has compiled since from a file of the repair's."""
        for bytecode in set(files.bytecode_of(source)) - self._histories.keys():
            files.remove(bytecode)
        cache = os.path.join(os.path.dirname(source), files.BYTECODE_DIRECTORY)
        if cache not in self._histories:
            with suppress(OSError):
                os.rmdir(cache)

    def _restore(self, step: PathStep) -> None:
        if step.old is None or (step.old.kind == "folder" and files.is_directory(step.path)):
            return
        partial = self._repair.beside(step.path)
        os.makedirs(os.path.dirname(step.path), exist_ok=True)  # a __pycache__ may have gone
        if step.old.kind == "folder":
            os.mkdir(partial)
            files.give_to(partial, files.rightful_owner(step.path))
            os.chmod(partial, step.old.mode)
        elif files.is_directory(step.path):
            return  # it holds a file that was kept
        else:
            files.duplicate(self._backup(step), partial)
        files.replace(partial, step.path)


def _look(path: str) -> Entry | None:
    """What lies behind a link in place of a parent directory is not this path."""
    parent = os.path.dirname(path)
    return observe(path) if os.path.realpath(parent) == parent else None


def _clear(path: str, found: Entry | None, old: Entry | None) -> bool:
    """Remove what cannot simply be renamed over. False for a directory that is not empty."""
    if found is None or (old and "folder" not in (old.kind, found.kind)):
        return True
    if files.is_directory(path):
        if files.is_bytecode(path):
            shutil.rmtree(path)
        elif os.listdir(path) == [files.BYTECODE_DIRECTORY]:
            shutil.rmtree(os.path.join(path, files.BYTECODE_DIRECTORY))
        elif os.listdir(path):
            return False
    files.remove(path)
    return True
