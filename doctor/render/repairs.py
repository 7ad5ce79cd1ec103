"""The journal, as `doctor undo` shows it."""

import os
import re
from datetime import datetime

from doctor.model.times import spoken_time
from doctor.repair.journal import Filling, Repair, SystemInstalled
from doctor.repair.undo import DiscardReport, RepairList, UndoReport

from .text import paint, printable, size, wrap

_PATHS_SHOWN = 10
_PACKAGE_DIRECTORY = re.compile(r".*?[/\\](site|dist)-packages[/\\][^/\\]+")


def undo_lines(report: UndoReport) -> list[str]:
    if report.undone is None:
        return ["There is nothing to undo."]
    lines, command = [], f"doctor undo {report.undone}"
    if report.set_aside:
        lines.append(f"`{command} --discard` deletes them.")
    if report.kept:
        lines.append("The rest is undone." if report.changed else "Nothing was changed.")
        lines.append(f"Move what was kept out of the way, and run `{command}` again.")
        lines.append(f"To leave it as it is, run `{command} --discard`.")
    else:
        lines.append("It is undone.")
    # A path may hold a space, and must stay whole.
    return [*map(printable, report.leftovers), *(line for text in lines for line in wrap(text, "", "  "))]


def discard_lines(report: DiscardReport) -> list[str]:
    return [f"Freed {size(report.freed_bytes)}."]


def repair_lines(report: RepairList) -> list[str]:
    lines = []
    for repair in report.repairs:
        backups = f"{size(repair.backup_bytes)} of backups" if repair.backup_bytes else ""
        facts = ", ".join(filter(None, [repair.state, _when(repair.started), backups]))
        lines += [paint(line, "bold") for line in wrap(repair.title or repair.problem, f"{repair.id:>3}  ")]
        lines += [" " * 5 + printable(fact) for fact in (facts, repair.target) if fact]
    if held := sum(repair.backup_bytes for repair in report.repairs):
        lines += ["", *wrap(f"The backups hold {size(held)}. `doctor undo [ID] --discard` frees that space.")]
    return lines or ["The journal is empty: the doctor has changed nothing."]


def _when(started: str) -> str:
    """In the local zone, as `doctor changes` has it. An unreadable journal has no time."""
    try:
        return spoken_time(datetime.fromisoformat(started).astimezone(), datetime.now())
    except ValueError:
        return started


def undo_preview(repair: Repair) -> list[str]:
    """What undoing would put back."""
    verbs = {filling.folder: "empty  " for filling in repair.records_of(Filling)}
    for step in reversed(repair.steps):  # the first step on a path decides
        if step.old != step.new:
            verbs[step.path] = "restore" if step.old else "remove "
    lines = [paint(line, "bold") for line in wrap(f"To undo: {repair.header.title} (ID {repair.id})")]
    state = ", unfinished" if repair.unfinished else ""
    lines.append(printable(f"{repair.header.target}, {_when(repair.header.started)}{state}"))
    packages: dict[str, list[str]] = {}
    for path in sorted(verbs):
        packages.setdefault(match[0] if (match := _PACKAGE_DIRECTORY.match(path)) else path, []).append(path)
    for paths in list(packages.values())[:_PATHS_SHOWN]:
        verb = verbs[paths[0]] if len({verbs[path] for path in paths}) == 1 else "restore"
        place = os.path.commonpath(paths).removeprefix(repair.header.target + os.sep)
        lines.append(f"  {verb} {printable(place)}" + (f" ({len(paths):,} paths)" if len(paths) > 1 else ""))
    if len(packages) > _PATHS_SHOWN:
        lines.append(f"  and {len(packages) - _PATHS_SHOWN} more")
    for installed in repair.records_of(SystemInstalled):
        lines += wrap(", ".join(installed.packages), f"  remove  with {installed.manager}: ", "    ")
    return lines
