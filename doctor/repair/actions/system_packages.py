"""Installs packages of the distribution, and removes again only those that it added."""

import os
import shutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from doctor.model.actions import InstallSystemPackages, SystemManager
from doctor.model.errors import DoctorError
from doctor.model.log import Gauge, Progress
from doctor.packages.installers import InstallerError
from doctor.repair.journal import Repair, SystemInstalled, SystemInstalling
from doctor.rules.wording import listing
from doctor.system.programs import Ending, ToolError, run_to_its_end, run_tool
from doctor.target import this_machine

_QUERY_TIMEOUT = 120.0


class _Commands(NamedTuple):
    """The removals are those that refuse, and never take along, a package that needs one of ours."""

    query: tuple[str, ...]  # prints a line for each package, which ends in its name
    install: tuple[str, ...]
    try_removal: tuple[str, ...]
    remove: tuple[str, ...]
    refresh: tuple[str, ...] | None = None  # fetches package lists, for a manager that does not do so by itself


_RPM = {
    "query": ("rpm", "--query", "--all", "--queryformat", r"%{NAME}.%{ARCH}\n"),
    "try_removal": ("rpm", "--erase", "--test"),
    "remove": ("rpm", "--erase"),
}
_COMMANDS: dict[SystemManager, _Commands] = {
    "apt": _Commands(
        query=("dpkg-query", "--show", "--showformat", r"${db:Status-Status} ${binary:Package}\n"),
        install=("apt-get", "install", "--yes", "--no-install-recommends", "--no-remove"),
        try_removal=("dpkg", "--no-act", "--remove"),
        remove=("dpkg", "--remove"),
        refresh=("apt-get", "update"),
    ),
    "dnf": _Commands(install=("dnf", "install", "--assumeyes", "--setopt=install_weak_deps=False"), **_RPM),
    "zypper": _Commands(install=("zypper", "--non-interactive", "install", "--no-recommends"), **_RPM),
    "pacman": _Commands(
        query=("pacman", "--query", "--quiet"),
        install=("pacman", "--sync", "--needed", "--noconfirm"),
        try_removal=("pacman", "--remove", "--print"),
        remove=("pacman", "--remove", "--noconfirm"),
    ),
}
_ABSENT_FOR_DPKG = ("not-installed ", "config-files ")


def check(action: InstallSystemPackages) -> None:
    commands = _COMMANDS[action.manager]
    if odd := [name for name in action.packages if not name[:1].isalnum()]:
        raise DoctorError(f"{odd[0]!r} is not the name of a package.")
    if not shutil.which(commands.install[0]):
        raise DoctorError(f"{commands.install[0]} was not found on PATH, so no system package can be installed.")
    if not this_machine().is_root_user() and not shutil.which("sudo"):
        raise DoctorError(f"this takes root, and there is no sudo. Ask for {listing(action.packages, 9)} instead.")


def install(repair: Repair, action: InstallSystemPackages, progress: Progress) -> None:
    manager, commands = action.manager, _COMMANDS[action.manager]
    doing, command = f"Installing {listing(action.packages)} with {manager}", [*commands.install, *action.packages]
    _ask_for_password(progress)
    before = _installed(manager)
    absent = tuple(name for name in action.packages if not _among(before, name))
    repair.append(SystemInstalling(manager=manager, packages=absent))
    try:
        result = _run_as_root(doing, command, progress)
        if result.status and commands.refresh:  # a container usually has no package lists
            _run_as_root("Fetching the package lists", commands.refresh, progress)
            result = _run_as_root(doing, command, progress)
    finally:
        repair.append(SystemInstalled(manager=manager, packages=tuple(sorted(_installed(manager) - before))))
    if result.status:
        raise InstallerError(doing, result.stdout)


def still_installed(repair: Repair) -> Iterator[tuple[SystemManager, list[str]]]:
    """What the repair added and is still there. After a kill, only the packages that it asked for are known."""
    added: dict[SystemManager, list[str]] = {}
    for record in repair.records:
        if isinstance(record, SystemInstalling | SystemInstalled):
            added.setdefault(record.manager, []).extend(record.packages)
    for manager, names in added.items():
        installed = _installed(manager)
        if present := sorted({package for name in names for package in _among(installed, name)}):
            yield manager, present


def remove(manager: SystemManager, packages: Sequence[str], progress: Progress) -> str | None:
    """Remove all of them or none. Returns why they stay, if they do."""
    commands, doing = _COMMANDS[manager], f"Removing {listing(packages)}"
    try:
        _ask_for_password(progress)
    except DoctorError as error:
        return str(error).rstrip(".")
    result = _run_as_root("Checking that nothing else needs them", [*commands.try_removal, *packages], progress)
    if not result.status:
        result = _run_as_root(doing, [*commands.remove, *packages], progress)
    if not result.status:
        return None
    lines = [line.strip(" .") for line in result.stdout.splitlines() if line.strip()]
    needs = [line for line in lines if any(words in line for words in ("depends on", "needed by", "required by"))]
    return f"{commands.remove[0]} refuses the removal ({'; '.join(needs[:2] or lines[-1:])})"


def _among(installed: set[str], name: str) -> list[str]:
    """dpkg and rpm may put the architecture after a package's name."""
    return [package for package in installed if name in (package, package.partition(":")[0], _without_arch(package))]


def _without_arch(package: str) -> str:
    return package.removesuffix(".noarch").removesuffix(f".{this_machine().processor}")


def _installed(manager: SystemManager) -> set[str]:
    try:
        result = run_tool(_COMMANDS[manager].query, timeout=_QUERY_TIMEOUT)
    except ToolError as error:
        raise DoctorError(f"{error}.") from error
    if result.returncode:
        raise InstallerError("Listing the system's packages", result.stderr)
    lines = (line for line in result.stdout.splitlines() if line.strip() and not line.startswith(_ABSENT_FOR_DPKG))
    return {line.split()[-1] for line in lines}


def _ask_for_password(progress: Progress) -> None:
    """sudo asks on the terminal, if it has to, and then remembers the answer for a while."""
    if this_machine().is_root_user():
        return
    progress("This takes root, so sudo may ask for your password.")  # a notice, so that no bar hides the prompt
    if not shutil.which("sudo") or run_to_its_end(["sudo", "true"], os.environ, lambda seconds: None).status:
        raise DoctorError("sudo did not give root's rights. Run the command in a terminal, as a user who may use sudo.")


def _run_as_root(doing: str, command: Sequence[str], progress: Progress) -> Ending:
    progress(doing)
    argv = ["env", "DEBIAN_FRONTEND=noninteractive", "LC_ALL=C", *command]
    if not this_machine().is_root_user():
        argv.insert(0, "sudo")
    environ = {**os.environ, "PATH": os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])}  # dpkg needs them
    return run_to_its_end(argv, environ, lambda seconds: progress(Gauge(f"{doing}: {seconds:.0f} s")))
