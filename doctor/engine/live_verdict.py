"""Sets what the frameworks really did against what the static checks predicted."""

from collections.abc import Sequence

from msgspec.structs import replace

from doctor.knowledge.nvidia.libraries import is_driver_library
from doctor.model.finding import Finding
from doctor.model.live import LiveRun
from doctor.model.snapshot import Snapshot
from doctor.plugins import kind_of

_CPU_UNSUPPORTED = "cpu-unsupported"


def compare_with_live(predicted: Sequence[Finding], verdicts: Sequence[Finding], snapshot: Snapshot) -> list[Finding]:
    """`verdicts` has one finding for each live run. Where a prediction explains a failure, the two become one."""
    static, live = list(predicted), []
    for verdict in verdicts:
        run = next(run for run in snapshot.live if run.package == verdict.culprit)
        causes = [finding for finding in static if _explains(finding, run, snapshot)]
        if verdict.severity != "error":
            live.append(verdict)
        elif causes:
            cause = min(causes, key=lambda finding: run.package not in finding.involved)
            static[static.index(cause)] = replace(cause, evidence=(*cause.evidence, *verdict.evidence))
        else:
            live.append(replace(verdict, evidence=(*verdict.evidence, "the static checks did not foresee this")))
    return [*(_noting_disagreement(finding, snapshot) for finding in static), *live]


def _may_stop(finding: Finding, run: LiveRun, snapshot: Snapshot) -> bool:
    """A finding that names no stack is about the machine, or about a package that any of them may load."""
    stacks = finding.affects or [package for package in finding.packages if snapshot.stack(package)]
    return finding.severity == "error" and (run.package in stacks or not stacks)


def _explains(finding: Finding, run: LiveRun, snapshot: Snapshot) -> bool:
    if not _may_stop(finding, run, snapshot):
        return False
    if run.signal == "SIGILL":
        return finding.id == _CPU_UNSUPPORTED
    if kind_of(finding.id).is_about_the_gpu and run.ended_in_import:
        return _imports_the_driver(run, snapshot)
    return True


def _imports_the_driver(run: LiveRun, snapshot: Snapshot) -> bool:
    """Most frameworks import without a driver. Some old ones link to it."""
    stack = snapshot.stack(run.package)
    needs = stack.needs if stack else ()
    return any(is_driver_library(need.name) and need.when == "import" and not need.met for need in needs)


def _noting_disagreement(finding: Finding, snapshot: Snapshot) -> Finding:
    runs = [run for run in snapshot.live if _may_stop(finding, run, snapshot)]
    passed = [run for run in runs if _contradicts(run, finding)]
    if not passed:
        return finding
    names = ", ".join(run.package for run in passed)
    note = f"the live run disagrees: {names} computed correctly, so only operations that it did not cover can fail"
    is_refuted = kind_of(finding.id).is_about_the_gpu and len(passed) == len(runs)
    return replace(finding, severity="warning" if is_refuted else "error", evidence=(*finding.evidence, note))


def _contradicts(run: LiveRun, finding: Finding) -> bool:
    """A run on the CPU contradicts only the prediction that the package does not run at all."""
    if run.failures or not (run.used_gpu or finding.id == _CPU_UNSUPPORTED):
        return False
    return kind_of(finding.id).is_about_the_gpu or run.package in finding.victims
