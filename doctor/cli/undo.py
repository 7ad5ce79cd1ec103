"""`doctor undo`."""

from typing import Annotated

import typer

from doctor import api
from doctor.model.errors import InputError

from .common import JsonOption, YesOption, finish, require_consent, require_supported_system
from .progress import tell


def command(
    repair_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A repair from --list. Default: the last one that stands.")
    ] = None,
    yes: YesOption = False,
    show_list: Annotated[bool, typer.Option("--list", help="List the repairs and their backups.")] = False,
    discard_backups: Annotated[
        bool, typer.Option("--discard", help="Keep the repair and delete its backups. Without ID: of all repairs.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Take back a fix, a restore or an onboarding.

    That goes for a half-done one too. What you changed since is never overwritten.
    """
    require_supported_system()
    from doctor.render.repairs import discard_lines, repair_lines, undo_lines, undo_preview
    from doctor.repair.undo import UndoReport

    if show_list:
        if repair_id or discard_backups:
            raise InputError("--list takes neither an ID nor --discard.")
        finish(api.list_repairs(), as_json, repair_lines)
    if as_json and not yes:
        raise InputError("--json cannot ask before it changes anything: add --yes, or --list.")
    if discard_backups:
        which = f"ID {repair_id}" if repair_id else "all that has finished"
        require_consent(f"Delete the backups of {which}? After that there is no undo.", yes)
        finish(api.discard(repair_id), as_json, discard_lines)
    if not (repair := api.to_undo(repair_id)):
        finish(UndoReport(), as_json, undo_lines)
    if not as_json:
        print("\n".join(undo_preview(repair)), flush=True)
    require_consent("Undo it?", yes)
    finish(api.undo(repair.id, tell), as_json, undo_lines)
