"""Lets a search try the packages that are named after a program's unknown imports."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from doctor.model.actions import ChangePackages, Fix
from doctor.model.errors import InputError
from doctor.model.snapshot import Snapshot
from doctor.packages.code import is_script, outside_imports, repository_of
from doctor.packages.namesakes import CAUTION, namesakes
from doctor.packages.platforms import platform_of
from doctor.packages.resolved import Resolved
from doctor.packages.specification import Specification

from .commands import day_of_code


def namesakes_for(command: Sequence[str], snapshot: Snapshot, environ: Mapping[str, str]) -> list[Resolved]:
    """Of the modules that the command's script imports, and that neither its repository nor the environment have."""
    scripts = list(filter(is_script, command))[:1]
    with suppress(InputError):  # too many files to tell which modules are the user's own
        root = repository_of(os.path.dirname("".join(scripts)) or os.curdir)[-1]
        absent = [one for one in outside_imports(root, scripts) if one.top not in snapshot.imports.providers]
        return list(namesakes(absent, day_of_code(root), Specification(), platform_of(snapshot), environ).values())
    return []


def with_caution(cure: Fix, offered: Sequence[Resolved]) -> Fix:
    pins = {pin for action in cure.actions if isinstance(action, ChangePackages) for pin in action.install}
    notes = [f"This takes {package.label}, {CAUTION}." for package in offered if package.pin in pins]
    return replace(cure, tier="risky", notes=(*cure.notes, *notes)) if notes else cure
