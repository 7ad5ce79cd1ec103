"""The installed packages as a search sees them: what they require of each other, and which may move."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import MappingProxyType

from packaging.requirements import Requirement

from doctor.knowledge.builds import OfficialBuild, has_labelled_builds
from doctor.model.snapshot import Snapshot
from doctor.rules.grouping import grouped
from doctor.rules.imports.absent import first_builds
from doctor.rules.packages.replacing import obstacle
from doctor.rules.packages.requirements import all_pins, allows, installed_packages, requested_packages

_LARGE_BYTES = 500 * 10**6


@dataclass(frozen=True, kw_only=True)
class Space:
    versions: dict[str, str]
    pins: tuple[tuple[str, Requirement], ...] = ()  # a package, and one of its requirements under a canonical name
    requested: frozenset[str] = frozenset()  # these move only where their dependencies are not enough
    large: frozenset[str] = frozenset()  # frameworks of gigabytes, and their parts; these move last
    native: dict[str, set[str]] = field(default_factory=dict)  # a package, and the conda libraries that it needs
    hosts: dict[str, str] = field(default_factory=dict)  # each compiled extension, and its framework
    builds: dict[str, OfficialBuild] = field(default_factory=dict)  # how each absent framework would have to come
    obstacle: Callable[[Iterable[str]], str | None] = lambda names: None  # why one of these may not be installed

    @cached_property
    def _by_dependent(self) -> dict[str, list[tuple[str, Requirement]]]:
        return grouped(self.pins, lambda pin: pin[0])

    @cached_property
    def _by_dependency(self) -> dict[str, list[tuple[str, Requirement]]]:
        return grouped(self.pins, lambda pin: pin[1].name)

    def limits_on(self, name: str) -> list[tuple[str, Requirement]]:
        return self._by_dependency.get(name, [])

    def objecting_to(self, name: str, version: str) -> set[str]:
        return {by for by, limit in self.limits_on(name) if not allows(limit.specifier, version)}

    def with_dependencies(self, names: Iterable[str], but_not_below: Collection[str] = ()) -> set[str]:
        found = list(dict.fromkeys(names))
        for name in found:  # it grows as it is read
            below = () if name in but_not_below else self._by_dependent.get(name, ())
            found += {limit.name for _, limit in below}.difference(found)
        return self.versions.keys() & found

    def dependents_first(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: (-len(self.with_dependencies([name])), name))


def space_of(snapshot: Snapshot, planned: Mapping[str, str] = MappingProxyType({})) -> Space:
    """`planned` holds the versions that other steps of a plan install."""
    installed = installed_packages(snapshot)
    large = {stack.package for stack in snapshot.stacks if stack.framework and stack.gpu_build}
    large |= {name for name in installed if has_labelled_builds(name) or name.startswith("nvidia-")}
    large |= {name for name, package in installed.items() if package.native_bytes > _LARGE_BYTES}
    pins = []
    for pin in all_pins(snapshot):
        limit = Requirement(pin.name)
        limit.extras, limit.specifier = set(pin.extras), pin.specifier
        pins.append((pin.by.name, limit))
    hosts = {stack.package: stack.host for stack in snapshot.stacks if stack.host}
    return Space(
        versions={name: package.version for name, package in installed.items()} | dict(planned),
        pins=tuple(pin for pin in pins if pin[0] not in planned),
        requested=requested_packages(snapshot),
        large=frozenset(large.union(hosts, hosts.values())),
        hosts=hosts,
        builds={name: build for name, build in first_builds(snapshot).items() if name not in planned},
        obstacle=partial(obstacle, snapshot=snapshot),
    )
