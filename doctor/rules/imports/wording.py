"""Puts a failing import into words. It needs no snapshot, but says more with one."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from doctor.model import paths
from doctor.model.finding import Finding, Severity
from doctor.model.imports import ImportFault, ImportStep
from doctor.model.snapshot import Snapshot
from doctor.model.versions import release
from doctor.rules.packages.requirements import Pin
from doctor.rules.wording import listing, replacement_in

from .absent import requirement_of
from .failures import ImportFailure, lacking_packages, lookalike, package_of, root_modules

_MOST_OTHER_FAULTS = 3
_LIBRARY = re.compile(r"[\w+.-]+\.(?:so(?:\.\d+)*|dll)\b")
_EXTENSIONS_OF_PYTHON = {
    "_bz2": "bzip2",
    "_ctypes": "libffi",
    "_curses": "ncurses",
    "_lzma": "xz",
    "_sqlite3": "SQLite",
    "_ssl": "OpenSSL",
    "_tkinter": "Tk",
}


def import_finding(failure: ImportFailure, snapshot: Snapshot) -> Finding:
    fault = failure.faults[0]
    names = [failure.pins[0].name] if failure.pins else []
    names += [package.name for package in (failure.dependency, failure.importer) if package]
    return Finding(
        id="import-broken",
        severity=severity_of(failure, snapshot),
        summary=f"{what_fails(failure, snapshot)}: {_reason(failure, snapshot)}.",
        evidence=(*import_evidence(failure, snapshot), *map(pin_line, failure.pins)),
        remedy=_remedy(failure, snapshot),
        culprit=next(iter(names), None),
        packages=tuple(dict.fromkeys(names or [one.package for one in lacking_packages(failure, snapshot)])),
        libraries=tuple(dict.fromkeys(_LIBRARY.findall(fault.message))),
        paths=tuple(step.path for step in fault.chain[-1:]),
        affects=affected_packages(failure, snapshot),
    )


def severity_of(failure: ImportFailure, snapshot: Snapshot) -> Severity:
    """An error where it stops the scripts that the user named or, with none, the import of a package.

    Many users of a library never run its command, so a command that cannot start is a warning unless it is required.
    """
    imports = snapshot.imports
    roots = {fault.root for fault in failure.faults}
    if imports.scripts:
        required = {module for name in imports.required for module in imports.roots.get(name, ())}
        return "error" if roots & {*imports.scripts, *required} else "warning"
    lesser = {command.module for command in imports.commands.values() if command.package not in imports.required}
    return "warning" if roots <= lesser and roots.isdisjoint(root_modules(snapshot)) else "error"


def affected_packages(failure: ImportFailure, snapshot: Snapshot) -> tuple[str, ...]:
    """The first package on the way to each fault: the one that the user, or the user's script, asked for."""
    names = []
    for fault in failure.faults:
        modules = [fault.root if fault.root not in snapshot.imports.scripts else None, *(s.module for s in fault.chain)]
        names += [package.name for module in modules if (package := package_of(module, snapshot))][:1]
    return tuple(dict.fromkeys(names))


def what_fails(failure: ImportFailure, snapshot: Snapshot) -> str:
    """Such as "train.py cannot start", or "gensim 4.3.2 cannot be imported"."""
    imports = snapshot.imports
    roots = list(dict.fromkeys(fault.root for fault in failure.faults))
    if scripts := [paths.basename(root) for root in roots if root and root in imports.scripts]:
        return f"{listing(scripts)} cannot start"
    main = root_modules(snapshot)
    commands = [name for name, command in imports.commands.items() if command.module in roots]
    if commands and main.isdisjoint(roots):
        return f"The {'command' if len(commands) == 1 else 'commands'} {listing(commands)} cannot start"
    labels = [_label(root, snapshot) for root in roots if root and (root in main or not main)]
    return f"{listing(labels)} cannot be imported" if labels else "The program cannot start"


def import_evidence(failure: ImportFailure, snapshot: Snapshot) -> Iterator[str]:
    fault = failure.faults[0]
    if fault.chain:
        yield f"{place(fault.chain[-1])}: {fault.message}"
    else:
        yield fault.message
    if len(chain := _chain(fault)) > 1:
        yield "the chain of imports: " + " > ".join(chain)
    others = {other.message: other for other in failure.faults if other.message != fault.message and other.chain}
    for other in list(others.values())[:_MOST_OTHER_FAULTS]:
        yield f"{place(other.chain[-1])}: {other.message}"
    if failure.dependency and not failure.pins:
        yield f"{failure.dependency.label} is in {failure.dependency.location}"
    if snapshot.imports.trials and any(one.observed for one in failure.faults):
        yield "a real import showed this"


def unknown_module(module: str) -> str:
    return (
        f"No package is known to provide {module}, and one of that name on the index may be a stranger's. "
        "If the module is your own, put its folder on PYTHONPATH. Otherwise see where the program's authors get it."
    )


