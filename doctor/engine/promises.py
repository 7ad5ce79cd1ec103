"""What a remedy says of `doctor fix`. It comes from the cure on offer, so that the two never differ."""

from collections.abc import Sequence

from msgspec.structs import replace

from doctor.model.actions import Fix
from doctor.model.commands import command_line, shell_words
from doctor.model.finding import Finding
from doctor.model.remedy import Promise, Remedy, Step
from doctor.model.snapshot import Snapshot
from doctor.rules.packages.remedies import ONLY_ON_REQUEST, commands_of

from .planning import gather_offers

_NO_CONDA = "If your shell has no `conda`, give its full path, or use micromamba, which is one file and needs no root."


def with_promises(findings: Sequence[Finding], snapshot: Snapshot) -> list[Finding]:
    """The findings, each with its best cure added to its remedy. A cure that is refused promises nothing."""
    offers, _ = gather_offers(findings, snapshot)
    promised = []
    for finding in findings:
        usable = [fix for fix in offers.get(finding, ()) if not fix.refused and fix.method != ONLY_ON_REQUEST]
        promise = _promise(usable[0], finding, snapshot) if usable else None
        promised.append(with_users_conda(replace(finding, remedy=Remedy(finding.remedy, promise)), snapshot))
    return promised


def with_users_conda(finding: Finding, snapshot: Snapshot) -> Finding:
    """A command for conda goes to the mamba or micromamba that the user has in its place."""
    remedy, shell = Remedy(finding.remedy), snapshot.shell
    own: dict[Step, Step] = {
        step: command_line([shell.conda, *step.argv[1:]], snapshot.host.system)
        for step in remedy.commands
        if step.argv[0] == "conda"
    }
    note = _NO_CONDA if own and shell.conda not in shell.installers else None
    return replace(finding, remedy=Remedy(*(own.get(step, step) for step in remedy.steps), note))


def _promise(fix: Fix, finding: Finding, snapshot: Snapshot) -> str | None:
    by_hand = Remedy(*commands_of(fix, snapshot)).commands
    commands = [command for command in by_hand if command.argv not in finding.commands]
    if fix.tier == "manual" and not fix.needs_root:
        return Remedy(f"{fix.title}.", *fix.notes, *commands)
    # Stated hardware and images are other machines, which `doctor fix` does not repair.
    if snapshot.stated_hardware or snapshot.host.image:
        return Remedy(f"{fix.title}:", *commands) if commands else None
    flag = " --system" if fix.needs_root else " --risky" if fix.tier == "risky" else ""
    scripts = "".join(f" {shell_words([script], snapshot.host.system)}" for script in snapshot.imports.scripts)
    promise = f"`doctor fix{flag}{scripts}` can {fix.title[:1].lower()}{fix.title[1:]}."
    return Remedy(f"{promise} By hand:", *commands) if commands else Promise(promise)
