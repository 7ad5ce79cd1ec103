"""A repository's day, and the Pythons and versions of that day."""

from collections.abc import Container, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from msgspec import Struct
from msgspec.structs import replace

from doctor.model.versions import numbers
from doctor.packages.platforms import USUAL_PYTHON, Platform
from doctor.packages.solving.resolving import look_up, resolve
from doctor.packages.solving.solver import NoSolution
from doctor.packages.specification import Specification
from doctor.rules.wording import listing

from .repository.reading import Repository

_STILL_CURRENT = timedelta(days=90)  # a repository this young gets today's packages
_DELAYS = tuple(timedelta(days=days) for days in (0, 182, 365, 730, 1095))
_A_DAY = timedelta(days=1)  # a release's files, and its companions, come over some hours
_PYTHONS_OF_PINS = (USUAL_PYTHON, "3.9", "3.7")  # nearly every release has a file for one of them


class Day(Struct, frozen=True):
    moment: datetime
    reason: str
    is_stated: bool = False

    def __str__(self) -> str:
        return f"{self.moment:%Y-%m-%d}, {self.reason}"


def day_of(repository: Repository, platform: Platform, environ: Mapping[str, str]) -> Day | None:
    """That of its newest pin, where most lines are pins. Else that of its last commit, if that is later."""
    project = repository.specification
    declared = [entry for entry in project.wanted if entry.name not in repository.negotiable or entry.is_pinned]
    pins, days = [entry for entry in declared if entry.is_pinned], []
    is_mostly_pinned = 2 * len(pins) >= len(declared)
    for python in _PYTHONS_OF_PINS:
        found = look_up(replace(project, wanted=tuple(pins)), replace(platform, python=python), environ)
        days += [
            Day(p.uploaded + _A_DAY, f"just after its newest pin, {p.label}") for p in found.values() if p.uploaded
        ]
        pins = [entry for entry in pins if entry.name not in found]
    if repository.last_commit and not (days and is_mostly_pinned):
        days.append(Day(repository.last_commit, "the day of the last commit to its code"))
    day = max(days, key=lambda day: day.moment, default=None)
    return day if day and datetime.now(timezone.utc) - day.moment > _STILL_CURRENT else None


def age_of(python: str, day: Day) -> float:
    """In years, on that day. Since 3.8, a release has come each October: https://peps.python.org/pep-0602/"""
    return (day.moment - _released(python)) / timedelta(days=365)


def tools_day(uploaded: datetime, python: str) -> str:
    """The day whose setuptools built an archive, or else the first day on which one knew this Python."""
    return f"{max(uploaded, _released(python)) + 2 * _A_DAY:%Y-%m-%d}"


def versions_of(
    day: Day, project: Specification, guessed: Container[str], platform: Platform, environ: Mapping[str, str]
) -> tuple[Day, dict[str, str]]:
    """What an install got on that day. Unless the user stated it, the day moves on until there is such an install.

    A package of which the index has nothing so old comes in its oldest release.
    """
    had = look_up(project, platform, environ, as_of=day.moment)
    late = replace(project, wanted=tuple(entry for entry in project.wanted if entry.name not in had))
    oldest = look_up(late, platform, environ, resolution="lowest")
    for delay in reversed(_DELAYS[1:]):  # the earliest counts: an old release may have been uploaded again, years later
        oldest |= look_up(late, platform, environ, resolution="lowest", as_of=day.moment + delay)
    for first in () if day.is_stated else oldest.values():
        if first.uploaded and first.uploaded > day.moment and first.name not in guessed:
            reason = f"since the index has nothing older than {first.label} that suits it"
            day = Day(first.uploaded + _A_DAY, reason)
    if day.is_stated and oldest:
        day = replace(
            day, reason=f"{day.reason}. The index has nothing so old of {listing(oldest)}, so the oldest is taken"
        )
    dated = {*had, *(name for name, first in oldest.items() if first.uploaded and first.uploaded < day.moment)}
    of_that_day = replace(project, wanted=tuple(entry for entry in project.wanted if entry.name in dated))
    versions = {name: package.version for name, package in (had | oldest).items()}
    for delay in _DELAYS[:1] if day.is_stated else _DELAYS:
        later = Day(day.moment + delay, f"since the index cannot meet it as of {day.moment:%Y-%m-%d}") if delay else day
        with suppress(NoSolution):
            packages = resolve(of_that_day, platform, environ, as_of=later.moment)
            if age_of(platform.python, later) > 0.5 or day.is_stated or not any(p.languages for p in packages):
                return later, versions | {package.name: package.version for package in packages}
    return replace(day, reason=f"{day.reason}. Their dependencies cannot be had as of then, and are today's"), versions


def _released(python: str) -> datetime:
    return datetime(2011 + numbers(python)[1], 10, 31, tzinfo=timezone.utc)
