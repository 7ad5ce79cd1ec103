"""The changes that take an environment to the versions of another day."""

from collections.abc import Collection, Mapping
from datetime import datetime

from doctor.model.versions import public
from doctor.packages.solving.solver import NoSolution
from doctor.rules.packages.requirements import tightest

from .resolver import Changes, Constraints, Resolver, is_older


class Past:
    def __init__(self, resolver: Resolver, cured: Mapping[str, str], suspects: Collection[str], now: datetime) -> None:
        """`cured` holds the versions that cured earlier faults."""
        self._resolver, self._space, self._catalog = resolver, resolver.space, resolver.catalog
        self._cured, self._suspects, self._now = cured, suspects, now
        self.release_days: dict[str, datetime | None] = {}  # of the installed packages that move with the day

    def include(self, names: set[str]) -> None:
        self.release_days |= self._on_the_index(names.difference(self.release_days))

    def _on_the_index(self, names: set[str]) -> dict[str, datetime | None]:
        """A release that the index lacks may be private, and its namesake there a stranger's. Its pins hold."""
        movable = [name for name in names if not self._space.obstacle([name])]
        return self._catalog.release_days({name: self._space.versions[name] for name in movable})

    def changes_on(self, day: datetime, series_back: int, wanted: Constraints, kept: Collection[str]) -> Changes:
        """The day's versions are only preferred, so neither a package that stays nor a missing wheel voids the day.

        `series_back` is more than 0 for a step back. It stands for the day where an index has no dates.
        """
        space, moving = self._space, set(self.release_days).difference(kept)
        while True:
            then = self._versions_on(day, series_back, moving.union(wanted))
            objecting = {by for name, version in then.items() for by in space.objecting_to(name, version)}
            following = set(self._on_the_index(objecting.difference(kept, moving)))
            if not following:
                break
            moving |= following
        then |= self._lowest(dict.fromkeys(self._deleted_since(day, moving.difference(then)), ""))
        then |= self._oldest_allowed(then, moving.union(wanted))
        # What did not exist yet came with a later release of another package, and nothing of that day imports it.
        resolver = self._resolver.ignoring(moving - then.keys() - space.with_dependencies(kept))
        moving &= then.keys()
        while True:
            try:
                changes = resolver.resolve(dict.fromkeys(moving, "") | dict(wanted), kept, then)
            except NoSolution as conflict:
                if moving.isdisjoint(conflict.words):
                    raise
                moving, kept = moving - conflict.words, {*kept, *conflict.words}
                continue
            added = {package.name for package in changes} - space.versions.keys() - then.keys()
            if not (dated := self._versions_on(day, 0, added)):
                return changes
            then |= dated

    def _versions_on(self, day: datetime, series_back: int, names: set[str]) -> dict[str, str]:
        if not series_back:  # what cured an earlier fault stays, unless it is at fault now
            cured = {name: self._cured[name] for name in names.intersection(self._cured).difference(self._suspects)}
            return self._catalog.newest_on(day if day < self._now else None, names) | cured
        present = {**self._space.versions, **self._cured}
        undated = {name for name, released in self.release_days.items() if name in names and not released}
        then = self._catalog.newest_on(day, names - undated)
        then |= {name: self._catalog.series_before(name, public(present[name]), series_back) for name in undated}
        # What the program itself uses must be there, also on a day before its first release.
        used = names.intersection(self.release_days, self._space.requested.union(self._suspects))
        then |= self._lowest(dict.fromkeys(used.difference(then), ""))
        # A step back moves nothing forward.
        return then | {name: present[name] for name in then if is_older(present.get(name), then[name])}

    def _deleted_since(self, day: datetime, absent: set[str]) -> list[str]:
        """The index has no release of these for that day, yet an older package needs them. So it is with jaxlib."""
        older = {name for name, released in self.release_days.items() if released and released <= day}
        return [name for name in absent if any(by in older for by, _ in self._space.limits_on(name))]

    def _oldest_allowed(self, then: Mapping[str, str], moving: set[str]) -> dict[str, str]:
        """For the packages whose version of the day is too old for a package that stays."""
        limits = {
            name: tightest(limit.specifier for by, limit in self._space.limits_on(name) if by not in moving)
            for name, version in then.items()
            if self._space.objecting_to(name, version) - moving
        }
        return self._lowest({name: f"{limit},>{public(then[name])}" for name, limit in limits.items()})

    def _lowest(self, constraints: Constraints) -> dict[str, str]:
        return {name: package.version for name, package in self._catalog.each(constraints, "lowest").items()}
