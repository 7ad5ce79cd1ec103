"""Survives a mount that never answers. No system call on it can be interrupted, so its thread is left behind."""

import os
import re
import time
from collections.abc import Callable
from threading import Thread
from typing import Any, Generic, TypeVar

from doctor.model.errors import DoctorError

from .machine import Target

PATIENCE = 3.0  # seconds for one access to one path
_MOST_UNRESPONSIVE = 4
Result = TypeVar("Result")


class cached_property(Generic[Result]):
    """Up to Python 3.11, that of functools has one lock for all instances, which a thread left behind would keep."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> Result:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def patiently(target: Target, work: Callable[[], Result]) -> Result:
    """Do work that only reads. Where a path hangs, add it to `target.unresponsive` and start again."""
    while len(target.unresponsive) <= _MOST_UNRESPONSIVE:
        results: list[Result] = []
        errors: list[BaseException] = []
        thread = Thread(target=_record, args=(work, results, errors), daemon=True)
        thread.start()
        while thread.is_alive() and not _give_up_on_hanging_paths(target):
            thread.join(PATIENCE / 10)
        if errors:
            raise errors[0]
        if results:
            return results[0]
    raise DoctorError(f"these paths do not answer, as on a dead mount: {', '.join(target.unresponsive)}")


def _record(work: Callable[[], Result], results: list[Result], errors: list[BaseException]) -> None:
    try:
        results.append(work())
    except BaseException as error:
        errors.append(error)


def _give_up_on_hanging_paths(target: Target) -> bool:
    hanging = {
        thread: path for thread, (path, since) in target.waiting.copy().items() if time.monotonic() - since > PATIENCE
    }
    for thread, path in hanging.items():
        target.waiting.pop(thread, None)
        target.unresponsive = tuple(dict.fromkeys((*target.unresponsive, _mount_point(target, path))))
    return bool(hanging)


def _mount_point(target: Target, path: str) -> str:
    """The mount that holds the path. For a path that reaches it through a link, the path itself."""
    rows = (line.split(" ") for line in target.read_text("/proc/self/mounts").splitlines())
    points = [re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), row[1]) for row in rows if _is_remote(row)]
    return max(
        (point for point in points if f"{os.path.normpath(path)}/".startswith(f"{point}/")), key=len, default=path
    )


def _is_remote(row: list[str]) -> bool:
    return len(row) > 2 and not row[2].startswith(("ext", "xfs", "btrfs", "zfs", "tmpfs", "overlay", "proc", "sysfs"))
