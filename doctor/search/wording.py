"""Solved versions as a cure, what a search has learnt, and an account of one that found nothing."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from textwrap import shorten

from packaging.version import Version

from doctor.knowledge.builds import index_of
from doctor.model.actions import ChangePackages, Fix
from doctor.model.snapshot import Snapshot
from doctor.model.versions import release
from doctor.packages.solving.solver import NoSolution
from doctor.rules.imports.failures import lookalike
from doctor.rules.imports.wording import unknown_module
from doctor.rules.packages.remedies import SEARCH, commands_of, package_changes
from doctor.rules.packages.requirements import installed_packages, requested_packages
from doctor.rules.wording import listing, replacement_in

from .choosing.replay import Trial
from .choosing.resolver import Changes
from .choosing.shrinking import Boundary
from .choosing.strategy import NoCure
from .failures import TrialFailure

_TRIALS_SHOWN = 3
_LONGEST_REASON, _LONGEST_ADVICE = 160, 300
_GONE = re.compile(
    r"(?:no attribute|unexpected keyword argument|cannot import name|No module named|Error:(?= `\S+` was removed)) "
    r"['`]?(?P<name>\w[\w.]*\w|\w)"
)
_DEPRECATION = re.compile(r"(?m)^.*(?:Deprecat\w*|Future)Warning: (?P<text>.*(?:\n(?!  \S|\S+:\d+: ).+){0,2})")


def actions_for(changes: Changes, snapshot: Snapshot) -> tuple[ChangePackages, ...]:
    """One action for each installer and index."""
    by_index: dict[str, list[str]] = {}
    for package in changes:
        by_index.setdefault(index_of(package.name, package.version), []).append(package.pin)
    return tuple(
        action for index, pins in by_index.items() for action in package_changes(pins, snapshot, index_url=index)
    )


def version_risks(changes: Changes, snapshot: Snapshot, requested: Collection[str]) -> tuple[str, ...]:
    """Another version of a framework, or of what the user asked for, makes a cure risky."""
    frameworks = {stack.package for stack in snapshot.stacks if stack.framework}
    installed = installed_packages(snapshot)
    return tuple(
        f"This changes {old.label} to {new.version}; your code may behave differently."
        for new in changes
        if (old := installed.get(new.name)) and (new.name in requested or new.name in frameworks)
    )


def searched_cure(changes: Changes, proof: str, snapshot: Snapshot, taught: Iterable[str] = ()) -> Fix:
    if not changes:
        return refusal("it did not fail when it was tried again, so there is nothing to search for.")
    risks = version_risks(changes, snapshot, requested_packages(snapshot))
    risks += tuple(f"{p.label} has no wheel, so its own code runs to build it." for p in changes if p.is_source)
    sizes = [package.size for package in changes]
    return Fix(
        method=SEARCH,
        tier="risky" if risks else "safe",
        title=f"Install {listing(package.pin for package in changes)}",
        why=" ".join([*taught, f"Under these versions {proof}."]),
        actions=actions_for(changes, snapshot),
        notes=risks,
        download_bytes=None if None in sizes else sum(filter(None, sizes)),
    )


def refusal(reason: str) -> Fix:
    return Fix(method=SEARCH, tier="safe", title="Search for versions", refused=reason)


def lessons(boundaries: Iterable[Boundary], output: str) -> Iterator[str]:
    """What each release changed. `output` is that of the run that passed, and may hold a warning of the change."""
    for boundary in boundaries:
        name, working, failing, failure = boundary.name, boundary.working, boundary.failing, boundary.failure
        is_older = Version(working) < Version(failing)
        found = _GONE.search(failure.message) if failure else None
        place = (
            f"{os.path.basename(failure.own_lines[-1][0])}:{failure.own_lines[-1][1]}"
            if failure and failure.own_lines
            else None
        )
        if not is_older:
            yield f"{name} {working} is the first release that works."
        elif failure and found:
            user = failure.importers[-1] if failure.importers and failure.importers[-1] != name else place
            verb = "passes" if "keyword" in found[0] else "uses"
            used = f", which {user} {verb}" if user else ""
            yield f"{name} {failing} removed `{found['name']}`{used}. {working} is the last release with it."
        else:
            yield f"It fails from {name} {failing} on. {working} is the last release that works."
        if is_older and failure and (advice := _advice(failure, found and found["name"], output)):
            yield f'For a lasting cure, change the code. {name} says: "{advice}"'


def _advice(failure: TrialFailure, gone: str | None, output: str) -> str | None:
    """A warning about the same name or line, or else the error itself, if it tells what to use now."""
    marks = [rf"\b{re.escape(gone.rpartition('.')[2])}\b"] if gone else []
    marks += [re.escape(f"{path}:{line}:") for path, line in failure.own_lines[-1:]]
    warnings = (found for found in _DEPRECATION.finditer(output) if any(re.search(mark, found[0]) for mark in marks))
    said = (*(found["text"] for found in warnings), failure.message.partition(": ")[2])
    return next((shorten(text, _LONGEST_ADVICE) for text in map(replacement_in, said) if text), None)


def why_no_cure(result: NoCure, step: Trial, snapshot: Snapshot, reason: str = "") -> str:
    """`step` holds the changes that got the command on to a later failure."""
    if not result.failures:
        return reason
    (_, first), *others = result.failures
    years = sorted({trial.year for trial, failure in others if trial.year and failure.is_like(first)})
    otherwise = [(trial, failure) for trial, failure in others if not failure.is_like(first)]
    is_command = bool(first.loaded or first.own_lines)
    lines = []
    if reason or any(failure.is_inconclusive for _, failure in result.failures):
        lines.append(reason or "no versions were found that work.")
    elif is_command and years and not first.missing_module and not first.message.startswith("ImportError"):
        verdict = "the fault is probably in the program or its input"
        if not first.is_past_the_imports:  # what is lacking may have gone before this Python's first wheels
            python = release(snapshot.environment.python.version)
            verdict = f"the program has a bug, or needs still older releases, and perhaps a Python before {python}"
        lines.append(
            f"it fails the same way under the versions of {listing(map(str, years), len(years))}, so {verdict}."
        )
        moved = {name for trial, _ in others for name in trial.versions}
        frameworks = {stack.package for stack in snapshot.stacks if stack.framework}
        if stayed := sorted(frameworks.intersection(first.loaded or frameworks) - moved):
            lines.append(f"No other release of {listing(stayed)} was tried. --as-of DAY tries that too.")
    elif first.loaded == () and first.own_lines and not (first.missing_module or first.suspects or step.changes):
        lines.append("it imports no installed package before it fails, so the fault is in the program or its input.")
    else:
        lines.append("no versions were found that work.")
    shown = sorted(otherwise or ([] if is_command and years else others), key=lambda pair: not pair[1].is_inconclusive)
    for trial, failure in shown[:_TRIALS_SHOWN]:
        tried = trial.reason if len(trial.changes) > 2 and trial.reason else trial.label
        lines.append(f"Tried {tried}: {shorten(failure.message, _LONGEST_REASON)}")
    if len(others) > len(shown[:_TRIALS_SHOWN]):
        lines.append(f"--verbose shows all {len(others)} trials.")
    if result.conflict and not others:
        lines.append(reason_of(result.conflict))
    if step.changes and not reason:
        lines[0] = f"with {step.label} it gets further, to {first.message}. From there {lines[0]}"
        lines += ["To take that first step:", *commands_of(searched_cure(step.changes, "", snapshot), snapshot)]
    return "\n".join([*lines, *_about_a_missing_module(first, snapshot)])


def _about_a_missing_module(failure: TrialFailure, snapshot: Snapshot) -> Iterator[str]:
    module = failure.missing_module
    if not module or "." in module or failure.missing:
        return
    if meant := lookalike(module, snapshot):  # strangers publish packages under such names
        yield f"{module} may be a misspelling of {meant}, which is installed."
    else:
        yield unknown_module(module)


def reason_of(conflict: NoSolution) -> str:
    """uv's explanation as one paragraph."""
    return " ".join(word for word in conflict.reason.split() if word.isascii())
