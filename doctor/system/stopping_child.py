"""Stops a program with all that it started, on POSIX. It also runs as a script, after the doctor was killed.

Arguments: GRACE MARK LEADER. It imports only the standard library.
"""

import os
import signal
import sys
import time
from contextlib import suppress

MARK_VARIABLE = "WORKSTATION_DOCTOR_RUN"


def processes_of(leader: int, mark: str) -> list[int]:
    """The living processes of its session, and those that left it and carry the mark, as torchrun's workers do."""
    from pathlib import Path

    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _parent, _group, session = (process / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            if state != b"Z" and (int(session) == leader or mark.encode() in (process / "environ").read_bytes()):
                found.append(int(process.name))
    return found


def all_end_within(seconds: float, leader: int, mark: str) -> bool:
    deadline = time.monotonic() + seconds
    while processes_of(leader, mark):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def stop(leader: int, mark: str, grace: float) -> None:
    """SIGINT, SIGTERM and SIGKILL, `grace` seconds apart. A second Ctrl-C goes straight to the last."""
    if sys.platform != "win32":
        try:
            for number in (signal.SIGINT, signal.SIGTERM) if grace else ():
                _send(number, processes_of(leader, mark))
                if all_end_within(grace, leader, mark):
                    break
        finally:
            _send(signal.SIGKILL, [-leader, *(processes_of(leader, mark) if grace else ())])


def _send(number: int, processes: list[int]) -> None:
    for process in processes:
        with suppress(OSError):
            os.kill(process, number)


if __name__ == "__main__":
    stop(int(sys.argv[3]), sys.argv[2], float(sys.argv[1]))
