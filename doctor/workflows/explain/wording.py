"""What to say of an exception for which no message is known."""

import re
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from doctor.knowledge.modules import distribution_for
from doctor.knowledge.signatures import FAILED_ID
from doctor.model.finding import Finding, Severity
from doctor.model.imports import ImportStep
from doctor.model.remedy import Remedy, sh
from doctor.model.secrets import redact
from doctor.rules.wording import listing

from .exceptions import LoggedException
from .reading import Log

IMPORT_BROKEN = "import-broken"
BUILD_FAILED = "build-failed"
_OF_A_PACKAGE = re.compile(r"-packages|\.pyx$")  # and not of the standard library
_UNPACKED_SOURCE = re.compile(r"pip-(?:install|wheel|build)-\w+[/\\]([\w.-]+?)(?:_[0-9a-f]{32})?[/\\]")
_UNDECIDED = "The log does not show whether the installed versions, the program or its data are at fault."


def chain_around(exception: LoggedException, exceptions: Sequence[LoggedException]) -> Sequence[LoggedException]:
    """The exception with those that led to it, and those that were raised while it was handled."""
    first = last = exceptions.index(exception)
    while first and exceptions[first].is_chained:
        first -= 1
    while last + 1 < len(exceptions) and exceptions[last + 1].is_chained:
        last += 1
    return exceptions[first : last + 1]


def packages_on_the_way(chain: Sequence[LoggedException]) -> list[str]:
    """By the names under which they are imported, from the program inwards."""
    names = (step.top_level for step in _steps(chain) if _OF_A_PACKAGE.search(step.path))
    return list(dict.fromkeys(filter(None, names)))


def route_of(chain: Sequence[LoggedException]) -> tuple[str, ...]:
    packages = packages_on_the_way(chain)
    return (f"the traceback passes through {', then '.join(packages)}",) if packages else ()


def finding_of(exception: LoggedException, chain: Sequence[LoggedException]) -> Finding:
    fault, blame = exception.fault, exception.blame
    # A line alone does not show that the program died.
    severity: Severity = "warning" if blame in ("refused", "misfit") and not fault.chain else "error"
    is_environment = blame in ("unpickled", "missing", "raised", "refused", "misfit")
    return Finding(
        id=IMPORT_BROKEN if is_environment else FAILED_ID,
        severity=severity if is_environment or fault.chain or exception.advice else "info",
        summary=redact(_summary_of(exception, packages_on_the_way(chain))),
        evidence=(*(f"it fails at {_place(step)}" for step in fault.chain[-1:]), *route_of(chain)),
        remedy=_remedy_of(exception, chain),
    )


def failed_build(finding: Finding, exceptions: Sequence[LoggedException], log: Log) -> Finding:
    """The installer's message, with the package and the exception of its build where the log has them."""
    paths = (_UNPACKED_SOURCE.search(step.path) for step in _steps(exceptions))
    names = finding.packages or [found[1] for found in paths if found]
    summary = f"{finding.summary} The package is {names[0]}." if names else finding.summary
    # The exception of a program that started the installer says only that the build failed.
    raised = [exception for exception in exceptions if exception.blame != "relayed" and not exception.script]
    cause = next((exception for exception in raised if exception.blame == "missing"), raised[0] if raised else None)
    if cause is None:
        return replace(finding, summary=summary)
    remedy, evidence = finding.remedy, (f"{log.place(cause.line)}: {cause.quote}", *finding.evidence)
    if cause.fault.problem == "no-module":
        provider = distribution_for(cause.fault.module or "")
        remedy = Remedy(
            "The installer builds in an environment of its own, which lacks that module. Install it, and then "
            "the package with --no-build-isolation.",
            sh(shlex.join(["python", "-m", "pip", "install", provider.requirement, "wheel"])) if provider else None,
        )
    return replace(
        finding, summary=f"{summary} The build ends in {cause.quote[:200]}", evidence=evidence, remedy=remedy
    )


def _steps(chain: Sequence[LoggedException]) -> list[ImportStep]:
    return [step for exception in reversed(chain) for step in exception.fault.chain]


def _place(step: ImportStep) -> str:
    return f"{step.path}:{step.line}" if step.line else step.path


def _summary_of(exception: LoggedException, packages: list[str]) -> str:
    fault = exception.fault
    who = (fault.chain[-1].top_level or "The program") if fault.chain else "Some code"
    inside = f" in {packages[-1]}" if packages else ""
    inside += f", by way of {listing(reversed(packages[:-1]), 4)}," if packages[1:] else ""
    if exception.blame == "unpickled":
        return (
            f"A saved object does not load{inside.rstrip(',')}. It was probably saved under other versions, "
            f"or by a program with other modules: {fault.message[:200]}"
        )
    if exception.blame == "own":
        return f"The program fails to import from one of its own files: {fault.message}"
    if fault.problem == "no-module":
        return f"{who} imports {fault.module}, which is not installed."
    if fault.problem == "no-name":
        return f"{who} needs {fault.name} from {fault.module or 'a module'}, whose installed version lacks it."
    if exception.blame == "raised":
        return f"The import of {fault.root or 'a package'} fails: {fault.message}"
    if exception.blame == "refused":
        return f"{who} needs a package that is absent, or of another version: {fault.message}"
    failure = f"The program fails{inside} with {fault.message[:200].rstrip('.:? ')}."
    if fault.chain and "transformers_modules" in fault.chain[-1].path:
        return f"{failure} That code came with a model, and may have been written for another release of transformers."
    if exception.blame == "misfit" and not fault.chain:
        return f"{failure} That usually means a package of another version. Its traceback would show which."
    if exception.blame == "misfit":
        return f"{failure} An installed package asks for that, so two packages probably do not fit together."
    if exception.blame == "unclear":
        return f"{failure} It was written for another version of a package, or it has a bug."
    if exception.blame == "bare":
        return f"The log has {fault.message.partition(':')[0]} without its traceback, which would show who raised it."
    return f"{failure} {_UNDECIDED}"


def _remedy_of(exception: LoggedException, chain: Sequence[LoggedException]) -> str:
    module = exception.fault.module if exception.fault.problem == "no-module" else None
    holder = distribution_for(module) if module and "." not in module else None
    aim = f"{holder.requirement} holds it. To install what is lacking" if holder else "To search for versions that work"
    if script := chain[-1].script:
        command = sh(redact(shlex.join(["doctor", "fix", "--", "python", script])))
        return Remedy(f"{aim}, run this, with the program's own arguments at its end:", command)
    is_in_own_code = exception.fault.chain and not exception.fault.root  # no package's import would show it
    if exception.blame in ("missing", "raised") and not holder and not is_in_own_code:
        opening = "To search for versions that work together, run this in the same environment:"
        return Remedy(opening, sh("doctor fix --live"))
    return f"{aim}, give your command after `doctor fix --`."
