"""`doctor onboard`."""

from functools import partial
from typing import Annotated

import typer

from doctor import api
from doctor.model.times import read_time

from .common import (
    DryRunOption,
    JsonOption,
    YesOption,
    finish,
    require_consent,
    require_plan_flags,
    roll_back_half_done,
)
from .progress import tell

_PROFILE_HELP = (
    "A repository's directory, script, notebook, requirements.txt, pyproject.toml or environment.yml; "
    "or a profile: pytorch, tensorflow, jax, tensorflow-1 or cuda-dev."
)
_LOCK_HELP = "Install this conda-lock.yml or pylock.toml, if it suits the machine."
_PREFIX_HELP = "A new or empty directory. Default: .venv in the repository."
_JUDGE_HELP = "The environment is right when this runs. It may run more than once."
_AS_OF_HELP = "Take the Python and the unpinned packages of this day."
_RISKY_HELP = "For an unknown import, take the package of that name, if its files suit the code."
_BUDGET_HELP = "The time for the command's run, and also for a search."


def command(
    profile: Annotated[str, typer.Argument(metavar="SOURCE", help=_PROFILE_HELP)],
    judge: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help=_JUDGE_HELP)] = None,
    prefix: Annotated[str | None, typer.Option("--prefix", "-p", metavar="DIR", help=_PREFIX_HELP)] = None,
    as_of: Annotated[str | None, typer.Option("--as-of", metavar="DAY", help=_AS_OF_HELP)] = None,
    lock: Annotated[str | None, typer.Option("--lock", metavar="FILE", help=_LOCK_HELP)] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help="Build the CPU form, although there is a GPU.")] = False,
    risky: Annotated[bool, typer.Option("--risky", help=_RISKY_HELP)] = False,
    budget: Annotated[float, typer.Option(metavar="SECONDS", min=1, max=10**6, help=_BUDGET_HELP)] = 600,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Build an environment that suits this machine: doctor onboard .

    It is locked, and proven by real imports or by your command.
    """
    from doctor.render.onboarding import plan_lines, result_lines

    require_plan_flags(dry_run, yes, as_json)
    day = None if as_of is None else read_time(as_of)
    planning = partial(
        api.plan_onboarding, profile, prefix, lock=lock, cpu=cpu, risky=risky, as_of=day, command=judge or ()
    )
    plan = planning(progress=tell)
    if roll_back_half_done(plan.request.prefix, dry_run, yes) and not dry_run:
        plan = planning(progress=tell)
    if dry_run or not plan.report.ok:
        finish(plan.report, as_json, lambda _: plan_lines(plan, dry_run))
    if not as_json:
        print("\n".join(plan_lines(plan, dry_run)), flush=True)
    if not plan.earlier_lock:
        api.require_applicable(plan)
        require_consent("Install it?", yes)
    elif plan.command:
        require_consent("Run your command?", yes)
    finish(api.onboard(plan, tell, budget=api.Budget(seconds=budget)), as_json, result_lines)
