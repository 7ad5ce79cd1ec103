"""The choice of the next trial, against simulated histories of releases. No process runs."""

import random
from datetime import datetime, timedelta, timezone

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from doctor.packages.resolved import Artifact, Resolved
from doctor.packages.solving.solver import NoSolution
from doctor.search.choosing.catalog import Catalog
from doctor.search.choosing.hints import Hint
from doctor.search.choosing.replay import Trial
from doctor.search.choosing.resolver import Resolver
from doctor.search.choosing.space import Space
from doctor.search.choosing.strategy import Cure, NoCure, Question, next_step
from doctor.search.failures import TrialFailure

NOW = datetime(2026, 1, 1, tzinfo=timezone.utc)
SEEDS = range(20)


class World:
    """Packages with ten years of releases, all installed at their newest. It is its own solver."""

    def __init__(self, seed, dated=True):
        self.random, self.dated = random.Random(seed), dated
        self.days = {f"p{number}": self._history() for number in range(self.random.randint(2, 12))}
        self.installed = {name: list(days)[-1] for name, days in self.days.items()}

    def _history(self):
        days, day, version = {}, NOW - timedelta(days=3650), [0, 1, 0]
        while day < NOW:
            days[".".join(map(str, version))] = day
            (place,) = self.random.choices([0, 1, 2], [1, 8, 16])
            version = [*version[:place], version[place] + 1, *[0] * (2 - place)]
            day += timedelta(days=self.random.randint(5, 120))
        return days

    def on(self, name, years_ago):
        return [version for version, day in self.days[name].items() if day <= NOW - timedelta(years_ago * 365)][-1]

    def solve(self, request):
        preferred = dict(line.split("==") for line in request.preferences)
        solution = []
        for wanted in map(Requirement, request.requirements):
            days = self.days[wanted.name]
            fitting = [v for v in days if v in wanted.specifier and (not request.as_of or days[v] <= request.as_of)]
            if not fitting or (request.as_of and not self.dated):
                raise NoSolution(f"there are no versions of {wanted.name}")
            version = fitting[0 if request.resolution == "lowest" else -1]
            version = preferred[wanted.name] if preferred.get(wanted.name) in fitting else version
            file = Artifact(uploaded=days[version] if self.dated else None)
            solution.append(Resolved(name=wanted.name, version=version, file=file))
        return solution

    def search(self, fault, hints=(), known=None, **space):
        """`fault` gives the message and the suspects of a failure under some versions, or None."""
        resolver = Resolver(Space(versions=self.installed, **space), Catalog(self))
        self.results = dict(known or {})
        while isinstance(step := next_step(Question(now=NOW, hints=hints), self.results, resolver), Trial):
            assert step.label not in self.results and len(self.results) < 80
            found = fault(self.installed | step.versions)
            self.results[step.label] = found and TrialFailure(loaded=tuple(self.days), **found)
        assert isinstance(step, NoCure) or self.results[step.trial.label] is None
        return step

    def removal(self, years=(0.5, 7)):
        """A package, and its last release with something that the program needs."""
        name = self.random.choice(list(self.days))
        return name, self.on(name, self.random.uniform(*years))


def needs(last_releases, blame=lambda name: ()):
    def fault(versions):
        broken = [name for name, last in last_releases.items() if Version(versions[name]) > Version(last)]
        return (
            {"message": f"gone from {broken[0]}'s".replace("p", "x" * int(broken[0][1:])), "suspects": blame(broken[0])}
            if broken
            else None
        )

    return fault


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("wording", ["names the culprit", "names nothing", "misleads"])
def test_just_the_culprits_move_and_to_their_last_releases_that_work(seed, wording):
    world = World(seed)
    last_releases = dict(world.removal() for _ in range(world.random.randint(1, 3)))
    blame = {"names the culprit": lambda name: (name,), "names nothing": lambda _: (), "misleads": lambda _: ("p0",)}
    cure = world.search(needs(last_releases, blame[wording]))
    assert cure.trial.versions == last_releases
    for boundary in cure.boundaries:
        releases = list(world.days[boundary.name])
        assert releases.index(boundary.failing) == releases.index(boundary.working) + 1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_package_that_only_an_older_release_needed_stays_as_it_is(seed):
    world = World(seed)
    last = world.on("p0", 2.2)

    def fault(versions):
        if Version(versions["p0"]) < Version(world.on("p0", 3)) and versions["p1"] == world.installed["p1"]:
            return {"message": "binary incompatibility", "suspects": ("p1",)}
        return needs({"p0": last}, lambda name: (name,))(versions)

    cure = world.search(fault)
    assert cure.trial.versions == {"p0": last} and [one.name for one in cure.boundaries] == ["p0"]


