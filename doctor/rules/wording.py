"""Phrases that several checks share."""

import re
from collections.abc import Iterable, Sequence

from doctor.model import paths
from doctor.model.commands import unset_variable
from doctor.model.finding import Finding, Severity
from doctor.model.loading import Need
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Snapshot

from .clusters import unload_module_advice

_HOW_FOUND = {
    "RPATH": "through an RPATH",
    "RUNPATH": "through a RUNPATH",
    "cache": "through the loader's cache",
    "default": "in a default directory",
    "application": "beside python.exe",
    "beside": "beside the file that is being loaded",
    "add_dll_directory": "in a directory from os.add_dll_directory",
    "system": "in one of Windows' own directories",
    "PATH": "on PATH",
}


def listing(names: Iterable[str], most: int = 3) -> str:
    """Gives "a, b and c", or "a, b, c and 4 more"."""
    items = list(dict.fromkeys(names))
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def replacement_in(message: str) -> str | None:
    """A package's words on a removed name, as far as the sentence that says what to use now. None if none does."""
    words = " ".join(re.sub(r"^.* has no attribute .*\n", "", message).split())
    found = re.search(r"(?i)\b(?:instead|renamed|use|replaced|moved to|in favou?r of)\b.*?(?:\.(?= )|$)", words)
    return words[: found.end()] if found else None


def effect(needs: Sequence[Need], snapshot: Snapshot) -> str:
    """What the user sees, to follow the name of the stack."""
    times = {need.when for need in needs}
    if not any(need.certain for need in needs):
        return "can fail, depending on the order of imports"
    if "import" in times:
        return "cannot be imported"
    if "gpu" in times:
        return "cannot use the GPU" if snapshot.driver.has_hardware else "could not use a GPU, if there were one"
    return "imports, but some of its features will fail"


def where_set(variable: str, value: str, snapshot: Snapshot) -> str:
    setting = snapshot.shell.setting(variable, value)
    return f"set in {setting.place}" if setting else "set in no start-up file that we read"


def harmful_variable(
    name: str, finding_id: str, severity: Severity, summary: str, snapshot: Snapshot, *facts: str
) -> Finding:
    value = snapshot.shell.variables[name]
    unset = unset_variable(name, snapshot.host.system)
    return Finding(
        id=finding_id,
        severity=severity,
        summary=summary,
        evidence=(f"{name}={value}, {where_set(name, value, snapshot)}", *facts),
        remedy=Remedy("Correct or remove it where it is set. To drop it in this shell:", unset),
    )


def search_entry(need: Need, snapshot: Snapshot) -> str:
    """The entry of LD_LIBRARY_PATH or LD_PRELOAD, as the user wrote it, that gave this need its library."""
    if need.library is None or need.via not in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        return ""
    if need.via == "LD_PRELOAD":
        entries = (p.name for p in snapshot.libraries.preloads if p.library and p.library.path == need.library.path)
        return next(entries, need.library.path)
    directory = paths.dirname(need.library.path)
    entries = (entry.path for entry in snapshot.libraries.search_path if paths.normpath(entry.path) == directory)
    return next(entries, directory)


def take_off_search_path(entry: str, variable: str, snapshot: Snapshot) -> str:
    """The advice for an entry of LD_LIBRARY_PATH or LD_PRELOAD that does harm."""
    return unload_module_advice(entry, snapshot) or f"Take {entry} off {variable}."


def how_found(need: Need, snapshot: Snapshot) -> str:
    if entry := search_entry(need, snapshot):
        return f"{entry} is on {need.via}, {where_set(need.via, entry, snapshot)}"
    return f"the loader finds {need.name} {_HOW_FOUND.get(need.via, 'by its path')}"


def need_line(need: Need) -> str:
    """Who needs what, and what is wrong with what it gets."""
    start, library = f"{paths.basename(need.by)} needs {need.name}", need.library
    if library is None:
        return f"{start}: not found"
    if library.defect and need.via == "path":
        return f"{library.path} cannot be loaded: {library.defect}"
    if library.defect:
        return f"{start} and gets {library.path}, but {library.defect}"
    if library.stub:
        return f"{start} and gets {library.path}, a stub that is only for linking"
    other = f", which is really {library.soname}" if library.soname not in ("", need.name) else ""
    if need.missing_versions:
        return f"{start} and gets {library.path}{other}: version {listing(need.missing_versions)} not found"
    lacks = f": it lacks {listing(need.missing_symbols)}" if need.missing_symbols else ""
    return f"{start} and gets {library.path}{other}{lacks}"
