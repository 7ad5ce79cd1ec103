"""Reads a failure for what orders a search: who failed, and whose version may be at fault."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from doctor.knowledge.modules import Provider
from doctor.model import paths
from doctor.model.finding import Finding
from doctor.model.imports import ImportFault, ImportStep
from doctor.model.snapshot import Snapshot
from doctor.packages.headless import for_this_machine
from doctor.probes.python.own_modules import with_own_file
from doctor.rules.grouping import grouped
from doctor.rules.imports.absent import providers_for
from doctor.rules.imports.failures import import_failures, lacking_packages, providers_of
from doctor.rules.imports.tracebacks import fault_of, read_step, read_tracebacks
from doctor.rules.imports.wording import import_finding
from doctor.rules.libraries.causes import is_for_other_host
from doctor.rules.packages.requirements import installed_packages, pins_below, tightest
from doctor.system.programs import Ending
from doctor.target import this_machine

_LAUNCHER = re.compile(r"ChildFailedError|CalledProcessError|ProcessExitedException")
_SOMETHING_LACKING = re.compile(r"(?:Import|ModuleNotFound|Attribute|Type|Syntax)Error|crashed|status -|[Ii]nstall")
_INSIDE_AN_IMPORT = re.compile(r"-packages.*, in <module>")
_CRASH_REPORT = "most recent call first"
_LINES_READ = 60


class TrialFailure(Struct, frozen=True, kw_only=True):
    """Why one set of versions fails."""

    message: str
    place: str | None = None  # the module in which it fails, or the program's own line
    own_lines: tuple[tuple[str, int], ...] = ()  # the program's files and lines on the way there, the outermost first
    importers: tuple[str, ...] = ()  # the packages on the way there, the outermost first
    suspects: tuple[str, ...] = ()  # the likeliest first
    loaded: tuple[str, ...] | None = ()  # the packages that a command has imported; None where that is unknown
    missing_module: str | None = None
    lacking: tuple[str, ...] = ()  # the packages in which a module or a name was not found
    missing: dict[str, str] = {}  # the packages known to be lacking, each with its constraint
    broken_pins: dict[str, str] = {}  # of the importers and their dependencies: a name, and its constraint
    host: str | None = None  # where the first suspect is an extension that was built for another release of this
    is_past_the_imports: bool = False  # no import was under way, and no module, name or argument is lacking
    is_inconclusive: bool = False  # the trial could not be held, or the sandbox may be the cause

    @property
    def signature(self) -> tuple[str | None, str]:
        """The same for the same failure under other versions."""
        return self.place, re.sub(r"\S*[/\\]\S*|\d+(\.\w+)*", "", self.message)

    def is_like(self, other: "TrialFailure") -> bool:
        """Releases word one fault differently, but the program meets it in the same line."""
        return self.signature == other.signature or (bool(self.own_lines) and self.own_lines == other.own_lines)

    def is_beyond(self, other: "TrialFailure") -> bool:
        pairs = zip(self.own_lines, other.own_lines, strict=False)
        return next((ours[0] == theirs[0] and ours > theirs for ours, theirs in pairs if ours != theirs), False)


def failure_of_finding(finding: Finding, snapshot: Snapshot) -> TrialFailure:
    stack = snapshot.stack(finding.culprit)
    if stack and is_for_other_host(stack, snapshot):
        message = f"{stack.label} was built for another {stack.host}"
        pair = (stack.package, stack.host)
        return TrialFailure(message=message, importers=(stack.package,), suspects=pair, host=stack.host)
    for cause in import_failures(snapshot):
        if not cause.importer and import_finding(cause, snapshot).summary == finding.summary:
            failure = failure_of_fault(cause.faults[0], snapshot)
            return replace(failure, missing=failure.missing | _to_install(lacking_packages(cause, snapshot)))
    for fault in (fault for failure in import_failures(snapshot) for fault in failure.faults):
        failure = failure_of_fault(fault, snapshot)
        if finding.id != "numpy-abi" and not set(failure.importers[:1]).isdisjoint(finding.affects):
            return replace(failure, suspects=tuple(dict.fromkeys([*finding.suspects, *failure.suspects])))
    importers = tuple(name for name in finding.affects or finding.suspects if name in installed_packages(snapshot))
    suspects = tuple(dict.fromkeys([*finding.suspects, *finding.packages, *importers]))
    return _with_pins(TrialFailure(message=finding.summary, importers=importers, suspects=suspects), snapshot)


def failure_of_fault(fault: ImportFault, snapshot: Snapshot, output: str = "") -> TrialFailure:
    """`output` is the end of what the program printed."""
    said = "\n".join(line for line in output.splitlines() if not line.startswith(" "))  # beside its traceback
    providers = snapshot.imports.providers
    importers = [name for step in fault.chain for name in _owners(step, snapshot)]
    named = providers_of(fault.module, providers) if fault.module else _named_in(f"{fault.message}\n{said}", snapshot)
    last = fault.chain[-1] if fault.chain else None
    module = fault.module if fault.problem == "no-module" else None
    failure = TrialFailure(
        message=fault.message,
        place=(f"{last.path}:{last.line}" if _is_own(last, snapshot) else last.module) if last else None,
        own_lines=tuple((step.path, step.line) for step in fault.chain if _is_own(step, snapshot)),
        importers=tuple(dict.fromkeys(importers)),
        suspects=tuple(dict.fromkeys([*named, *reversed(importers)])),
        missing_module=module,
        lacking=providers_of(fault.module, providers),
        missing=_to_install(providers_for(fault, snapshot, output)),
    )
    return _with_pins(failure, snapshot)


def failure_of_run(ending: Ending, snapshot: Snapshot) -> TrialFailure:
    """What the output of a program that failed says."""
    search_path = snapshot.environment.python.path
    lines = ending.stdout.splitlines()
    faults = read_tracebacks(ending.stdout, search_path)
    faults = [fault for fault in faults if not _LAUNCHER.search(fault.message)] or faults
    if _CRASH_REPORT in ending.stdout:
        frames = ending.stdout.rpartition("Current thread")[2].partition("\n\n")[0].splitlines()
        chain = tuple(filter(None, (read_step(line, search_path) for line in reversed(frames))))
        fault = fault_of(f"it crashed with status {ending.status}", chain)
    elif faults:
        fault = faults[-1]
    else:
        last_line = next((line.strip() for line in reversed(lines) if line.strip()), "it printed nothing")
        fault = fault_of(f"exit status {ending.status}: {last_line[:300]}", ())
    end = "\n".join(lines[-_LINES_READ:])
    is_past = not _SOMETHING_LACKING.search(fault.message) and not _INSIDE_AN_IMPORT.search(end)
    return replace(failure_of_fault(with_own_file(fault, this_machine()), snapshot, end), is_past_the_imports=is_past)


def _to_install(providers: Iterable[Provider]) -> dict[str, str]:
    return {for_this_machine(provider.package): provider.constraint for provider in providers}


def _is_own(step: ImportStep, snapshot: Snapshot) -> bool:
    return "-packages" not in step.path and not _is_stdlib(step, snapshot) and not step.path.endswith((".pyx", ".pxi"))


def _is_stdlib(step: ImportStep, snapshot: Snapshot) -> bool:
    stdlib = snapshot.environment.python.stdlib
    return bool(stdlib) and paths.is_inside(step.path, stdlib) and "-packages" not in step.path


def _owners(step: ImportStep, snapshot: Snapshot) -> tuple[str, ...]:
    return () if _is_stdlib(step, snapshot) else providers_of(step.module, snapshot.imports.providers)


def _named_in(text: str, snapshot: Snapshot) -> list[str]:
    """The installed packages that a message names, by their own names or by those of their modules."""
    words = re.findall(r"[A-Za-z][\w.-]*\w", re.sub(r"\S*[/\\]\S*", "", text))
    installed, providers = installed_packages(snapshot), snapshot.imports.providers
    named: list[str] = []
    for word in dict.fromkeys(words):
        named += [canonicalize_name(word)] if canonicalize_name(word) in installed else providers_of(word, providers)
    return [name for name in named if name not in ("pip", "uv")]  # as in the advice "pip install ..."


def _with_pins(failure: TrialFailure, snapshot: Snapshot) -> TrialFailure:
    broken = grouped((pin for pin in pins_below(failure.importers, snapshot) if not pin.met), lambda pin: pin.name)
    constraints = {name: tightest(pin.specifier for pin in pins) for name, pins in broken.items()}
    absent = {name: constraint for name, constraint in constraints.items() if not broken[name][0].found}
    # Some declared dependencies are left out on purpose.
    missing = failure.missing | absent if failure.missing_module else failure.missing
    return replace(failure, missing=missing, broken_pins=constraints)
