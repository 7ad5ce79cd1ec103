"""The second half of a search: make a change that works as small as it can be."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from doctor.model.versions import public
from doctor.packages.solving.solver import NoSolution
from doctor.search.failures import TrialFailure

from .replay import Replay, Trial
from .resolver import Resolver, parsed

_MOST_SKIPS = 2  # releases of one package that fail for another reason, and so say nothing of their neighbours
_SUCCESSES_BEFORE_DOUBT = 2  # of a package's nearer releases; then it may not have to move at all


class Boundary(Struct, frozen=True, kw_only=True):
    """Two neighbouring releases, of which only one works."""

    name: str
    working: str
    failing: str
    failure: TrialFailure | None  # under the failing one; None where no trial showed it


class Shrinker:
    def __init__(self, resolver: Resolver, replay: Replay, failure: TrialFailure, working: Trial) -> None:
        self._resolver, self._space = resolver.not_below(working.versions), resolver.space
        self._replay, self._failure = replay, failure
        self.best, self._whole = working, working.versions
        self._too_few: list[set[str]] = []  # sets of packages that leave the failure as it was
        # The packages whose pins the day has ignored. They follow where they can.
        objecting = {by for name, one in working.versions.items() for by in self._space.objecting_to(name, one)}
        self._left_behind = objecting - working.versions.keys() - self._space.requested - self._space.large
        self.boundaries: list[Boundary] = []
        self._needed: list[str] = []  # the other changes only follow from these

    def fewest_packages(self, guards: Sequence[Collection[str]], exact: Collection[str]) -> None:
        """Each guard names packages that should stay, if the others are enough."""
        for guard in guards:
            others = {name: version for name, version in self._whole.items() if name not in guard}
            if others == self._whole:
                break
            trial = None if self._are_too_few(others) else self._trial({}, others, may_move=others)
            if self._keep_if_it_works(trial):
                break
            if trial and self._fails_as_before(self._replay.failure_of(trial)):
                self._too_few.append(set(others))
        self._bisect_set({name: version for name, version in self._whole.items() if name in exact})

    def nearest_releases(self, exact: Collection[str]) -> None:
        """Bisects each package's releases, between the one that works and the installed one."""
        for name in self._space.dependents_first(set(self._needed).difference(exact, self._space.hosts)):
            if name in self.best.versions and parsed(self._space.versions.get(name, "")):
                self._bisect_releases(name)
        if self.boundaries:  # a nearer release may need less company
            self._keep_if_it_works(self._only(self._needed, self.best.versions, {}))

    def _bisect_set(self, followers: Mapping[str, str]) -> None:
        """The shortest start of the list that works ends in a package that is needed. The likeliest stand first."""
        versions = self.best.versions
        needed: list[str] = []
        rest = _ranked(self._space.dependents_first(versions), self._failure)
        while rest and not (needed and self._keep_if_it_works(self._only(needed, versions, followers))):
            too_few, enough = 0, len(rest)
            while enough - too_few > 1:
                count = min(2 * too_few or 1, (too_few + enough) // 2)
                trial = self._only(needed + rest[:count], versions, followers)
                if self._keep_if_it_works(trial and replace(trial, is_promising=True)):
                    enough = count
                else:
                    too_few = count
                    rest[count:enough] = _ranked(rest[count:enough], self._replay.failure_of(trial) if trial else None)
            needed, rest = [*needed, rest[enough - 1]], rest[: enough - 1]
        self._needed = needed
        # A package may seem needed only because the true cause follows it.
        others = self._installed_ones(self.best.versions).keys() - set(needed)
        trial = self._only(others, self.best.versions, followers) if others else None
        if trial and len(trial.changes) < len(self.best.changes) and self._keep_if_it_works(trial):
            self._bisect_set(followers)

    def _bisect_releases(self, name: str) -> None:
        known = [failure for trial, failure in self._replay.failures.values() if name not in trial.versions]
        skips, successes = _MOST_SKIPS, 0
        failures, installed = self._failures_so_far(name), public(self._space.versions[name])

        def is_spare(failing: str) -> bool:
            """An older release of another package may have needed it, and the nearer one need not."""
            if failing != installed or failures[installed]:
                return False
            return self._keep_if_it_works(self._only(set(self._needed) - {name}, self.best.versions, {}))

        def bisect(working: str, failing: str) -> None:
            nonlocal skips, successes
            while middle := self._resolver.catalog.halfway(name, working, failing):
                trial = self._trial({name: middle}, self._installed_ones(self.best.versions), self.best.versions)
                if self._keep_if_it_works(trial):
                    working, successes = middle, successes + 1
                    if successes == _SUCCESSES_BEFORE_DOUBT and is_spare(failing):
                        return
                    continue
                failure = failures[middle] = self._replay.failure_of(trial) if trial else None
                if failure and skips and not any(map(failure.is_like, known)):
                    skips, before = skips - 1, self.best
                    known.append(failure)
                    bisect(middle, failing)
                    if self.best is not before:
                        return
                failing = middle

        bisect(self.best.versions[name], self._next_failing(name, failures))
        if name not in self.best.versions or is_spare(self._next_failing(name, failures)):
            self._needed.remove(name)
            return
        failing = self._next_failing(name, failures)
        working = public(self.best.versions[name])
        self.boundaries.append(Boundary(name=name, working=working, failing=failing, failure=failures[failing]))

    def _failures_so_far(self, name: str) -> dict[str, TrialFailure | None]:
        """By release. Where this package alone is at fault, the days that failed have ruled some out."""
        has_dependents = any(by in self.best.versions for by, _ in self._space.limits_on(name))
        is_the_cause = self._are_too_few(set(self._needed) - {name}) and not has_dependents
        alike = (pair for pair in self._replay.failures.values() if is_the_cause and pair[1].is_like(self._failure))
        failures = {public(trial.versions[name]): failure for trial, failure in alike if name in trial.versions}
        return {public(self._space.versions[name]): self._failure if is_the_cause else None, **failures}

    def _are_too_few(self, names: Collection[str]) -> bool:
        """Whether the results so far say that these alone would leave the failure as it was."""
        failed = (trial for trial, failure in self._replay.failures.values() if self._fails_as_before(failure))
        known = [{name for name, _ in trial.versions.items() & self._whole.items()} for trial in failed]
        # Where the program's own line misses a name, the package that lacks it must move, until a trial says otherwise.
        lacking = set() if self._failure.importers else self._whole.keys() & self._failure.lacking
        if lacking and lacking.isdisjoint(names) and all(map(lacking.isdisjoint, known)):
            return True
        return any(too_few.issuperset(names) for too_few in (*known, *self._too_few))

    def _fails_as_before(self, failure: TrialFailure | None) -> bool:
        return failure is not None and failure.signature == self._failure.signature

    def _next_failing(self, name: str, failing: Iterable[str]) -> str:
        """The failing release that lies next to the working one, on the way to the installed one."""
        working, installed = (Version(public(one[name])) for one in (self.best.versions, self._space.versions))
        if working < installed:
            return min((one for one in failing if Version(one) > working), key=Version)
        return max((one for one in failing if Version(one) < working), key=Version, default=str(installed))

    def _installed_ones(self, versions: Mapping[str, str]) -> dict[str, str]:
        """And the new packages that are needed for their own sake."""
        return {name: one for name, one in versions.items() if name in self._space.versions or name in self._needed}

    def _only(self, names: Iterable[str], versions: Mapping[str, str], followers: Mapping[str, str]) -> Trial | None:
        """These packages at their `versions`. Others of those move only as far as they must, or to `followers`."""
        chosen = {name: versions[name] for name in names if name in versions}
        return None if self._are_too_few(chosen) else self._trial(chosen, {}, versions, followers)

    def _trial(
        self,
        exactly: Mapping[str, str],
        if_possible: Mapping[str, str],
        may_move: Mapping[str, str],
        followers: Mapping[str, str] | None = None,
    ) -> Trial | None:
        constraints = dict.fromkeys(if_possible, "") | {name: f"=={one}" for name, one in exactly.items()}
        new = {name: one for name, one in may_move.items() if name not in self._space.versions}
        kept = self._space.versions.keys() - may_move.keys()
        preferred = {**new, **(followers or {}), **if_possible}
        with suppress(NoSolution):
            return Trial(changes=self._resolver.resolve(constraints, kept - self._left_behind, preferred))
        with suppress(NoSolution):
            return Trial(changes=self._resolver.ignoring(self._left_behind).resolve(constraints, kept, preferred))
        return None

    def _keep_if_it_works(self, trial: Trial | None) -> bool:
        if trial is None or self._replay.failure_of(trial):
            return False
        self.best = trial
        return True


def _ranked(names: Sequence[str], failure: TrialFailure | None) -> list[str]:
    """Those that the failure names come first."""
    if failure is None:
        return list(names)
    namesake = canonicalize_name((failure.missing_module or "").partition(".")[0])
    first = [name for name in (*failure.missing, namesake, *failure.suspects) if name in names]
    return list(dict.fromkeys([*first, *names]))