def adapt_or_go_back(package: str, advice: Iterable[str | None]) -> str:
    quotes = [f"{package} says: {replacement_in(text) or text}" for text in dict.fromkeys(advice) if text]
    return "\n".join([f"Use the version of {package} that your code was written for, or adapt the code.", *quotes])


def pin_line(pin: Pin) -> str:
    found = f"{pin.found.version} is in {pin.found.location}" if pin.found else "it is not installed"
    return f"{pin.by.label} {'requires' if pin.declared else 'does not say so, but needs'} {pin.text}; {found}"


def place(step: ImportStep) -> str:
    if step.cell is not None:
        return f"{step.path}, cell {step.cell}, line {step.line}"
    return f"{step.path}:{step.line}" if step.line else step.path


def _chain(fault: ImportFault) -> list[str]:
    """Of several modules of one package in a row, the first and the last."""
    names = [step.module or paths.basename(step.path) for step in fault.chain]
    runs = [list(run) for _, run in groupby(names, key=lambda name: name.partition(".")[0])]
    return [name for run in runs for name in dict.fromkeys([run[0], run[-1]])]


def _label(module: str, snapshot: Snapshot) -> str:
    package = package_of(module, snapshot)
    return package.label if package else module.partition(".")[0]


def _importer(failure: ImportFailure, snapshot: Snapshot) -> str:
    fault = failure.faults[0]
    lacking = (fault.module or "").partition(".")[0]
    last = next((step for step in reversed(fault.chain) if step.top_level != lacking), None)
    if failure.importer:
        name = failure.importer.label
    elif last:
        name = last.top_level or paths.basename(last.path)
    else:
        return "it"
    return "it" if what_fails(failure, snapshot).startswith(f"{name} cannot") else name


def _reason(failure: ImportFailure, snapshot: Snapshot) -> str:
    fault, importer = failure.faults[0], _importer(failure, snapshot)
    module = fault.module or ""
    owner = _owner(failure, snapshot)
    if fault.problem == "no-name":
        name = f"{module}.{fault.name}" if module else fault.name
        return f"{importer} needs {name}, which {owner or module.partition('.')[0]} does not have"
    absent = list(dict.fromkeys(one.module or "" for one in failure.faults if one.problem == "no-module"))
    if len(absent) > 1 and not owner:
        return f"{importer} imports {listing(absent)}, which are not installed"
    if fault.problem == "no-module" and fault.module_path:
        return f"{importer} imports {module}, which is not on the search path"
    if fault.problem == "no-module":
        return f"{importer} imports {module}, which {f'{owner} does not have' if owner else 'is not installed'}"
    if fault.problem == "timed-out":
        return f"{importer} hangs ({fault.message})"
    if fault.problem == "crashed":
        return f"{importer} crashes ({fault.message})"
    return f"{importer} raises {fault.message.rstrip('. ')}"


def _owner(failure: ImportFailure, snapshot: Snapshot) -> str | None:
    """What should hold the module or the name."""
    fault, python = failure.faults[0], snapshot.environment.python
    if failure.dependency:
        return failure.dependency.label
    in_stdlib = fault.module_path and python.stdlib and paths.is_inside(fault.module_path, python.stdlib)
    if (in_stdlib and "-packages" not in (fault.module_path or "")) or fault.module in _EXTENSIONS_OF_PYTHON:
        return f"Python {release(python.version)}" if python.version else "this Python"
    return None


def _remedy(failure: ImportFailure, snapshot: Snapshot) -> str:
    fault = failure.faults[0]
    if library := _EXTENSIONS_OF_PYTHON.get(fault.module or ""):
        return f"This Python was built without {library}. Install another, or add {library}'s headers and rebuild it."
    is_absent = fault.problem == "no-module" and not failure.dependency
    if is_absent and fault.module_path:
        return f"{fault.module_path} is your own. Add the folder that holds {fault.module} to PYTHONPATH."
    if lacking := [requirement_of(provider, snapshot) for provider in lacking_packages(failure, snapshot)]:
        return f"Install {listing(lacking, len(lacking))}."
    if is_absent and not failure.importer and (meant := lookalike(fault.module or "", snapshot)):
        return f"Check the spelling: {meant} is installed."
    if failure.dependency and fault.root in snapshot.imports.scripts and not failure.importer:
        return adapt_or_go_back(failure.dependency.name, [one.advice for one in failure.faults])
    importer = failure.importer.name if failure.importer else _importer(failure, snapshot)
    if failure.dependency or fault.problem == "no-name":
        owner = failure.dependency.name if failure.dependency else (fault.module or "").partition(".")[0]
        if failure.dependency is None and _owner(failure, snapshot):
            owner = "Python"
        return f"Use versions of {owner or 'its dependency'} and {importer} that were released at about the same time."
    if fault.problem == "no-module":
        return unknown_module(fault.module or "")
    return f"Run `import {fault.root}` to see the whole error." if fault.root and "/" not in fault.root else ""
