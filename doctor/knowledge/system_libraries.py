"""The distribution's package that holds a library or a tool, and the command that installs it."""

import shlex
from collections.abc import Iterable, Sequence
from functools import cache

from msgspec import Struct

from doctor.model.actions import SystemManager
from doctor.model.host import Host
from doctor.model.remedy import ShellCommand, sh
from doctor.model.versions import numbers

from .frameworks import matches
from .tables import load_table

_MANAGERS: dict[str, SystemManager] = {
    "debian": "apt",
    "ubuntu": "apt",
    "rhel": "dnf",
    "fedora": "dnf",
    "suse": "zypper",
    "arch": "pacman",
}
_INSTALL = {
    "apt": ("apt-get", "install"),
    "dnf": ("dnf", "install"),
    "zypper": ("zypper", "install"),
    "pacman": ("pacman", "-S", "--needed"),
}
_SEARCH = {"apt": ("apt-file", "search"), "dnf": ("dnf", "provides"), "pacman": ("pacman", "-F")}
_FIRST_WITH_T64 = {"debian": (13,), "ubuntu": (24, 4)}


class SystemPackage(Struct, frozen=True, forbid_unknown_fields=True):
    """The table explains the fields."""

    names: tuple[str, ...]
    label: str | None = None
    apt: str | None = None
    t64: bool = False
    dnf: str | None = None
    zypper: str | None = None
    pacman: str | None = None
    conda: str | None = None
    releases: dict[str, int] = {}
    shipped: dict[str, int] = {}

    def release_in(self, host: Host) -> int | None:
        return self.shipped.get(f"{host.distribution_id} {host.distribution_version}")


@cache
def _table() -> dict[str, tuple[SystemPackage, ...]]:
    return load_table("system_libraries", dict[str, tuple[SystemPackage, ...]])


def program_names() -> list[str]:
    return [name for row in _table()["programs"] for name in row.names]


@cache
def provider_of(name: str) -> SystemPackage | None:
    """`name` is a soname, a program, or one of the tools "cc", "c++", "ninja" and "Python.h"."""
    return next((row for rows in _table().values() for row in rows if matches(name, row.names)), None)


def system_manager(host: Host) -> SystemManager | None:
    return _MANAGERS.get(host.family)


def system_packages(names: Iterable[str], host: Host) -> tuple[str, ...]:
    """What to ask this distribution's package manager for. A name with no known package is left out."""
    return tuple(dict.fromkeys(package for name in names for package in _packages_for(name, host)))


def system_install_command(packages: Sequence[str], host: Host) -> ShellCommand | None:
    """The step of a remedy that installs them. A container usually has no sudo, and no package lists."""
    manager = system_manager(host)
    if not (manager and packages):
        return None
    line = shlex.join([*_INSTALL[manager], *packages])
    if not (host.container or host.image):
        return sh(f"sudo {line}")
    return sh(f"apt-get update && {line}" if manager == "apt" else line)


def search_command(soname: str, host: Host) -> ShellCommand | None:
    """The command that names the package which holds a library."""
    argv = _SEARCH.get(_MANAGERS.get(host.family, ""))
    return sh(shlex.join([*argv, soname])) if argv else None


def _packages_for(name: str, host: Host) -> list[str]:
    manager, row = _MANAGERS.get(host.family), provider_of(name)
    if manager is None or row is None:
        return []
    shipped = row.release_in(host)
    if name in row.releases and shipped not in (None, row.releases[name]):
        return []  # the distribution's package holds another release
    listed = {"apt": row.apt, "dnf": row.dnf, "zypper": row.zypper, "pacman": row.pacman}[manager]
    if listed is None and manager == "dnf" and name in program_names():
        return [f"/usr/bin/{name}"]
    if listed is None:
        installs_by_soname = manager in ("dnf", "zypper") and name in row.names and ".so" in name
        return [f"{name}()(64bit)"] if installs_by_soname else []
    return [f"{listed}t64"] if row.t64 and _has_t64_names(host) else listed.split()


def _has_t64_names(host: Host) -> bool:
    first = _FIRST_WITH_T64.get(host.distribution_id)
    return first is not None and numbers(host.distribution_version) >= first
