"""Options and steps that several commands share."""

import sys
from collections.abc import Callable, Iterable
from enum import Enum
from typing import TYPE_CHECKING, Annotated, NoReturn, TypeVar

import typer

from doctor import api
from doctor.model.errors import DoctorError, InputError
from doctor.model.reports import Report
from doctor.model.snapshot import Snapshot
from doctor.render.as_json import to_json
from doctor.system import this_system

from .progress import tell

if TYPE_CHECKING:
    from doctor.render.pages.elements import Page
    from doctor.repair.plans import RepairPlan

SomeReport = TypeVar("SomeReport", bound=Report)


class Form(str, Enum):
    text = "text"
    markdown = "markdown"
    html = "html"


PYTHON_HELP = (
    "An interpreter, or the directory of an environment or a project. "
    "Default: the active environment, else this project's, else `python` on PATH."
)
PythonOption = Annotated[str | None, typer.Option("--python", metavar="PATH", help=PYTHON_HELP)]
FormOption = Annotated[Form, typer.Option("--format", case_sensitive=False, help="The form of the report.")]
_SNAPSHOT_HELP = "Work from a saved snapshot, not this machine."
SnapshotOption = Annotated[
    Snapshot | None, typer.Option(metavar="FILE", parser=lambda path: api.load_snapshot(path), help=_SNAPSHOT_HELP)
]
GpuOption = Annotated[
    str | None, typer.Option("--gpu", metavar="NAME", help='Judge for this card, such as "RTX 4090", not the one here.')
]
DriverOption = Annotated[
    str | None, typer.Option("--driver", metavar="VERSION", help="Judge for this driver, not the one here.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before changing anything.")]
PlanOption = Annotated[
    str | None, typer.Option("--plan", metavar="ID", help="Go ahead only with the plan that had this id.")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show the plan and change nothing.")]


def require_supported_system() -> None:
    if not this_system.can_be_examined():
        raise InputError("this command needs Linux or Windows. Here, compat, explain, diff and --snapshot work.")


def require_one_form(as_json: bool, form: Form) -> None:
    if as_json and form is not Form.text:
        raise InputError("--json and --format ask for two different reports; give one")


def require_consent(question: str, yes: bool) -> None:
    """Return only if the user agrees."""
    if yes:
        return
    if not sys.stdin.isatty():
        print("Nothing was changed: there is no terminal to ask on. Add --yes to go ahead.", file=sys.stderr)
        raise typer.Exit(1)
    if not typer.confirm(question):
        print("Nothing was changed.")
        raise typer.Exit(1)


def require_plan_flags(dry_run: bool, yes: bool, as_json: bool) -> None:
    if dry_run and yes:
        raise InputError("--dry-run and --yes contradict each other; give one")
    if as_json and not (dry_run or yes):
        raise InputError("--json cannot ask for consent, so it goes with --dry-run or --yes")


def roll_back_half_done(prefix: str, dry_run: bool, yes: bool) -> bool:
    """Whether a killed doctor left work there. Except in a dry run it is rolled back, since it would mislead a plan."""
    if not (repairs := api.unfinished(prefix)):
        return False
    print(f"This environment's {repairs[0].label} has not finished. It is rolled back first.", file=sys.stderr)
    if not dry_run:
        require_consent("Roll it back?", yes)
        api.recover(prefix, tell)
    return True


def carry_out(
    planned: "RepairPlan", plan_id: str | None, *, dry_run: bool, yes: bool, quiet: bool, shown: bool = False
) -> Report:
    """Show a plan and, with consent, apply it."""
    from doctor.render.plan import outcome_lines, plan_lines

    if plan_id not in (None, planned.id):
        raise DoctorError(f"the plan is now {planned.id}, not {plan_id}. Nothing was changed; see --dry-run.")
    if not (quiet or shown):
        print("\n".join(plan_lines(planned, final=dry_run)), flush=True)
    if dry_run:
        return planned.report
    if planned.plan.actions:
        planned.check()
        require_consent("Apply this plan?", yes)
    report = api.apply(planned, tell)
    if planned.plan.actions and not quiet:
        print("\n".join(outcome_lines(report)))
    return report


def page_in(form: Form, page: "Page") -> str:
    from doctor.render.pages.html import as_html
    from doctor.render.pages.markdown import as_markdown

    return as_html(page) if form is Form.html else as_markdown(page)


def finish(report: SomeReport, as_json: bool, lines: Callable[[SomeReport], Iterable[str]]) -> NoReturn:
    """Print a command's result as JSON or as its lines of text, and exit with its status."""
    if text := to_json(report) if as_json else "\n".join(lines(report)):
        print(text)
    raise typer.Exit(0 if report.ok else 1)
