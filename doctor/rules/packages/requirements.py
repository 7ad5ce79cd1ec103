"""What the installed packages require of each other."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from doctor.knowledge.frameworks import Framework, frameworks, matches
from doctor.knowledge.nvidia.cuda_wheels import cuda_major
from doctor.knowledge.nvidia.libraries import family
from doctor.model.actions import Installer
from doctor.model.environment import Package
from doctor.model.loading import Stack
from doctor.model.snapshot import Snapshot
from doctor.model.versions import numbers
from doctor.rules.grouping import grouped
from doctor.rules.once import once_per_snapshot


class Pin(NamedTuple):
    """One requirement of an installed package."""

    by: Package
    name: str
    specifier: SpecifierSet
    found: Package | None
    declared: bool = True  # False where the metadata leaves out a limit that the code has
    source: str = ""  # the file that shows such a limit
    extras: tuple[str, ...] = ()
    url: str | None = None  # where the dependency must come from, if from no index

    @property
    def met(self) -> bool:
        return self.found is not None and allows(self.specifier, self.found.version)

    @property
    def text(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}{self.specifier}"


def allows(specifier: SpecifierSet, version: str) -> bool:
    """A version that cannot be read is unknown, not at fault."""
    try:
        return not specifier or specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return True


@once_per_snapshot
def installed_packages(snapshot: Snapshot) -> dict[str, Package]:
    """The copy of each package that Python would import, by name."""
    visible = [package for package in snapshot.environment.packages if not package.shadowed]
    return {package.name: package for package in reversed(visible)}


def described_frameworks(snapshot: Snapshot) -> list[Framework]:
    return [frameworks()[stack.framework] for stack in snapshot.stacks if stack.framework in frameworks()]


@once_per_snapshot
def framework_pins(snapshot: Snapshot) -> list[Pin]:
    """What the frameworks and other stacks require, directly or not."""
    installed = installed_packages(snapshot)
    described = described_frameworks(snapshot)
    related = [pattern for framework in described for pattern in (*framework.parts, *framework.companions)]
    roots = [stack.package for stack in snapshot.stacks]
    roots += [name for name in sorted(installed) if matches(name, related)]
    return [*_undeclared(snapshot, installed), *pins_below(roots, snapshot)]


@once_per_snapshot
def all_pins(snapshot: Snapshot) -> list[Pin]:
    """What every installed package requires, with the extras that other packages ask of it."""
    installed = installed_packages(snapshot)
    return [*_undeclared(snapshot, installed), *pins_below(sorted(installed), snapshot)]


def pins_below(roots: Iterable[str], snapshot: Snapshot) -> list[Pin]:
    """What these packages declare that they require, directly or not."""
    installed = installed_packages(snapshot)
    queue = list(dict.fromkeys((name, "") for name in roots if name in installed))
    seen, markers = set(queue), frozenset(snapshot.environment.python.markers.items())
    found = {}
    for name, extra in queue:  # it grows as it is read
        for requirement in _requirements(installed[name].requires, markers, extra):
            wanted, extras = canonicalize_name(requirement.name), tuple(sorted(requirement.extras))
            pin = Pin(
                by=installed[name],
                name=wanted,
                specifier=requirement.specifier,
                found=installed.get(wanted),
                extras=extras,
                url=requirement.url,
            )
            found[name, pin.text] = pin
            following = {(wanted, chosen) for chosen in ("", *extras) if pin.found} - seen
            queue += sorted(following)
            seen |= following
    return list(found.values())


def _undeclared(snapshot: Snapshot, installed: dict[str, Package]) -> Iterator[Pin]:
    variables = snapshot.shell.variables
    for stack in snapshot.stacks:
        for limit in stack.undeclared:
            lifted = any(variables.get(name, "").lower() == value for name, value in limit.unless.items())
            wanted = _parse(limit.requires)
            if wanted and not lifted and stack.package in installed and (found := installed.get(wanted.name)):
                yield Pin(installed[stack.package], wanted.name, wanted.specifier, found, False, limit.source)


def wheels_for(sonames: Iterable[str], stack: Stack, snapshot: Snapshot) -> list[str]:
    """The absent wheels that the stack's extras name, such as tensorflow[and-cuda]'s, if one holds any of `sonames`."""
    if not (families := list(filter(None, map(family, sonames)))):
        return []
    environment, framework = snapshot.environment, frameworks().get(stack.framework)
    names = [stack.package, *(framework.parts if framework else ())]
    members = [package for package in environment.packages if matches(package.name, names) and not package.shadowed]
    wheels = {
        name: f"{name}{requirement.specifier}"
        for member in members
        for requirement in filter(None, map(_parse, member.requires))
        if (name := canonicalize_name(requirement.name)).startswith("nvidia-")
        and numbers(stack.cuda)[:1] == (cuda_major(name),)
        and not environment.package(name)
    }
    return list(wheels.values()) if any(known.is_held_by(wheel) for known in families for wheel in wheels) else []


def requested_packages(snapshot: Snapshot) -> frozenset[str]:
    """The packages whose versions the user chose. A framework that only came with another package is not one."""
    installed = installed_packages(snapshot)
    judged = [name for name in snapshot.imports.roots if name in installed]
    frameworks_here = {stack.package for stack in snapshot.stacks if stack.framework} if judged else installed.keys()
    came_along = {
        name
        for name in frameworks_here & installed.keys()
        if limits_on(name, snapshot) and not (installed[name].requested and installed[name].installer == "pip")
    }
    declared = installed.keys() & (snapshot.project.declared if snapshot.project else ())
    return frozenset(judged or installed) - came_along | declared


def limits_on(name: str, snapshot: Snapshot) -> list[Pin]:
    """What any installed package requires of this one."""
    return _pins_by_dependency(snapshot).get(name, [])


@once_per_snapshot
def _pins_by_dependency(snapshot: Snapshot) -> dict[str, list[Pin]]:
    return grouped(all_pins(snapshot), lambda pin: pin.name)


@once_per_snapshot
def _needed_by_frameworks(snapshot: Snapshot) -> set[str]:
    return {pin.by.name for pin in framework_pins(snapshot)}


def same_version(name: str, snapshot: Snapshot) -> str:
    """The requirement for a fresh copy: the installed version, unless the frameworks rule it out."""
    package = installed_packages(snapshot).get(name)
    accepted = all(pin.met for pin in limits_on(name, snapshot) if pin.by.name in _needed_by_frameworks(snapshot))
    return f"{name}=={package.version}" if package and accepted else wanted_version(name, snapshot)


def wanted_version(name: str, snapshot: Snapshot) -> str:
    """The installed version if every package accepts it, or else the constraint that meets them all.

    Where a framework's pin is broken, the broken pins of other packages do not count.
    """
    limits = limits_on(name, snapshot)
    package = installed_packages(snapshot).get(name)
    if package and all(pin.met for pin in limits):
        return f"{name}=={package.version}"
    urgent = [pin for pin in limits if not pin.met and pin.by.name in _needed_by_frameworks(snapshot)]
    if urgent:
        limits = [*urgent, *(pin for pin in limits if pin.met)]
    return name + tightest(pin.specifier for pin in limits)


def tightest(specifiers: Iterable[SpecifierSet]) -> str:
    """One constraint that means all of these, without the parts that others imply."""
    limits = {limit for specifier in specifiers for limit in specifier}
    return ",".join(sorted(str(limit) for limit in limits if not any(_implies(other, limit) for other in limits)))


def is_satisfiable(constraint: SpecifierSet) -> bool:
    """Whether any version could meet it. If one does, so does one at or just above a version that it names."""
    named = [limit.version.removesuffix(".*") for limit in constraint]
    just_above = [".".join(map(str, (*numbers(version), 0, 0, 0, 1))) for version in named]
    return any(allows(constraint, version) for version in ("0", *named, *just_above))


def _implies(tighter: Specifier, looser: Specifier) -> bool:
    """A limit of ">=3.6.1" makes ">=3.6" needless."""
    if tighter.operator != looser.operator or tighter.operator not in (">", ">=", "<", "<="):
        return False
    ours, theirs = Version(tighter.version), Version(looser.version)
    return ours > theirs if ">" in tighter.operator else ours < theirs


def installer_of(name: str, snapshot: Snapshot) -> Installer:
    """The installer that owns this package, or that would."""
    environment = snapshot.environment
    package = installed_packages(snapshot).get(name)
    if package is None and any(other.name == name for other in environment.conda_packages):
        return "conda"
    if package and package.installer == "conda":
        return "conda"
    return "uv" if environment.python.kind == "uv" or (package and package.installer == "uv") else "pip"


@lru_cache(maxsize=4096)
def _requirements(lines: tuple[str, ...], markers: frozenset[tuple[str, str]], extra: str) -> list[Requirement]:
    """Those that apply. Parsing is slow, and most lines belong to extras that nobody asked for."""
    variables, letters, applying = dict(markers, extra=extra), _letters(extra), []
    for line in lines:
        if ("extra ==" in line or "extra==" in line) != bool(extra) or letters not in _letters(line):
            continue
        requirement = _parse(line)
        with suppress(ValueError, KeyError):  # a marker that cannot be evaluated
            if requirement and (not requirement.marker or requirement.marker.evaluate(variables)):
                applying.append(requirement)
    return applying


def _letters(text: str) -> str:
    return text.lower().replace("-", "").replace("_", "").replace(".", "")


@cache
def _parse(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None
