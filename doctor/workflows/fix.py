"""The plan of `doctor fix`. It neither prints, prompts nor exits."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import cache

from msgspec.structs import replace

from doctor.engine.diagnosis import diagnose
from doctor.engine.planning import Choice, Consent, Plan, choose, gather_offers
from doctor.model.actions import ChangePackages, Fix
from doctor.model.finding import Finding
from doctor.model.log import Progress, log
from doctor.model.snapshot import Failure, Snapshot
from doctor.probes.collect import collect
from doctor.probes.python.interpreter import probe_interpreter
from doctor.repair.actions.edits import edited_files
from doctor.repair.guards import interruptible
from doctor.repair.plans import RepairPlan
from doctor.rules.messages import missing_program
from doctor.rules.packages.project_pins import project_fix
from doctor.rules.packages.remedies import SEARCH
from doctor.rules.wording import listing
from doctor.search.budget import Budget
from doctor.search.choosing.hints import Hint, earlier_versions
from doctor.search.commands import (
    UsersCommand,
    command_failed,
    concerns,
    last_commit,
    namesakes_for,
    python_of,
    with_caution,
)
from doctor.search.finder import CureFinder
from doctor.search.saved_models import releases_of_saved_models
from doctor.search.together import solved_together
from doctor.search.trials import PATIENCE, Trials
from doctor.snapshots.history.timeline import with_history
from doctor.system.sandbox import NoSandbox, Sandbox
from doctor.system.scratch import Scratch, scratch_space
from doctor.target import this_machine

Offers = dict[Finding, list[Fix]]
_DEFAULT_BUDGET = Budget()
_RUNNING_FOR_REAL = "Running your command for real. If it fails, it will run more than once, under other versions"
_RUNNING_IN_A_SANDBOX = (
    "Running your command in a sandbox, which takes back what it writes but not what it sends over the network. "
    "If it fails, it will run more than once, under other versions"
)


def plan_repair(
    python: str | None = None,
    *,
    risky: bool = False,
    system: bool = False,
    use: str | None = None,
    live: bool = False,
    scripts: Sequence[str | os.PathLike[str]] = (),
    command: Sequence[str] = (),
    as_of: datetime | None = None,
    hints: Sequence[Hint] = (),
    take_namesakes: bool = True,
    sandbox: bool = True,
    allow_real_runs: bool = False,
    patience: float = PATIENCE,
    budget: Budget = _DEFAULT_BUDGET,
    progress: Progress = log,
) -> RepairPlan:
    """Diagnose, search for versions where that may help, and choose the cures. The environment is not changed.

    A search really imports packages, and runs `command` more than once, in a sandbox. Where there is none, `command`
    raises NoSandbox, unless `allow_real_runs` agrees that what it writes will stay. `scripts` are read, and never run.
    With `risky` and `take_namesakes`, an import that no table knows may get the package of its name.
    """
    consent, environ = Consent(risky=risky, system=system, use=use), dict(os.environ)
    if as_of:
        hints = [Hint(reason=f"the versions of {as_of:%Y-%m-%d}", day=as_of.astimezone(), binding=True), *hints]
    with interruptible(), ExitStack() as stack:
        scratch = cache(lambda: stack.enter_context(scratch_space()))  # a plan that runs nothing needs neither
        needs_consent = bool(command) and not allow_real_runs
        enclosure = cache(lambda: _open_sandbox(scratch(), environ, wanted=sandbox, required=needs_consent))
        target = this_machine()
        if (live or command) and (opened := enclosure()):
            target.enclosing = opened.enclosing
        names = [os.fspath(script) for script in scripts]
        snapshot = collect(target, python or python_of(command), scripts=names, live=live, progress=progress)
        snapshot = with_history(target, snapshot)
        findings = diagnose(snapshot)
        offers, failures = gather_offers(findings, snapshot)
        choose(offers, consent)  # a wrong --use is refused before any search
        wanted = [finding for finding, fixes in offers.items() if _may_search(fixes) and use in (None, SEARCH)]
        users_command = None
        if command or wanted:
            trials = Trials(snapshot, environ, scratch(), enclosure(), patience, progress)
            finder = CureFinder(snapshot, findings, environ, scratch(), budget=budget, trials=trials, progress=progress)
            if command:
                progress(_RUNNING_IN_A_SANDBOX if trials.sandbox else _RUNNING_FOR_REAL)
                offers = _for_command(tuple(command), offers, finder, snapshot, hints, risky and take_namesakes)
                findings = tuple(dict.fromkeys([*offers, *findings]))
                last_run = finder.judge.slowest_failure
                users_command = UsersCommand(
                    argv=tuple(command), last_run=last_run, patience=patience, sandboxed=bool(trials.sandbox)
                )
            else:
                offers = _with_results(offers, finder.for_findings(wanted, [*hints, *_hints(snapshot, "")]))
        plan = _plan(offers, consent, failures, snapshot, environ)
        left_out = (fix for choice in plan.choices if not choice.chosen for fix in choice.alternatives)
        if_risky = None
        if not risky and any(fix.tier == "risky" for fix in left_out):
            bolder = _plan(offers, replace(consent, risky=True), failures, snapshot, environ)
            if_risky = bolder if len(bolder.cured) > len(plan.cured) else None
    return RepairPlan(snapshot=snapshot, findings=findings, plan=plan, command=users_command, if_risky=if_risky)


def prefix_to_repair(python: str | None = None, command: Sequence[str] = ()) -> str:
    """The directory of the environment that `plan_repair` would choose."""
    return probe_interpreter(this_machine(), python or python_of(command)).prefix


def _open_sandbox(scratch: Scratch, environ: Mapping[str, str], *, wanted: bool, required: bool) -> Sandbox | None:
    try:
        if wanted:
            return Sandbox(scratch, environ)
        reason = "it was turned off"
    except NoSandbox as error:
        reason = str(error)
    if required:
        raise NoSandbox(
            f"there is no sandbox ({reason}), so your command would run for real, more than once, and what it writes "
            "would stay. It has not been run. That takes a yes at the prompt or --yes, and a dry run never does it."
        )
    return None


def _may_search(fixes: Sequence[Fix]) -> bool:
    return any(fix.method == SEARCH and not fix.refused for fix in fixes)


def _with_results(offers: Offers, results: Mapping[Finding, Fix]) -> Offers:
    """A cure that the search has proven goes first. Pins that do no harm are then left as they are."""
    is_cured = any(fix.actions for fix in results.values())
    return {
        finding: [results[finding], *(fix for fix in fixes if fix.method != SEARCH)] if finding in results else fixes
        for finding, fixes in offers.items()
        if not (is_cured and finding.severity == "warning" and finding.id in ("package-conflict", "numpy-abi"))
    }


def _for_command(
    argv: tuple[str, ...],
    offers: Offers,
    finder: CureFinder,
    snapshot: Snapshot,
    hints: Sequence[Hint],
    may_take_namesakes: bool,
) -> Offers:
    """Only what makes the command fail is cured. A known cure comes before a search."""
    first = finder.judge.first_run(argv)
    if first.failure is None:
        return {}
    if (missing := missing_program(first.output)) and not this_machine().which(missing.libraries[0]):
        return {command_failed(argv, first.failure, snapshot): [], missing: []} | gather_offers([missing], snapshot)[0]
    known = {
        finding: fixes
        for finding, fixes in offers.items()
        if concerns(finding, first.failure, snapshot)
        and not _may_search(fixes)
        and any(f.actions and not f.refused for f in fixes)
    }
    failed = command_failed(argv, first.failure, snapshot)
    if known or first.failure.is_inconclusive:
        return {failed: [], **known}
    offered = namesakes_for(argv, snapshot, os.environ) if may_take_namesakes and first.failure.missing_module else []
    versions = {package.name: package.version for package in offered}
    namesakes = [Hint(reason=listing(versions), versions=versions)] if versions else []
    hints = [*hints, *namesakes, *_hints(snapshot, first.output)]
    return {failed: [with_caution(finder.for_command(argv, first.failure, hints), offered)]}


def _hints(snapshot: Snapshot, output: str) -> list[Hint]:
    """What a search tries first. `output` is what the failing command printed, if there is one."""
    return [*releases_of_saved_models(snapshot, output), *earlier_versions(snapshot), *last_commit()]


def _plan(
    offers: Offers, consent: Consent, failures: Sequence[Failure], snapshot: Snapshot, environ: Mapping[str, str]
) -> Plan:
    plan = Plan(choices=_final_choices(offers, consent, snapshot, environ), failures=tuple(failures))
    return replace(plan, lasting=project_fix(snapshot, plan.actions)) if consent.risky else plan


def _final_choices(
    offers: Offers, consent: Consent, snapshot: Snapshot, environ: Mapping[str, str]
) -> tuple[Choice, ...]:
    """Solving and the user's edits may refuse a chosen cure or make it risky, and then the choice is made again."""
    while True:
        choices = choose(offers, consent)
        chosen = [(choice.finding, choice.chosen) for choice in choices if choice.chosen]
        solved = solved_together([fix for _, fix in chosen], snapshot, environ)
        final = {finding: _naming_edits(fix) for (finding, _), fix in zip(chosen, solved, strict=True)}
        lost = [(f, fix) for f, fix in chosen if final[f].refused or (final[f].tier == "risky" and not consent.risky)]
        if not lost:
            return tuple(replace(choice, chosen=final.get(choice.finding)) for choice in choices)
        offers = offers | {f: [final[f] if other is fix else other for other in offers[f]] for f, fix in lost}


def _naming_edits(fix: Fix) -> Fix:
    """A cure that would replace files which the user edited is risky, and names them."""
    actions = tuple(
        replace(action, overwrites=edited_files(action)) if isinstance(action, ChangePackages) else action
        for action in fix.actions
    )
    edited = [path for action in actions if isinstance(action, ChangePackages) for path in action.overwrites]
    if not edited:
        return fix
    note = (
        f"This replaces files that were edited since their install: {listing(edited, 20)}. `doctor undo` restores them."
    )
    return replace(fix, tier="risky", actions=actions, notes=(*fix.notes, note))
