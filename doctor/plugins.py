"""The plugin API. Built-in checks and fixes are declared just as anyone else's."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, convert, to_builtins

from doctor.model.actions import Fix
from doctor.model.finding import Finding, Kind
from doctor.model.log import log
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Failure, Snapshot

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from doctor.target import Target

CheckFunction = Callable[[Snapshot], Iterable[Finding]]
FixFunction = Callable[[Finding, Snapshot], Iterable[Fix]]
ProbeFunction = Callable[["Target", Snapshot], object]
Plugin = TypeVar("Plugin")
# Each module of these packages is a plugin, so a diagnosis does not depend on the doctor's own installed metadata.
_BUILT_IN = ("doctor.checks", "doctor.fixes")


class Check(Struct, frozen=True):
    name: str
    ids: tuple[str, ...]
    doc: str
    run: CheckFunction


class Fixer(Struct, frozen=True):
    name: str
    ids: tuple[str, ...]
    run: FixFunction


class Probe(Struct, frozen=True):
    name: str
    run: ProbeFunction


def check(*ids: str) -> Callable[[CheckFunction], Check]:
    """Declare a check and the finding ids that it may report."""
    from inspect import getdoc  # slow to import, and the process that probes needs no check

    return lambda function: Check(function.__name__, ids, getdoc(function) or "", function)


def fixer(*ids: str) -> Callable[[FixFunction], Fixer]:
    """Declare a function that offers cures for findings with these ids."""
    return lambda function: Fixer(function.__name__, ids, function)


def probe(name: str) -> Callable[[ProbeFunction], Probe]:
    """Declare a function that reads the target. What it returns is kept, as JSON, in `snapshot.facts[name]`."""
    return lambda function: Probe(name, function)


def load_checks() -> tuple[list[Check], list[Failure]]:
    return load_plugins("doctor.checks", Check)


def load_fixers() -> tuple[list[Fixer], list[Failure]]:
    return load_plugins("doctor.fixes", Fixer)


@cache
def kinds() -> dict[str, Kind]:
    """The record of every finding id. An id that a plugin reports with no record is described by its check."""
    described = {
        finding_id: Kind(
            id=finding_id, title=" ".join((c.doc or c.name).partition("\n\n")[0].split()), explanation=c.doc
        )
        for c in load_checks()[0]
        for finding_id in c.ids
    }
    declared = {kind.id: kind for kind in reversed(load_plugins("doctor.checks", Kind)[0])}
    return dict(sorted((described | declared).items()))


def kind_of(finding_id: str) -> Kind:
    return kinds().get(finding_id) or Kind(id=finding_id, title=finding_id)


def validated(results: Iterable[Plugin], wanted: type[Plugin]) -> list[Plugin]:
    """What a check or a fixer made. The round trip refuses a malformed result here, and not later in a report."""
    return [convert(to_builtins(result, builtin_types=(Remedy,)), wanted) for result in results]


def describe_crash(error: BaseException) -> str:
    """One line for the report. `--verbose` shows the traceback."""
    import traceback

    log("".join(traceback.format_exception(error)).rstrip())
    return f"{type(error).__name__}: {error}"


def load_plugins(group: str, wanted: type[Plugin]) -> tuple[list[Plugin], list[Failure]]:
    """The objects of this type in an entry point group. An entry point names one, or a module with any number."""
    plugins: list[Plugin] = []
    failures = []
    for name, load, is_built_in in _sources(group):
        try:
            loaded = load()
            members = vars(loaded).values() if isinstance(loaded, ModuleType) else [loaded]
            found = [member for member in members if isinstance(member, wanted)]
            if not found and not is_built_in and wanted is not Kind:
                raise TypeError(f"it holds no {wanted.__name__.lower()}")
            plugins += [plugin for plugin in found if plugin not in plugins]
        except (Exception, SystemExit) as error:
            failures.append(Failure(f"plugin {name}", describe_crash(error)))
    return plugins, failures


def _sources(group: str) -> list[tuple[str, Callable[[], object], bool]]:
    files = sorted(os.listdir(import_module(group).__path__[0])) if group in _BUILT_IN else ()
    names = [file.removesuffix(".py") for file in files if file.endswith(".py") and file[0].isalpha()]
    return [
        *((name, partial(import_module, f"{group}.{name}"), True) for name in names),
        *((point.name, point.load, False) for point in _entry_points() if point.group == group),
    ]


@cache
def _entry_points() -> list["EntryPoint"]:
    # importlib.metadata takes a tenth of a repeated diagnosis, and most installations have no plugin.
    places = [place for entry in sys.path if os.path.isdir(place := entry or ".") and os.access(place, os.R_OK)]
    files = (f"{place}/{name}/entry_points.txt" for place in places for name in os.listdir(place) if "-info" in name)
    for path in (file for file in files if os.access(file, os.R_OK)):
        with open(path, "rb") as file:
            if b"[doctor." in file.read():
                from importlib.metadata import distributions

                return [point for distribution in distributions() for point in distribution.entry_points]
    return []
