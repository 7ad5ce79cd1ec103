"""The parser of the command line. Each subcommand is the function `command` in the file of its name."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from doctor import __version__

GROUPS = {
    "It fails: find out why, and cure it": ("diagnose", "fix", "explain", "undo"),
    "It worked yesterday": ("changes", "restore"),
    "Set up this repository, or this machine": ("onboard", "burn-in"),
    "Before you install": ("preflight", "compat", "build"),
    "Compare machines": ("snapshot", "diff", "fleet"),
    "More": ("checks", "notebook", "mcp"),
}
COMMANDS = tuple(name for names in GROUPS.values() for name in names)


class _GroupedCommands(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The commands come before the options, each with its whole first paragraph, which the default cuts short."""
        width = max(map(len, COMMANDS))
        for title, names in GROUPS.items():
            rows = [(name.ljust(width), (self.commands[name].help or "").partition("\n\n")[0]) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)
        with formatter.section("Options"):
            formatter.write_dl([row for option in self.get_params(ctx) if (row := option.get_help_record(ctx))])


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"workstation-doctor {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="With any command: log what is probed and run, and any traceback.")
    ] = False,
) -> None:
    """Finds out why a Python environment fails, and repairs it. Start with `doctor diagnose`."""


def create_app(commands: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(cls=_GroupedCommands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name in commands:
        app.command(name)(import_module(f"{__package__}.{name.replace('-', '_')}").command)
    return app
