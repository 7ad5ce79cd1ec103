"""A repair's plan, action by action."""

from collections.abc import Iterator, Sequence

from doctor.engine.planning import Choice
from doctor.model.actions import (
    RESTORE,
    Action,
    AppendText,
    ChangePackages,
    CreateEnvironment,
    Fix,
    InstallSystemPackages,
    Link,
    PinInProject,
    WriteFile,
)
from doctor.model.finding import Finding, errors
from doctor.model.preloading import hooked_paths
from doctor.model.remedy import Promise, Remedy
from doctor.model.secrets import without_credentials
from doctor.repair.plans import RepairPlan, RepairReport
from doctor.rules.wording import listing

from .terminal import title_lines
from .text import finding_lines, paint, printable, size, wrap


def plan_lines(planned: RepairPlan, *, final: bool) -> list[str]:
    """With `final` nothing will be applied."""
    plan = planned.plan
    lines = title_lines(planned.snapshot)
    shown: list[Fix] = []
    for choice in plan.choices:
        lines += _choice_lines(choice, shown)
    if plan.lasting:
        lines += ["", *_fix_lines(plan.lasting, "")]
    lines += finding_lines(crash for crash in planned.report.findings if crash not in planned.findings)
    if warning := planned.report.warning:
        lines += ["", *wrap(warning, "Note: ", "")]
    lines.append("")
    if planned.command and not planned.command.last_run.failure:
        lines += [f"Your command {planned.command.last_run}, so nothing was changed.", *_still_wrong(planned.findings)]
    elif not plan.choices:
        lines.append("There is nothing to repair.")
    elif not plan.actions:
        lines.append("Nothing was changed.")
    elif final:
        lines += wrap(f"Nothing was changed. Add `--plan {planned.id}` to apply just this plan.")
    return lines


def outcome_lines(report: RepairReport) -> list[str]:
    verdict = "Repaired for now (see the plan's last note)" if report.warning else "Repaired"
    checks = listing(report.proof, len(report.proof))
    shown = f"{report.stopped} The rest was checked by {checks}." if report.stopped else f"Proven by {checks}."
    lines = [paint(line, "ok") for line in wrap(f"{verdict}. {shown}")]
    if report.repair is None:
        lines += wrap("All of it was in place already, so nothing was changed.")
    else:
        held = f" Its backups hold {size(report.backup_bytes)}; `doctor undo {report.repair} --discard` frees that."
        lines += wrap(f"`doctor undo {report.repair}` takes it back.{held if report.backup_bytes else ''}")
    return lines + _still_wrong(report.findings)


def _still_wrong(findings: Sequence[Finding]) -> list[str]:
    return ["", "Still wrong:", *finding_lines(errors(findings))] if errors(findings) else []


def _fix_lines(fix: Fix, reason: str) -> Iterator[str]:
    yield from (paint(line, "bold") for line in wrap(f"{fix.title} ({_traits(fix)})", "  Cure: ", "  "))
    yield from wrap(f"{fix.why} {reason}".strip(), "  Why: ", "  ")
    for action in fix.actions:
        yield from (f"    {printable(line)}" for line in action_lines(action))
    yield from (line for note in fix.notes for line in wrap(note, "  Note: ", "  "))


def _choice_lines(choice: Choice, shown: list[Fix]) -> Iterator[str]:
    finding, fix = choice.finding, choice.chosen
    yield from ("", f"{paint(finding.severity.upper(), finding.severity)} {paint(printable(finding.id), 'dim')}")
    yield from wrap(finding.summary, "  ")
    yield ""
    if fix in shown:
        yield paint("  Cure: the same as above.", "bold")
    elif fix:
        shown.append(fix)
        yield from _fix_lines(fix, choice.reason)
    else:
        yield from (paint(line, "bold") for line in wrap(choice.reason, "  "))
    lead = "Or" if fix else "Possible cure"
    for other in choice.alternatives:
        if other.refused:
            yield from wrap(other.refused, f"  Not by {other.method}: ", "    ")
        elif other.actions or other.tier == "manual":
            yield from wrap(f"{other.title} ({_traits(other)})", f"  {lead}: ", "    ")
            lead = "Or"
            if not fix:
                yield from (line for note in other.notes for line in wrap(note, "    "))
    if not fix and all(other.refused for other in choice.alternatives):
        by_hand = Remedy(*(step for step in Remedy(finding.remedy).steps if not isinstance(step, Promise)))
        yield from wrap(by_hand, "  Remedy: ", "  ")


def _traits(fix: Fix) -> str:
    if fix.tier == "manual":
        return "--system; needs root" if fix.needs_root else "manual"
    if fix.download_bytes is None:
        download = "download size unknown"
    else:
        download = f"about {size(fix.download_bytes)} to download" if fix.download_bytes else "no download"
    return download if fix.method == RESTORE else f"--use {fix.method}; {fix.tier}; {download}"


def action_lines(action: Action) -> list[str]:
    match action:
        case Link():
            return [f"link    {action.path}", f"     -> {action.target}"]
        case WriteFile() if preloads := hooked_paths(action.content):
            return [f"write   {action.path}", *(f"  loads {path}" for path in preloads)]
        case WriteFile():
            brief = action.content.count("\n") == 1
            return [f"write   {action.path}", *([f"      + {action.content.strip()}"] if brief else [])]
        case AppendText():
            return [f"append  {action.path}", *(f"      + {line}" for line in action.text.splitlines())]
        case ChangePackages():
            source = f" from {action.index_url}" if action.index_url else ""
            extent = ", and what it needs" if action.with_dependencies else ""
            removals = [f"remove  {name}" for name in action.remove]
            return removals + [f"install {requirement}{source}{extent}" for requirement in action.install]
        case CreateEnvironment(lock_file=lock_file) if lock_file:
            return [f"install {lock_file} in {action.prefix}"]
        case CreateEnvironment():
            driver = f"a driver with CUDA {action.cuda}" if action.cuda else "a machine without a GPU"
            wanted = [*action.specs, *(f"{without_credentials(requirement)} (pip)" for requirement in action.pip)]
            return [f"lock    for {driver}:", *(f"      + {line}" for line in wanted), f"install it in {action.prefix}"]
        case PinInProject():
            pins = [f"      + {requirement}" for requirement in action.pin]
            removals = [f"      - {name}" for name in action.remove]
            index = [f"      + the index {action.index_url}, for its builds alone"] if action.index_url else []
            return [f"pin     in the {action.tool} project {action.directory}:", *pins, *index, *removals]
        case InstallSystemPackages():
            return [f"install {name} with {action.manager}, as root" for name in action.packages]