def test_one_culprit_that_the_error_names_takes_few_trials():
    counts = []
    for world in map(World, SEEDS):
        world.search(needs(dict([world.removal((0.5, 4))]), lambda name: (name,)))
        counts.append(len(world.results) - 1)
    assert sorted(counts)[len(counts) // 2] <= 8 and max(counts) <= 14


@pytest.mark.parametrize("seed", SEEDS)
def test_a_short_span_between_two_other_failures_is_found(seed):
    world = World(seed)
    years = world.random.uniform(0.5, 4)
    first, last = Version(world.on("p1", years + 0.5)), world.on("p1", years)

    def fault(versions):
        return {"message": "not yet there"} if Version(versions["p1"]) < first else needs({"p1": last})(versions)

    assert world.search(fault).trial.versions == {"p1": last}


@pytest.mark.parametrize("seed", SEEDS)
def test_what_the_user_asked_for_stays_where_a_dependency_is_enough(seed):
    world = World(seed)
    either = [needs({name: world.on(name, 1.5)}, lambda _: ("p0",)) for name in ("p0", "p1")]
    cure = world.search(lambda versions: either[0](versions) and either[1](versions), requested=frozenset({"p0"}))
    assert list(cure.trial.versions) == ["p1"]


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_a_large_framework_is_not_even_tried_where_another_package_is_enough(seed):
    world = World(seed)
    world.search(needs({"p1": world.on("p1", 3)}, lambda _: ("p0",)), large=frozenset({"p0"}))
    assert not [label for label in world.results if "p0 " in label]
    assert world.search(needs({"p0": world.on("p0", 2)}), large=frozenset({"p0"})).trial.versions.keys() == {"p0"}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bug_is_given_up_after_a_few_days_of_several_years(seed):
    world = World(seed)
    result = world.search(lambda versions: {"message": "ZeroDivisionError", "is_past_the_imports": True})
    assert isinstance(result, NoCure) and len(world.results) <= 9
    assert len({trial.year for trial, _ in result.failures[1:]}) >= 3


@pytest.mark.parametrize("seed", SEEDS)
def test_a_name_that_went_more_than_eight_years_ago_is_found(seed):
    world = World(seed)
    last_releases = dict([world.removal((8.5, 9.5))])
    assert world.search(needs(last_releases, lambda name: (name,))).trial.versions == last_releases


@pytest.mark.parametrize("seed", SEEDS)
def test_without_dates_it_steps_back_by_series(seed):
    world = World(seed, dated=False)
    last_releases = dict([world.removal((0.5, 3))])
    assert world.search(needs(last_releases)).trial.versions == last_releases


@pytest.mark.parametrize("seed", SEEDS)
def test_hinted_versions_are_cut_to_the_needed_ones_and_installed_as_they_are(seed):
    world = World(seed)
    then = {name: world.on(name, 3) for name in world.days}
    cure = world.search(needs({"p1": world.on("p1", 1)}), (Hint(reason="then", versions=then),))
    assert cure.trial.versions == {"p1": then["p1"]}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_recent_day_from_the_history_does_not_upgrade_what_the_user_pinned(seed):
    world = World(seed)
    pinned = world.installed["p0"] = world.on("p0", 2)
    too_new = needs({"p1": world.on("p1", 1)})
    yesterday = Hint(reason="yesterday", day=NOW - timedelta(days=1))

    def fault(versions):
        return None if Version(versions["p0"]) > Version(pinned) else too_new(versions)

    cure = world.search(fault, (yesterday,), requested=frozenset({"p0", "p1"}))
    assert list(cure.trial.versions) == ["p1"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pinned_package_is_upgraded_only_after_the_days_between_two_failures(seed):
    world = World(seed)
    pinned = world.installed["p0"] = world.on("p0", 4.5)
    first, last = Version(world.on("p1", 3.2)), world.on("p1", 2.8)

    def fault(versions):
        failure = {"message": "too old"} if Version(versions["p1"]) < first else needs({"p1": last})(versions)
        return None if Version(versions["p0"]) > Version(pinned) else failure and failure | {"importers": ("p0",)}

    assert world.search(fault, requested=frozenset({"p0"})).trial.versions == {"p1": last}


def test_a_binding_day_is_the_only_one():
    world = World(1)
    hints = (Hint(reason="that day", day=NOW - timedelta(days=730), binding=True),)
    assert world.search(needs({"p1": world.on("p1", 1)}), hints).trial.versions == {"p1": world.on("p1", 2)}
    assert isinstance(world.search(needs({"p1": world.on("p1", 4)}), hints), NoCure) and len(world.results) == 2


@pytest.mark.parametrize("seed", SEEDS)
def test_results_that_come_early_or_are_never_needed_do_not_change_the_cure(seed):
    world = World(seed)
    fault = needs(dict(world.removal() for _ in range(2)))
    cure = world.search(fault)
    early = dict(world.random.sample(list(world.results.items()), len(world.results) // 2))
    assert isinstance(cure, Cure) and world.search(fault, known=early | {"p0 0.0.1": None}) == cure
