"""The user's own command as the judge of a repair."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from doctor.model.actions import ChangePackages, Fix
from doctor.model.commands import shell_words
from doctor.model.errors import InputError
from doctor.model.finding import Finding
from doctor.model.log import Progress
from doctor.model.secrets import shown_command
from doctor.model.snapshot import Snapshot
from doctor.packages.code import is_script, outside_imports, repository_of
from doctor.packages.namesakes import CAUTION, namesakes
from doctor.packages.platforms import platform_of
from doctor.packages.resolved import Resolved, find_package
from doctor.packages.specification import Specification
from doctor.system.programs import ToolError, run_tool
from doctor.system.sandbox import Sandbox
from doctor.system.scratch import scratch_space

from .choosing.hints import Hint
from .failures import TrialFailure
from .trials import TrialRun, Trials

COMMAND_FAILED = "command-failed"
_PYTHON = re.compile(r"python[\d.]*t?(\.exe)?", re.IGNORECASE)


class UsersCommand(Struct, frozen=True, kw_only=True):
    argv: tuple[str, ...]
    last_run: TrialRun  # the failure that a cure must get past, or the run that showed none
    patience: float
    sandboxed: bool

    def run_again(self, snapshot: Snapshot, environ: Mapping[str, str], progress: Progress) -> TrialRun:
        """Under the versions that are installed now."""
        with scratch_space() as scratch:
            sandbox = Sandbox(scratch, environ) if self.sandboxed else None
            trials = Trials(snapshot, environ, scratch, sandbox, self.patience, progress)
            return trials.run_past(self.last_run, self.argv)


def python_of(command: Sequence[str]) -> str | None:
    """The interpreter that a command names by its path, or that lies beside the program that it so names."""
    if not command or not (directory := os.path.dirname(command[0])):
        return None
    if _PYTHON.fullmatch(os.path.basename(command[0])):
        return command[0]
    is_environment = any(os.path.exists(os.path.join(directory, "..", name)) for name in ("pyvenv.cfg", "conda-meta"))
    return shutil.which("python", path=directory) if is_environment else None


def day_of_code(directory: str) -> datetime | None:
    """Of the last commit that touched the code or the requirements there, if git knows one."""
    # A stranger's git settings could name programs, for signatures or for fetching.
    git = ["git", "-C", directory, "-c", "protocol.allow=never", "-c", "core.fsmonitor=false", "log", "-1"]
    paths = ["*.py", "*.ipynb", "*requirements*.txt", "env*.y*ml", "setup.cfg", "pyproject.toml"]
    with suppress(ToolError, ValueError):
        seconds = run_tool([*git, "--no-show-signature", "--format=%at", "--", *paths], timeout=30).stdout
        return datetime.fromtimestamp(int(seconds)).astimezone()
    return None


def last_commit() -> list[Hint]:
    day = day_of_code(os.curdir)
    return [Hint(reason=f"the versions of the last commit, on {day:%Y-%m-%d}", day=day)] if day else []


def namesakes_for(command: Sequence[str], snapshot: Snapshot, environ: Mapping[str, str]) -> list[Resolved]:
    """Of the modules that the command's script imports, and that neither its repository nor the environment have."""
    scripts = list(filter(is_script, command))[:1]
    with suppress(InputError):  # too many files to tell which modules are the user's own
        root = repository_of(os.path.dirname("".join(scripts)) or os.curdir)[-1]
        absent = [one for one in outside_imports(root, scripts) if one.top not in snapshot.imports.providers]
        return list(namesakes(absent, day_of_code(root), Specification(), platform_of(snapshot), environ).values())
    return []


def with_caution(cure: Fix, offered: Sequence[Resolved]) -> Fix:
    pins = (pin for action in cure.actions if isinstance(action, ChangePackages) for pin in action.install)
    notes = [f"This takes {pin}, {CAUTION}." for pin in pins if find_package(offered, pin.partition("=")[0])]
    return replace(cure, tier="risky", notes=(*cure.notes, *notes)) if notes else cure


def command_failed(argv: Sequence[str], failure: TrialFailure, snapshot: Snapshot) -> Finding:
    return Finding(
        id=COMMAND_FAILED,
        severity="error",
        summary=f"`{shell_words(shown_command(argv), snapshot.host.system)}` fails: {failure.message}",
        evidence=(f"it fails in {failure.place}",) if failure.place else (),
        remedy="",
        packages=failure.suspects,
    )


def concerns(finding: Finding, failure: TrialFailure, snapshot: Snapshot) -> bool:
    """Whether this may be why the command fails: an error in a package on the way, or a wheel that hides another."""
    hides = finding.id == "package-overlap" and not set(finding.other_packages).isdisjoint(failure.lacking)
    if hides and any(overlap.on_disk == finding.culprit for overlap in snapshot.environment.overlaps):
        return True
    involved = {*failure.importers, *failure.suspects}
    return finding.severity == "error" and not involved.isdisjoint([*finding.packages, *finding.affects])
