"""The system and Python that packages are chosen for."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace
from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from doctor.model.commands import shell_words
from doctor.model.errors import InputError
from doctor.model.host import System
from doctor.model.snapshot import Snapshot
from doctor.model.systems import SYSTEMS, OperatingSystem
from doctor.model.versions import numbers, release
from doctor.rules.packages.requirements import allows

USUAL_PYTHON = "3.12"  # old enough for most packages to have wheels
PYTHONS = tuple(f"3.{minor}" for minor in range(6, 16))
# uv takes only these, so a machine's own glibc is rounded down to one of them.
_UV_GLIBCS = ("2.17", "2.28", *(f"2.{minor}" for minor in range(31, 41)))
_GLIBC_OF_OLD_TAG = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}


class _System(Struct, frozen=True, kw_only=True):
    conda: str
    uv: str
    wheel_tag: str  # a pattern


def _linux(machine: str, conda: str) -> _System:
    return _System(conda=conda, uv=f"{machine}-manylinux_{{glibc}}", wheel_tag=rf"(many)?linux[\d_]*_{machine}")


_SYSTEMS = {
    ("linux", "x86_64"): _linux("x86_64", "linux-64"),
    ("linux", "aarch64"): _linux("aarch64", "linux-aarch64"),
    ("windows", "x86_64"): _System(conda="win-64", uv="x86_64-pc-windows-msvc", wheel_tag="win_amd64"),
}


class Platform(Struct, frozen=True, kw_only=True):
    system: System = "linux"
    machine: str = "x86_64"
    glibc: str | None = None  # None on Windows, and where it is unknown
    is_musl: bool = False  # as on Alpine
    python: str = USUAL_PYTHON  # "3.11" or "3.11.7"

    @property
    def os(self) -> OperatingSystem:
        return SYSTEMS[self.system]

    @property
    def architecture(self) -> str:
        return "x86_64" if self.machine.upper() == "AMD64" else self.machine

    def require_known(self) -> None:
        if (self.system, self.architecture) not in _SYSTEMS:
            known = ", ".join(f"{system} on {machine}" for system, machine in _SYSTEMS)
            raise InputError(f"packages can be chosen for {known}, and this is {self.system} on {self.machine}.")

    @property
    def _facts(self) -> _System:
        self.require_known()
        return _SYSTEMS[self.system, self.architecture]

    @property
    def label(self) -> str:
        glibc = f" with glibc {self.glibc}" if self.glibc else " with musl" if self.is_musl else ""
        return f"Python {release(self.python)} on {self.os.title} {self.machine}{glibc}"

    @property
    def conda_name(self) -> str:
        return self._facts.conda

    @property
    def uv_name(self) -> str:
        if self.is_musl:
            return f"{self.architecture}-unknown-linux-musl"
        known = [glibc for glibc in _UV_GLIBCS if self.has_glibc(glibc)] or _UV_GLIBCS[:1]
        return self._facts.uv.format(glibc=known[-1].replace(".", "_"))

    def program_directories(self, prefix: str) -> list[str]:
        return [os.path.normpath(os.path.join(prefix, name)) for name in self.os.program_directories]

    def python_in(self, prefix: str) -> str | None:
        """The interpreter of the venv or conda environment at `prefix` on this machine."""
        paths = (os.path.join(prefix, name) for name in self.os.interpreters)
        return next(filter(os.path.isfile, paths), None)

    def venv_activation(self, prefix: str) -> str:
        return shell_words([".", os.path.join(prefix, self.os.activation_script)], self.system)

    def has_glibc(self, version: str | None) -> bool:
        return not (version and self.glibc) or numbers(version) <= numbers(self.glibc)

    def meets(self, marker: str | None, groups: tuple[str, ...] = ()) -> bool:
        """Whether an environment marker holds here, with no extra. One that cannot be evaluated does not."""
        full = ".".join(map(str, (*numbers(self.python), 0)[:3]))
        python = {"python_version": release(full), "python_full_version": full, "implementation_version": full}
        python |= {"implementation_name": "cpython", "platform_python_implementation": "CPython"}
        chosen: dict[str, str | frozenset[str]] = {
            "extra": "",
            "extras": frozenset(),
            "dependency_groups": frozenset(groups),
        }
        try:
            return not marker or Marker(marker).evaluate({**self.os.markers_on(self.architecture), **python, **chosen})
        except (InvalidMarker, UndefinedComparison, UndefinedEnvironmentName, KeyError, ValueError):
            return False

    def is_for_system(self, wheel: str) -> bool:
        return any(self._has_system(tag) for tag in wheel_tags(wheel))

    def is_allowed_by(self, requires_python: str | None) -> bool:
        return python_for(requires_python, self.python) == self.python

    def is_for_python(self, wheel: str) -> bool:
        return any(self._has_python(tag) for tag in wheel_tags(wheel))

    def accepts(self, wheel: str) -> bool:
        return self.is_for_system(wheel) and self.is_for_python(wheel) and self.has_glibc(glibc_of_wheel(wheel))

    def neighbours(self) -> Iterator["Platform"]:
        """Platforms to try where this one has no solution: the newest glibc, then the nearest Pythons."""
        if not self.has_glibc(_UV_GLIBCS[-1]):
            yield replace(self, glibc=_UV_GLIBCS[-1])
        yield from (replace(self, python=python) for python in nearest_pythons(self.python)[1:])

    def _has_system(self, tag: Tag) -> bool:
        pattern = self._facts.wheel_tag.replace("many", "musl" if self.is_musl else "many")
        return tag.platform == "any" or bool(re.fullmatch(pattern, tag.platform))

    def _has_python(self, tag: Tag) -> bool:
        found = re.fullmatch(r"(cp|py)3(\d*)", tag.interpreter)
        if not found or tag.abi.endswith("t"):
            return False
        minor = numbers(self.python)[1]
        serves_later_ones = found[1] == "py" or tag.abi == "abi3"
        return int(found[2] or 0) <= minor if serves_later_ones else found[2] == str(minor)


def platform_of(snapshot: Snapshot) -> Platform:
    host, python = snapshot.host, snapshot.environment.python
    return Platform(system=host.system, machine=host.machine, glibc=host.glibc or None, python=python.version)


def nearest_pythons(python: str) -> list[str]:
    """This release of Python first, then the others by their distance from it, the older of two first."""
    minor = numbers(python)[1]
    return sorted({release(python), *PYTHONS}, key=lambda other: (abs(numbers(other)[1] - minor), numbers(other)))


def python_for(requires_python: str | None, python: str) -> str | None:
    """`python` if the constraint allows it, and else the nearest release that it allows."""
    constraint = SpecifierSet(requires_python or "")
    if len(numbers(python)) > 2 and allows(constraint, python):
        return python
    known = len(numbers(python)) > 2 and release(python)
    patches = (f"{other}.{patch}" for other in nearest_pythons(python) if other != known for patch in range(30, -1, -1))
    return next((release(version) for version in patches if allows(constraint, version)), None)


def wheel_tags(filename: str) -> frozenset[Tag]:
    """Empty for a file that is no wheel."""
    try:
        return parse_wheel_filename(filename)[3]
    except (InvalidWheelFilename, ValueError):
        return frozenset()


def glibc_of_wheel(filename: str) -> str | None:
    """The oldest glibc that its manylinux tags allow."""
    platforms = [tag.platform for tag in wheel_tags(filename)]
    versions = [f"2.{minor}" for platform in platforms for minor in re.findall(r"manylinux_2_(\d+)", platform)]
    versions += filter(None, (_GLIBC_OF_OLD_TAG.get(platform.partition("_")[0]) for platform in platforms))
    return min(versions, key=numbers, default=None)
