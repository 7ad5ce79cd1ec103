"""Finding and running pip, uv and conda: with progress, a clear failure, and no process that outlives the doctor."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from doctor.model.errors import DoctorError
from doctor.model.log import Gauge, Progress
from doctor.model.secrets import without_credentials
from doctor.packages.index.failures import UNREACHABLE, network_failure
from doctor.system.programs import ToolError, run_program
from doctor.system.scratch import bytes_in

_REPORT_EVERY = 2.0
_STALL_LIMIT = 900.0
_LINES_SHOWN = 12


class InstallerError(DoctorError):
    def __init__(self, doing: str, output: str, detail: str = "") -> None:
        self.output = output
        lines = [line.rstrip() for line in (detail or output).splitlines() if line.strip()]
        if offline := network_failure(output):
            cause, lines = UNREACHABLE, offline.splitlines()
        else:
            cause = "the disk is full" if "No space left on device" in output else "the installer failed"
        shown = "".join(f"\n  {line[:400]}" for line in (lines if detail else lines[-_LINES_SHOWN:]))
        super().__init__(without_credentials(f"{doing[0].lower()}{doing[1:]}: {cause}.{shown}"))


@dataclass(frozen=True)
class Workshop:
    """A scratch directory for one action, and the way to tell the user about it."""

    folder: str
    progress: Progress
    also_watched: str | None = None  # another directory whose growth is progress
    expected_bytes: int = 0  # about what those will gain

    def path(self, *parts: str) -> str:
        return os.path.join(self.folder, *parts)

    def run(self, doing: str, argv: Sequence[str], environ: Mapping[str, str], *, cwd: str | None = None) -> str:
        """Run an installer with these variables added, and return its standard output."""
        self.progress(doing)
        os.makedirs(self.path("tmp"), exist_ok=True)
        # /tmp is often too small for a CUDA wheel, and nobody would clean it after a kill.
        variables = {**os.environ, "NO_COLOR": "1", **environ, "TMPDIR": self.path("tmp")}
        try:
            ending = run_program(
                argv,
                limit=None,
                environ=variables,
                cwd=cwd or self.folder,
                should_stop=self._stall_watch(doing, variables),
            )
        except ToolError as error:
            raise InstallerError(doing, str(error)) from None
        if ending.status is None:
            raise DoctorError(f"the installer made no progress for {_STALL_LIMIT / 60:g} minutes ({doing}).")
        if ending.status:
            raise InstallerError(doing, f"{ending.stdout}\n{ending.stderr}".strip() or f"exit status {ending.status}")
        return ending.stdout

    def _stall_watch(self, doing: str, variables: Mapping[str, str]) -> Callable[[float], bool]:
        own, cached = [self.folder, *filter(None, [self.also_watched])], _unpacked_by_uv(variables)
        at_start = bytes_in(*own)
        last_report = last_growth = written = counting = 0.0

        def has_stalled(seconds: float) -> bool:
            nonlocal last_report, last_growth, written, counting
            if seconds - last_report >= _REPORT_EVERY + 5 * counting:  # on a slow disk, counting hinders the installer
                started = time.monotonic()
                before, written = written, bytes_in(*own, *_unpacked_by_uv(variables) - cached) - at_start
                counting = time.monotonic() - started
                last_report, last_growth = seconds, last_growth if written == before else seconds
                if written >= 1e6:
                    self.progress(Gauge(f"{doing}: {written / 1e6:,.0f} MB on disk", written, self.expected_bytes))
                else:  # it solves, waits for a server, or only makes links
                    self.progress(Gauge(f"{doing}: {seconds:.0f} s"))
            return last_report - last_growth > _STALL_LIMIT

        return has_stalled


def _unpacked_by_uv(variables: Mapping[str, str]) -> set[str]:
    """uv downloads a wheel into a folder of its cache, which is too large to measure whole."""
    cache = Path(variables.get("UV_CACHE_DIR") or platformdirs.user_cache_dir("uv", appauthor=False))
    return {str(path) for pattern in (".tmp*", "archive-*/*") for path in cache.glob(pattern)}


def find_program(name: str, *directories: str) -> str | None:
    """On PATH, in `directories`, where per-user installers put it, or beside the doctor."""
    places = [os.environ.get("PATH", os.defpath), *directories, os.path.expanduser("~/.local/bin")]
    found = shutil.which(name, path=os.pathsep.join([*places, os.path.dirname(sys.executable)]))
    return found and os.path.abspath(found)
