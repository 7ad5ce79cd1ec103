"""Carries out an onboarding: installs, proves, and has the search mend what is not right yet."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from doctor.model.actions import ChangePackages, CreateEnvironment
from doctor.model.commands import command_line, shell_words
from doctor.model.errors import DoctorError
from doctor.model.finding import Finding, errors
from doctor.model.log import Progress, log
from doctor.model.secrets import shown_command
from doctor.packages.conda.commands import find_conda
from doctor.packages.formats.pylock import PYLOCK
from doctor.repair.executor import check_plan, execute
from doctor.repair.plans import RepairPlan
from doctor.repair.undo import undo, unfinished
from doctor.rules.wording import listing
from doctor.search.budget import Budget
from doctor.search.commands import COMMAND_FAILED
from doctor.system.scratch import Scratch, scratch_space
from doctor.workflows.fix import plan_repair

from .proof import EnvironmentProof
from .results import OnboardingPlan, OnboardingResult
from .venvs import plan_with_older_python, plan_with_versions

_MOST_INSTALLS = 4
_OLDER_PYTHON = "No versions worked on the planned Python, so the next older one was taken."
_DEFAULT_BUDGET = Budget()


def apply_onboarding(
    plan: OnboardingPlan, progress: Progress = log, *, budget: Budget = _DEFAULT_BUDGET
) -> OnboardingResult:
    """Makes the environment, unless it is there already, and proves it. It is kept, whatever the proof says.

    Where the search finds versions that do better, it is made afresh with those, so that its lock holds them.
    """
    undo_id = None
    notes: list[str] = []
    with scratch_space() as scratch:
        for installs in range(1, _MOST_INSTALLS + 1):
            if not plan.earlier_lock:
                undo_id = _install(plan, scratch, progress)
            progress("This is installed there already. Proving it" if plan.earlier_lock else "Proving the environment")
            proof = EnvironmentProof(plan)
            may_change = bool(plan.repository and plan.action and not plan.action.lock_file)
            if not (plan.command or (may_change and any(f.id != "build-failed" for f in errors(proof.findings)))):
                break
            try:
                repair = _search(plan, budget, progress)
            except DoctorError as error:
                kept = f"The environment is kept; `doctor undo {undo_id}` removes it." if undo_id else ""
                error.args = (f"{error}\n{kept}".strip(),)
                raise
            proof.findings = _as_the_command_judges(proof, repair) if repair.command else proof.findings
            if not (may_change and installs < _MOST_INSTALLS and errors(proof.findings)):
                break
            if not (better := _next_plan(plan, repair, notes, progress)):
                break
            undo(undo_id, progress)
            plan = better
    return _result(plan, proof, undo_id, notes)


def _next_plan(plan: OnboardingPlan, repair: RepairPlan, notes: list[str], progress: Progress) -> OnboardingPlan | None:
    """With the versions that the search found. If it found none for a package that fails to import, an older Python."""
    changes = (action for action in repair.plan.actions if isinstance(action, ChangePackages) and not action.remove)
    if pins := [pin for change in changes for pin in change.install]:
        if better := plan_with_versions(plan, pins, progress):
            notes.append(f"The search chose {listing(pins, 9)}.")
            progress(f"Making the environment afresh, with {listing(pins)}")
        else:
            notes.append(f"The search found {listing(pins, 9)}, which the repository's lines or this machine rule out.")
        return better
    failure = repair.command and repair.command.last_run.failure
    if not failure or not failure.importers or failure.is_past_the_imports or _OLDER_PYTHON in notes:
        return None
    if better := plan_with_older_python(plan, progress):
        notes.append(_OLDER_PYTHON)
        progress("Making the environment afresh, with an older Python")
    return better


def require_applicable(plan: OnboardingPlan) -> CreateEnvironment:
    """Raise what would stop `apply_onboarding` at once, so that nobody is asked for consent in vain."""
    if plan.action is None or plan.lock_text is None:
        findings = plan.report.findings
        cause = next((finding for finding in findings if finding.id == "check-failed"), findings[0])
        raise DoctorError("\n  ".join([f"nothing was installed. {cause.summary}", *cause.evidence]))
    if not unfinished(plan.request.prefix):  # else the executor checks, after it has rolled that back
        check_plan(plan.request.prefix, [plan.action], plan.report.download_bytes or 0)
    return plan.action


def _install(plan: OnboardingPlan, scratch: Scratch, progress: Progress) -> str:
    action = require_applicable(plan)
    Path(scratch.path(plan.lock_name)).write_bytes((plan.lock_text or "").encode())
    action = replace(action, lock_file=scratch.path(plan.lock_name), downloads=scratch.path("downloads"))
    download = plan.report.download_bytes or 0
    return execute(plan.request.title, plan.request.prefix, [action], lambda: "", progress, download).id


def _search(plan: OnboardingPlan, budget: Budget, progress: Progress) -> RepairPlan:
    """The user has agreed to the plan, which says that the command will run."""
    return plan_repair(
        plan.request.prefix,
        command=plan.command,
        live=not plan.command,
        risky=True,
        take_namesakes=False,  # the plan has dealt with them
        allow_real_runs=True,
        budget=budget,
        progress=progress,
    )


def _as_the_command_judges(proof: EnvironmentProof, repair: RepairPlan) -> list[Finding]:
    """An error that does not stop the command is a warning."""
    if failed := [finding for finding in repair.findings if finding.id == COMMAND_FAILED]:
        tried = (fix.refused for choice in repair.plan.choices for fix in choice.alternatives if fix.refused)
        return [replace(failed[0], evidence=(*failed[0].evidence, *tried)), *proof.findings]
    proof.steps.append(f"your command, which {repair.command and repair.command.last_run}")
    return [
        replace(finding, severity="warning") if finding.severity == "error" else finding for finding in proof.findings
    ]


def _result(
    plan: OnboardingPlan, proof: EnvironmentProof, undo_id: str | None, notes: Sequence[str]
) -> OnboardingResult:
    prefix, platform = plan.request.prefix, plan.request.destination.platform
    if plan.lock_name == PYLOCK:
        activation = platform.venv_activation(prefix)
    else:
        conda = os.path.splitext(os.path.basename(find_conda()))[0]
        activation = shell_words([conda, "activate", prefix], platform.system)
    if errors(proof.findings):
        judge = ["--", *shown_command(plan.command)] if plan.command else ["--live"]
        fix = command_line(["doctor", "fix", "--python", prefix, "--risky", *judge], platform.system)
        notes = [*notes, f"Next, follow any remedy above, or let the doctor move the pins too:\n{fix}"]
        notes += (
            ["If the code is older than these packages, undo this and name its day with --as-of."]
            if plan.revival
            else []
        )
    burn_in = shell_words(["doctor", "burn-in", "--python", prefix], platform.system)
    return OnboardingResult(
        prefix=prefix,
        lock_file=os.path.join(prefix, plan.lock_name),
        proven_by=tuple(proof.steps),
        activation=activation,
        notes=tuple(notes),
        undo_id=undo_id,
        burn_in=burn_in if proof.can_burn_in and not errors(proof.findings) else None,
        findings=tuple(proof.findings),
    )
