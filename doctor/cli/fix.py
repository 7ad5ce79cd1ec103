"""`doctor fix`."""

import os
import shutil
import sys
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from doctor import api
from doctor.model.errors import InputError
from doctor.model.times import read_time

from .common import (
    DryRunOption,
    JsonOption,
    PlanOption,
    PythonOption,
    YesOption,
    carry_out,
    finish,
    require_consent,
    require_plan_flags,
    require_supported_system,
    roll_back_half_done,
)
from .progress import say, tell

if TYPE_CHECKING:
    from doctor.repair.plans import RepairPlan

_USE_HELP = (
    "Pick the cure: symlink, reinstall, search, conda-lock, search-path, system, new-environment, or a plugin's."
)
_WORDS_HELP = (
    "Cure what `diagnose` finds in these scripts or notebooks, which are not run. "
    "Or cure what makes a command fail; that will run more than once."
)
_RISKY_HELP = "Allow cures that change more, such as the version of a package that you asked for."
_PATIENCE_HELP = "A command that outlives its former failure by this long is stopped."
_BUDGET_HELP = "The time for a search, and also for the command's first run."
_NO_SANDBOX_HELP = "Run the command for real, where it cannot work in the sandbox. What it writes stays."


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SCRIPT...] [-- COMMAND...]", help=_WORDS_HELP),
    ] = None,
    python: PythonOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    risky: Annotated[bool, typer.Option("--risky", help=_RISKY_HELP)] = False,
    system: Annotated[bool, typer.Option("--system", help="Allow installing system packages, with sudo.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Also cure what only a real import shows.")] = False,
    use: Annotated[str | None, typer.Option("--use", metavar="METHOD", help=_USE_HELP)] = None,
    plan_id: PlanOption = None,
    as_of: Annotated[str | None, typer.Option(metavar="DAY", help="Search only that day's versions.")] = None,
    no_sandbox: Annotated[bool, typer.Option("--no-sandbox", help=_NO_SANDBOX_HELP)] = False,
    patience: Annotated[float, typer.Option(metavar="SECONDS", min=0, max=10**6, help=_PATIENCE_HELP)] = 30,
    budget: Annotated[float, typer.Option(metavar="SECONDS", min=1, max=10**6, help=_BUDGET_HELP)] = 600,
    max_download: Annotated[float, typer.Option(metavar="GB", min=0, max=10**6, help="What a search may fetch.")] = 5,
    as_json: JsonOption = False,
) -> None:
    """Cure the faults found, or a failing command: doctor fix -- COMMAND

    It shows a plan, asks, applies it, and proves it by a real run. `doctor undo` takes it back.
    """
    require_supported_system()
    require_plan_flags(dry_run, yes, as_json)
    day = None if as_of is None else read_time(as_of)
    scripts, judge = _scripts_and_command(words or [])
    roll_back_half_done(api.prefix_to_repair(python, judge), dry_run, yes)
    plan = partial(
        api.plan,
        python,
        risky=risky,
        system=system,
        use=use,
        live=live,
        scripts=scripts,
        command=judge,
        as_of=day,
        sandbox=not no_sandbox,
        allow_real_runs=yes,
        patience=patience,
        budget=api.Budget(seconds=budget, download_bytes=int(max_download * 1e9)),
        progress=tell,
    )
    while True:
        try:
            planned = plan()
        except api.NoSandbox as reason:
            if dry_run:
                raise
            say(f"doctor: {reason}")
            require_consent("Run it for real?", yes)
            plan = partial(plan, allow_real_runs=True)
            continue
        may_ask = sys.stdin.isatty() and not (dry_run or yes or plan_id)
        if may_ask and planned.if_risky and _agrees_to_risk(bolder := replace(planned, plan=planned.if_risky)):
            report = carry_out(bolder, None, dry_run=False, yes=True, quiet=False, shown=True)
        else:
            report = carry_out(planned, plan_id, dry_run=dry_run, yes=yes, quiet=as_json)
        if plan_id or not getattr(report, "reached_next_fault", False):
            break
    finish(report, as_json, lambda _: ())  # its text was printed along the way


def _scripts_and_command(words: list[str]) -> tuple[list[str], list[str]]:
    """What follows `--` is a command. So are the words before it, unless each names a script."""
    before = len(words) - (len(sys.argv) - sys.argv.index("--") - 1 if "--" in sys.argv else 0)
    if before and os.path.isdir(words[0]) and not shutil.which(words[0]):
        raise InputError(f"{words[0]} is a directory. To name an environment or a project, use --python.")
    are_scripts = all(word.lower().endswith((".py", ".pyw", ".ipynb")) for word in words[:before])
    return (words[:before], words[before:]) if are_scripts else ([], words)


def _agrees_to_risk(planned: "RepairPlan") -> bool:
    from doctor.render.plan import plan_lines

    print("\n".join(plan_lines(planned, final=False)), flush=True)
    return typer.confirm("Apply this plan, with its risky cure?")
