"""The first half of a search: find any versions that work, by taking all packages back to one day."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from math import ceil

from msgspec import Struct

from doctor.packages.solving.solver import NoSolution
from doctor.search.failures import TrialFailure

from .hints import Hint
from .past import Past
from .replay import Replay, Trial
from .resolver import Constraints, Resolver

_YEAR = timedelta(days=365)
_STRIDES = (2, 4, 8)  # years back
_TO_THE_FIRST_WHEELS = 16  # years; tried only where a module, a name or an argument is lacking
_STRIDES_OF_A_FRAMEWORK = (1, 3)
# A release's dependencies may have had no wheels at first, or a fault that was soon mended.
_AFTER_RELEASE = (timedelta(days=1), timedelta(days=180))
_NARROWEST_GAP, _NARROWEST_GAP_BETWEEN_LIKE_FAILURES = 0.15, 1.0  # years
_MOST_DAYS = 14
_NATIVE = re.compile(r"\.so\b|DLL|crashed")  # only then are conda's libraries tried early
_MOST_FAULTS_IN_A_ROW = 30


class Tried(Struct, frozen=True):
    trial: Trial
    failure: TrialFailure | None
    exact: frozenset[str] = frozenset()  # the packages whose versions a hint named


class DaySearch:
    def __init__(self, resolver: Resolver, replay: Replay, start: Trial, failure: TrialFailure, now: datetime):
        """`start` holds the changes that cured earlier faults, and `failure` is what happens under them."""
        self._resolver, self._space, self._catalog = resolver, resolver.space, resolver.catalog
        self._replay, self._start, self._failure, self._now = replay, start, failure, now
        self._needed = dict.fromkeys(start.versions, "")  # and the packages for missing modules
        self._past = Past(resolver, start.versions, failure.suspects, now)
        self.conflict: NoSolution | None = None

    def attempts(self, hints: Sequence[Hint]) -> Iterator[Tried | None]:
        """Ever larger changes. None stands for one that no versions allow."""
        self._learn_from(self._failure)
        if not any(hint.binding for hint in hints):
            yield from self._what_the_failure_asks_for()
        for hint in sorted(hints, key=lambda hint: not hint.binding):
            yield from self._bound_to(hint) if hint.binding else self._hinted(hint)
            if hint.binding:
                return
        failing = self._failing_package()
        pinned = {failing} if failing and self._is_held_back(failing) else set()
        if failing and pinned:
            yield from self._days_of(failing)
        elif failing:  # one of its dependencies may be what is old
            yield from (self._attempt({}, guard | {failing}, day=self._now) for guard in self.guards())
        yield from self._strides(kept_today=self._space.large | pinned)
        if failing:
            yield from self._days_of(failing)
            yield self._attempt({}, self._space.large, day=self._now)
        # Gigabytes are fetched only if the failure passes through the framework, or lacks a name of unknown origin.
        moving = self._past.release_days
        unknown = () if self._failure.is_past_the_imports else self._space.large
        if self._space.large.intersection(self._failure.suspects or unknown, moving):
            yield from (self._years_back(years, kept=()) for years in _STRIDES_OF_A_FRAMEWORK)
        if libraries := self._libraries_of(self._failure.suspects or moving).difference(moving):
            self._past.include(libraries)
            yield from (self._years_back(years, self._space.large) for years in _STRIDES[:2])

    def guards(self) -> list[frozenset[str]]:
        """What should stay as it is: all that the user asked for, or at least the package that fails."""
        requested, large = self._space.requested, self._space.large
        return [large | requested, large.union({self._failing_package() or ""} & requested)]

    def _what_the_failure_asks_for(self) -> Iterator[Tried | None]:
        failure, kept = self._failure, self.guards()[0]
        if failure.host:
            host_version = self._space.versions[failure.host]
            for constraints in self._resolver.extension_releases(failure.suspects[0], failure.host, host_version):
                yield self._attempt(constraints, kept)
        versions = {name: self._space.versions.get(name) for name in failure.importers if name not in kept}
        if ruled_out := [name for name, one in versions.items() if one and self._space.objecting_to(name, one)]:
            yield self._attempt(dict.fromkeys(ruled_out, ""), kept)  # its dependents say which releases will do
        if failure.missing or failure.broken_pins:
            # A framework does not move to suit its extension.
            pins = {
                name: limit for name, limit in failure.broken_pins.items() if name not in self._space.hosts.values()
            }
            attempt = self._attempt(failure.missing | pins, kept)
            yield attempt
            if attempt and attempt.failure and failure.missing:
                self._failure = attempt.failure

    def _hinted(self, hint: Hint) -> Iterator[Tried | None]:
        present = self._space.versions
        versions = {name: one for name, one in hint.versions.items() if not self._space.obstacle([name])}
        constraints = {name: f"=={one}" for name, one in versions.items() if one != present.get(name)}
        self._needed |= {name: f"<={one}" for name, one in versions.items() if name not in present}  # on all days
        days = [hint.day] if hint.day else []
        if constraints and not hint.day:
            yield (attempt := self._attempt(constraints, self._space.large, hint.reason))
            if attempt and attempt.failure and constraints.keys().isdisjoint(present):
                self._failure = attempt.failure  # every day has these packages, so this is what the days must cure
            days = sorted(day + _AFTER_RELEASE[0] for day in self._catalog.release_days(versions).values() if day)
        for day in days[-1:]:  # as a step back: a release that is older than the day was there on that day too
            yield self._attempt(constraints, self._space.large, hint.reason, day, series_back=1)

    def _bound_to(self, hint: Hint) -> Iterator[Tried]:
        attempts = (self._attempt({}, kept, hint.reason, hint.day) for kept in (self._space.large, ()))
        return (Tried(one.trial, one.failure, frozenset(one.trial.versions)) for one in attempts if one)

    def _failing_package(self) -> str | None:
        importers = self._failure.importers
        return next((name for name in importers if name in self._space.requested), next(iter(importers), None))

    def _is_held_back(self, name: str) -> bool:
        """Whether it is older than what surrounds it, since the user has pinned it or its makers have left it."""
        released = self._past.release_days.get(name)
        is_newest = released and self._catalog.newest_on(None, [name]).get(name) == self._space.versions[name]
        return not (released and is_newest and self._newest_day() - released < _STRIDES[0] * _YEAR)

    def _newest_day(self) -> datetime:
        return max(filter(None, self._past.release_days.values()), default=self._now)

    def _days_of(self, name: str) -> Iterator[Tried | None]:
        """A package in which the failure lies worked with the dependencies of its own day, if with any."""
        released = self._past.release_days.get(name)
        days = [min(released + delay, self._now) for delay in _AFTER_RELEASE] if released else []
        for kept in (guard | {name} for guard in self.guards()):
            for day in days:
                yield (attempt := self._attempt({}, kept, day=day))
                if attempt and attempt.failure and attempt.failure.signature == self._failure.signature:
                    break
            yield self._attempt({}, kept, day=self._now)

    def _strides(self, kept_today: Collection[str]) -> Iterator[Tried | None]:
        """Ever further back, then today, and then between them: first where the failure changes."""
        failures: dict[float, TrialFailure | None] = {0.0: self._failure}
        strides = _STRIDES if self._failure.is_past_the_imports else (*_STRIDES, _TO_THE_FIRST_WHEELS)
        for step in range(_MOST_DAYS):
            if step == len(_STRIDES):
                yield self._attempt({}, kept_today, day=self._now)
            years = strides[step] if step < len(strides) else _middle_of_a_gap(failures)
            if years is None:
                return
            yield (attempt := self._years_back(years, self._space.large))
            failures[years] = attempt.failure if attempt else None

    def _years_back(self, years: float, kept: Collection[str]) -> Tried | None:
        return self._attempt({}, kept, day=self._newest_day() - years * _YEAR, series_back=ceil(years * years / 2))

    def _attempt(
        self,
        constraints: Constraints,
        kept: Collection[str],
        reason: str = "",
        day: datetime | None = None,
        series_back: int = 0,
    ) -> Tried | None:
        """One trial, and another for as long as the failure names a missing module, or packages that did not move."""
        attempt = None
        exact = frozenset(name for name, constraint in constraints.items() if constraint.startswith("=="))
        for _ in range(_MOST_FAULTS_IN_A_ROW):
            wanted = {**self._needed, **constraints}
            try:
                if day:
                    changes = self._past.changes_on(day, series_back, wanted, kept)
                    trial = Trial(changes=changes, reason=reason or f"the versions of {day:%B %Y}", is_a_day=True)
                else:
                    trial = Trial(changes=self._resolver.resolve(wanted, kept, self._start.versions), reason=reason)
            except NoSolution as conflict:
                self.conflict = self.conflict or conflict
                break
            attempt = Tried(trial, self._replay.failure_of(trial), exact)
            if not attempt.failure or not self._learn_from(attempt.failure):
                break
        return attempt

    def _learn_from(self, failure: TrialFailure) -> bool:
        """Whether the failure shows more packages that may matter."""
        loaded = self._space.requested if failure.loaded is None else failure.loaded
        named = self._space.with_dependencies([*failure.suspects, *failure.importers, *loaded], self._space.large)
        known = len(self._past.release_days), dict(self._needed)
        self._past.include(named | self._libraries_of(failure.importers) if _NATIVE.search(failure.message) else named)
        self._needed |= {name: limit for name, limit in failure.missing.items() if not self._space.obstacle([name])}
        return known != (len(self._past.release_days), self._needed)

    def _libraries_of(self, names: Collection[str]) -> set[str]:
        return {library for name in names for library in self._space.native.get(name, ())}


def _middle_of_a_gap(failures: Mapping[float, TrialFailure | None]) -> float | None:
    """The days on which a program works lie most likely between two on which it fails in different ways."""
    gaps = []
    for later, earlier in pairwise(sorted(failures)):
        one, other = failures[later], failures[earlier]
        differ = bool(one and other and one.signature != other.signature)
        # Old days have few releases for this Python, so a gap there counts for less.
        width = (earlier - later) / max(1, later / 2)
        if width > (_NARROWEST_GAP if differ else _NARROWEST_GAP_BETWEEN_LIKE_FAILURES):
            gaps.append((width * (3 if differ else 1), -later, (later + earlier) / 2))
    return max(gaps)[2] if gaps else None
