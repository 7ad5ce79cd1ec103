"""Runs a search for some findings or for the user's command, and gives its result as a cure."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime, timezone
from threading import Event

from msgspec.structs import replace

from doctor.model.actions import Fix
from doctor.model.errors import DoctorError
from doctor.model.finding import Finding
from doctor.model.log import Progress, log
from doctor.model.secrets import without_arguments
from doctor.model.snapshot import Snapshot
from doctor.rules.packages.requirements import installed_packages
from doctor.rules.wording import listing
from doctor.system.scratch import Scratch

from .budget import Budget, OutOfTime, Spending
from .choosing.catalog import Catalog
from .choosing.hints import Hint
from .choosing.replay import Trial
from .choosing.resolver import Resolver
from .choosing.shrinking import Boundary
from .choosing.space import space_of
from .choosing.strategy import Cure, NoCure, Question, next_step
from .failures import TrialFailure
from .judge import Goal, Judge
from .memory import remembered
from .sources import open_sources
from .trials import TrialResult, Trials
from .wording import lessons, refusal, searched_cure, why_no_cure

_HEAD_START = 3.0  # seconds; a quicker trial is not worth guessing its result
_CROWDED = re.compile(r"(?i)address already in use|empty port|memory|status -9")
_INSTALLED = Trial(changes=())


class CureFinder:
    def __init__(
        self,
        snapshot: Snapshot,
        findings: Sequence[Finding],
        environ: Mapping[str, str],
        scratch: Scratch,
        *,
        budget: Budget,
        trials: Trials,
        progress: Progress,
    ) -> None:
        self._snapshot, self._progress, self._at_once = snapshot, progress, trials.at_once
        self._environ, self._spending, self._now = environ, Spending(budget), datetime.now(timezone.utc)
        solver, overlays = open_sources(snapshot, environ, scratch, self._spending, trials.sandbox)
        self._resolver = Resolver(solver.added_to(space_of(snapshot)), Catalog(solver))
        self.judge = Judge(snapshot, findings, overlays, trials, self._spending)
        self._results: dict[Goal, dict[str, tuple[Trial, TrialFailure | None]]] = {}

    def for_findings(self, findings: Sequence[Finding], hints: Sequence[Hint] = ()) -> dict[Finding, Fix]:
        """A cure for each finding, or a refusal."""
        question = [(finding.id, finding.summary) for finding in findings], hints
        cures = self._remembered(question, self._snapshot.imports.scripts, lambda: self._for_findings(findings, hints))
        return dict(zip(findings, cures, strict=True))

    def for_command(self, command: tuple[str, ...], first: TrialFailure, hints: Sequence[Hint] = ()) -> Fix:
        """`first` is the failure of `judge.first_run`."""
        question, paths = (command, first.signature, hints), [*command, *(path for path, _ in first.own_lines)]
        return self._remembered(question, paths, lambda: (self._for_command(command, hints),))[0]

    def _remembered(
        self, question: object, paths: Sequence[str], search: Callable[[], tuple[Fix, ...]]
    ) -> tuple[Fix, ...]:
        return remembered(question, paths, self._snapshot, self._environ, search)

    def _for_findings(self, findings: Sequence[Finding], hints: Sequence[Hint]) -> tuple[Fix, ...]:
        """Each search builds on the last, so the cures are one change."""
        self._progress(f"Searching for versions in a scratch directory, within {self._spending.budget}")
        met, best = Goal(), _INSTALLED
        boundaries: tuple[Boundary, ...] = ()
        refusals: dict[Finding, Fix] = {}
        for goal in _goals(findings, self._snapshot):
            found = self._cure(met + goal, Question(now=self._now, hints=tuple(hints), start=best))
            if isinstance(found, Cure):
                met, best = met + goal, found.trial
                boundaries = found.after(boundaries).boundaries
            else:
                refusals |= dict.fromkeys(goal.findings, found)
        proof = f"{listing(met.packages)} can be imported" if met.packages else "the diagnosis is clean"
        cure = searched_cure(best.changes, proof, self._snapshot, lessons(boundaries, ""))
        return tuple(refusals.get(finding, cure) for finding in findings)

    def _for_command(self, command: tuple[str, ...], hints: Sequence[Hint]) -> Fix:
        self._progress(f"Searching for versions in a scratch directory, within {self._spending.budget}")
        # A program that lacks its packages gets them, even if it then lacks its data.
        first = self.judge.runs[""].failure
        lacks_packages = bool(first and first.missing and not first.importers)
        goal = Goal(command=command, may_fail_later=lacks_packages, diagnosed=False)
        found = self._cure(goal, Question(now=self._now, hints=tuple(hints)))
        if not isinstance(found, Cure):
            return found
        self._progress("Running your command under the installed versions again, as a control")
        run, control = self.judge.runs[found.trial.label], self.judge.control(command)
        if control.result is not TrialResult.FAILS_AS_BEFORE:
            return refusal(
                f"with {found.trial.label} your command {run}. But under the installed versions it now "
                f"{control}, so the versions were not shown to be the cause."
            )
        taught = lessons(found.boundaries, without_arguments(run.output, command))
        proof = "your command gets past its imports" if run.failure else f"your command {run}"
        cure = searched_cure(found.trial.changes, proof, self._snapshot, taught)
        return replace(cure, method="reinstall") if run.failure else cure  # then a further fault rolls nothing back

    def _cure(self, goal: Goal, question: Question) -> Cure | Fix:
        """Changes that meet the goal, or else the refusal. Faults that no one day cures are cured one by one."""
        steps: list[Cure] = []
        try:
            while isinstance(found := self._harmless(goal, question), NoCure):
                first = found.failures[0][1]
                if not any(failure.is_beyond(first) for _, failure in found.failures):
                    break
                step = self._search(goal, question, lambda failure: failure.is_beyond(first))  # noqa: B023
                if isinstance(step, NoCure):
                    break
                steps.append(step)
                question = replace(question, start=step.trial)
        except OutOfTime:
            failures = tuple((trial, failure) for trial, failure in self._results[goal].values() if failure)
            reason = f"the search used up its {self._spending.budget.seconds:g} s. --budget gives it more."
            return refusal(why_no_cure(NoCure(failures=failures), question.start, self._snapshot, reason))
        except DoctorError as error:
            return refusal(str(error))
        except OSError as error:
            return refusal(f"the search stopped: {error.strerror or error}.")
        if isinstance(found, NoCure):
            if len(found.failures) == 1 and not found.conflict and any(hint.binding for hint in question.hints):
                return refusal("the index has no other wheels as of that day for this Python. Try another --as-of.")
            return refusal(why_no_cure(found, question.start if steps else _INSTALLED, self._snapshot))
        return found.after(one for step in steps for one in step.boundaries)

    def _harmless(self, goal: Goal, question: Question) -> Cure | NoCure:
        """That a cure harms nothing else is tested last, and is part of the goal only once a cure has failed it."""
        while isinstance(found := self._search(goal, question), Cure):
            self._spending.extend_to(60)  # what works already is still a cure
            stricter = goal + Goal(packages=tuple(self.judge.broken_by(found.trial.changes, goal)))
            if not self.judge.failure(found.trial.changes, stricter):
                break
            goal = stricter
        return found

    def _search(
        self, goal: Goal, question: Question, will_do: Callable[[TrialFailure], bool] = lambda failure: False
    ) -> Cure | NoCure:
        """Runs the trials that the strategy asks for. It counts a failure that `will_do` as a success."""
        tried = self._results.setdefault(goal, {})
        running: dict[str, tuple[Future[TrialFailure | None], Event]] = {}

        def start(trial: Trial) -> Future[TrialFailure | None]:
            if trial.label not in running:
                if trial.changes and trial.label not in self.judge.runs:
                    self._progress(f"Trying {trial.reason or listing(p.label for p in trial.changes)}")
                stop = Event()
                running[trial.label] = pool.submit(self.judge.failure, trial.changes, goal, stop.is_set), stop
            return running[trial.label][0]

        with ThreadPoolExecutor(self._at_once + 1) as pool:
            try:
                while True:
                    results = {label: None if one and will_do(one) else one for label, (_, one) in tried.items()}
                    step = next_step(question, results, self._resolver)
                    if not isinstance(step, Trial):
                        return step
                    if step.label not in running:  # the guesses were wrong
                        _stop(running)
                    awaited, ahead = start(step), step
                    # While it runs, what comes next is solved for. If it is slow, the likelier of those trials starts.
                    for _ in range(self._at_once - 1 if results and goal.command else 0):
                        as_before = results[question.start.label]
                        for end in (as_before, None) if ahead.is_promising else (None, as_before):
                            results[ahead.label] = end
                            following = None if awaited.done() else next_step(question, results, self._resolver)
                        if not isinstance(following, Trial) or wait([awaited], _HEAD_START).done:
                            break
                        start(ahead := following)
                    failure = awaited.result()
                    del running[step.label]
                    log(
                        f"trial of {step.label or 'the installed versions'}:",
                        failure.message if failure else "it works",
                    )
                    if self._at_once > 1 and step.changes and failure and _CROWDED.search(failure.message):
                        _stop(running)
                        self._at_once = 1
                        self.judge.forget_failed_runs()
                    else:
                        tried[step.label] = step, failure
            except OutOfTime:
                working = [trial for trial, failure in reversed(tried.values()) if not failure]
                if not working:
                    raise
                return Cure(trial=min(working, key=lambda trial: len(trial.changes)))
            finally:
                _stop(running)


def _stop(running: dict[str, tuple[Future[TrialFailure | None], Event]]) -> None:
    for _, stop in running.values():
        stop.set()
    wait([future for future, _ in running.values()])
    running.clear()


def _goals(findings: Sequence[Finding], snapshot: Snapshot) -> list[Goal]:
    """Findings that break the same package share a goal, since neither's cure can be proven alone."""
    goals: list[Goal] = []
    for finding in findings:
        named = finding.affects or finding.suspects
        failing = [name for name in named if name in installed_packages(snapshot) or not finding.culprit]
        related = [goal for goal in goals if not set(failing).isdisjoint(goal.packages)]
        goals = [goal for goal in goals if goal not in related]
        goals.append(sum(related, Goal()) + Goal(findings=(finding,), packages=tuple(failing)))
    return goals
