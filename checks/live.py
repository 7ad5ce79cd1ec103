"""What `diagnose --live` saw."""

from collections.abc import Iterator

from doctor.model.commands import unset_variable
from doctor.model.finding import Finding, Kind
from doctor.model.live import LiveRun
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.wording import listing

LIVE_FAILED = Kind(
    id="live-failed",
    title="A real run failed or computed wrong numbers",
    link="framework",
    explanation="Under `diagnose --live` a framework raised an error, crashed, hung, gave wrong numbers, or left the "
    "GPU unused. Where another finding explains that, the run becomes its evidence instead.",
    example="torch 2.9.1 crashes in a real run (GPU 0: killed by SIGSEGV).",
    cure="There is no general one. The evidence has the end of the output, and `doctor explain` reads a whole log.",
)
LIVE_PASSED = Kind(
    id="live-passed",
    title="A real run computed the right numbers",
    explanation="Under `diagnose --live` the framework computed a small matrix product and a convolution correctly.",
    example="torch 2.9.1 computes correctly on GPU 0.",
    cure="None is needed.",
)


@check("live-failed", "live-passed", "cpu-unsupported")
def live_runs(snapshot: Snapshot) -> Iterator[Finding]:
    """How each framework fared under `diagnose --live`."""
    return (_judge(run, snapshot) for run in snapshot.live)


def _judge(run: LiveRun, snapshot: Snapshot) -> Finding:
    stack = snapshot.stack(run.package)
    label = stack.label if stack else snapshot.environment.label(run.package)

    def verdict(finding_id: str, outcome: str, remedy: str = "") -> Finding:
        return Finding(
            id=finding_id,
            severity="info" if finding_id == LIVE_PASSED.id else "error",
            summary=f"{label} {outcome}.",
            evidence=run.evidence,
            remedy=remedy,
            culprit=run.package,
        )

    if run.signal == "SIGILL":
        return verdict(
            "cpu-unsupported",
            "dies with an illegal instruction: it, or a package that it loads, needs a newer CPU",
            "Install a build for this CPU, or compile one on this machine; `doctor build` prints the settings.",
        )
    if names := run.works_without:
        unset = (unset_variable(name, snapshot.host.system) for name in names)
        advice = Remedy("Correct that where it is set, or drop it:", *unset)
        return verdict(LIVE_FAILED.id, f"works on the GPU only without {listing(names)}", advice)
    if run.failures:
        verb = "hangs" if run.timed_out else "crashes" if run.signal else "fails"
        remedy = "`doctor explain` can find the cause in the whole log of a failing program."
        return verdict(LIVE_FAILED.id, f"{verb} in a real run ({run.failures[0]})", remedy)
    if run.used_gpu:
        return verdict(LIVE_PASSED.id, f"computes correctly on {', '.join(run.passed)}")
    if stack and stack.gpu_build and snapshot.driver.has_hardware:
        remedy = "`doctor explain` can find the cause in what the framework prints as it looks for the GPU."
        return verdict(LIVE_FAILED.id, "is built for the GPU, but found none in a real run", remedy)
    outcome = "computes correctly on the CPU" if run.passed else "loads, and has no code for the CPU"
    return verdict(LIVE_PASSED.id, f"{outcome}; it used no GPU")
