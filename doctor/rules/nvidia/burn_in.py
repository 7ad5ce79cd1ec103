"""Which cards a burn-in may load, and the verdict on what it measured. docs/gpu.md gives the limits' origins."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from doctor.knowledge.nvidia.cards import measured_tflops
from doctor.knowledge.nvidia.xids import xid_table
from doctor.model.burn_in import CardRun, CardState, Figure, Stage, StageRun
from doctor.model.finding import Finding, Severity, errors
from doctor.model.gpu import Gpu
from doctor.model.readiness import AllReduceRun
from doctor.rules.wording import listing

_Reference = tuple[float | None, float, str, str | None]  # its number, the share that is normal, its kind, its source
# The least share of each reference that is normal.
_OF_MEASURED, _OF_MEASURED_SUSTAINED, _OF_PEAK, _OF_BEST_CARD, _OF_ALONE = 0.75, 0.6, 0.6, 0.9, 0.85
_BUSY_PERCENT, _BUSY_MEMORY = 50, 0.5  # more than a desktop takes
_THROTTLED_SHARE = 0.1
_REPLAYS_PER_MINUTE = 8  # DCGM_LIMIT_MAX_PCIREPLAY_RATE in NVIDIA/DCGM
_STAGES: dict[Stage, str] = {"alone": "alone", "together": "with all cards at work", "links": "between the cards"}
_TO_THE_VENDOR = "If it happens again, send the report to the card's vendor."
_COOLING = "Check the card's fans and the airflow through the case."
_POWER = "Check the power supply and the card's power cables."


def reason_to_leave_alone(gpu: Gpu) -> str | None:
    use = gpu.use
    if not gpu.uuid or gpu.capability is None:
        return "the driver does not answer for it"
    if gpu.mig:
        return "it is divided into MIG instances"
    if use.processes:
        return f"it is in use by {listing(process.label for process in use.processes)}"
    if (use.busy_percent or 0) > _BUSY_PERCENT:
        return f"another program keeps it {use.busy_percent}% busy"
    if use.free_bytes is not None and use.free_bytes < (1 - _BUSY_MEMORY) * gpu.memory_bytes:
        return "another program holds most of its memory"
    return None


def judge_card(card: CardRun, cards: Sequence[CardRun]) -> tuple[CardRun, list[Finding]]:
    """The card with its figures and its state, and the findings about it."""
    card = replace(card, figures=tuple(_figures(card, cards)))
    findings = [*_failures(card)][:1] or [*_slowness(card)][:1] or [*_strains(card)]
    state: CardState = "failed" if errors(findings) else "passed"
    unstarted = next((f"PyTorch did not start on it: {run.failure}" for run in card.stages if _is_unstarted(run)), None)
    stopped = next((run.failure for run in card.stages if run.outcome == "stopped"), None)
    if reason := card.left_alone or unstarted or stopped:
        remedy = "Run it again when that is over, or choose other cards with CUDA_VISIBLE_DEVICES."
        if unstarted:
            remedy = "`doctor diagnose --live` looks for the cause."
        extent = " to the end" if stopped else ""
        summary = f"{card.gpu.label} was not tested{extent}: {reason}."
        findings.append(Finding(id="burn-in-incomplete", severity="error", summary=summary, remedy=remedy))
        state = "failed" if state == "failed" else "not tested"
    return replace(card, state=state), findings


def judge_all_reduce(run: AllReduceRun | None) -> Iterator[Finding]:
    if run and run.failure:
        yield Finding(
            id="burn-in-failed",
            severity="error",
            summary=f"An all-reduce across {run.processes} GPUs fails: {run.failure}.",
            evidence=run.output,
            remedy="`doctor diagnose` looks at NCCL's variables, shared memory, the IOMMU and the PCI switches.",
        )


def _is_unstarted(run: StageRun) -> bool:
    """An error before the first product says more about the software than about the card."""
    died_early = run.outcome in ("crashed", "timed-out") and run.step in (None, "start")
    return run.stage == "alone" and not run.measurements and (run.outcome == "raised" or died_early)


def _sustained(card: CardRun, stage: Stage) -> float | None:
    """The median of the second half, when the card is warm."""
    values = card.measured(stage, "sustained")
    warm = sorted(values[len(values) // 2 :])
    return warm[len(warm) // 2] if warm else None


def _bandwidth(card: CardRun) -> float | None:
    return max(card.measured("alone", "memory"), default=None)


def _figures(card: CardRun, cards: Sequence[CardRun]) -> Iterator[Figure]:
    """A figure with several references is shown against one that it misses, or else against the first."""

    def figure(name: str, value: float | None, unit: str, *references: _Reference) -> Iterator[Figure]:
        if value is not None:
            plain = Figure(name=name, value=value, unit=unit)
            judged = [
                replace(plain, reference=number, reference_kind=kind, source=source, normal=value >= share * number)
                for number, share, kind, source in references
                if number
            ]
            yield min(judged, key=lambda figure: bool(figure.normal), default=plain)

    tflops, source = measured_tflops(card.gpu.name) or (None, None)
    model = (card.gpu.name, card.gpu.memory_bytes)  # some names stand for several widths of the memory's bus
    twins = [other for other in cards if (other.gpu.name, other.gpu.memory_bytes) == model and other.gpu != card.gpu]
    best_tflops = max((_sustained(twin, "alone") or 0 for twin in twins), default=None)
    best_bandwidth = max((_bandwidth(twin) or 0 for twin in twins), default=None)
    measured, twin = "what others measured in a short run", "the best other card of this model here"
    burst, alone = max(card.measured("alone", "burst"), default=None), _sustained(card, "alone")
    yield from figure("matrix products, at best", burst, "TFLOP/s", (tflops, _OF_MEASURED, measured, source))
    yield from figure(
        "matrix products, sustained",
        alone,
        "TFLOP/s",
        (best_tflops, _OF_BEST_CARD, twin, None),
        (tflops, _OF_MEASURED_SUSTAINED, measured, source),
    )
    together = _sustained(card, "together")
    yield from figure("with all cards at work", together, "TFLOP/s", (alone, _OF_ALONE, "this card alone", None))
    yield from figure(
        "memory bandwidth",
        _bandwidth(card),
        "GB/s",
        (card.gpu.peak_bandwidth, _OF_PEAK, "the theoretical peak of its clock and bus", None),
        (best_bandwidth, _OF_BEST_CARD, twin, None),
    )
    yield from figure("memory tested", max(card.measured("alone", "tested"), default=None), "GB")
    yield from figure("copy to the host", max(card.measured("alone", "to host"), default=None), "GB/s")
    yield from figure("copy from the host", max(card.measured("alone", "from host"), default=None), "GB/s")
    yield from figure("slowest copy to another card", min(card.measured("links", "to card"), default=None), "GB/s")


def _failures(card: CardRun) -> Iterator[Finding]:
    """The first is the root cause: the hardware's own word comes before what the workload made of it."""
    logged = [
        f"Xid {xid.code} ({xid_table().meanings[xid.code]})"
        for xid in card.new_xids or ()
        if xid.code in xid_table().meanings
    ]
    broken = [run for run in card.stages if run.outcome not in ("finished", "stopped") and not _is_unstarted(run)]
    facts = [f"{run.step or 'start'}, {_STAGES[run.stage]}: {run.failure}" for run in broken]
    if logged:
        yield _finding("burn-in-failed", card, f"failed: the driver logged {listing(logged)}", _TO_THE_VENDOR, facts)
    if count := card.rise_of("uncorrected_errors"):
        fault = f"has faulty memory: its count of uncorrected ECC errors rose by {count}"
        yield _finding("burn-in-failed", card, fault, _TO_THE_VENDOR, facts)
    for run in broken:
        yield _finding("burn-in-failed", card, *_fault_and_remedy(run), facts)


def _fault_and_remedy(run: StageRun) -> tuple[str, str]:
    if run.outcome == "too hot":
        return f"reached its thermal limit, so the load was stopped: {run.failure}", _COOLING
    if run.outcome == "wrong":
        peers = "An IOMMU or a PCI switch with ACS can do this; `doctor diagnose` looks at both."
        remedy = peers if run.stage == "links" else f"Undo any overclocking or undervolting. {_TO_THE_VENDOR}"
        return f"gives wrong results: {run.failure}", remedy
    verb = {"timed-out": "hangs", "crashed": "crashes"}.get(run.outcome, "fails")
    if run.stage == "together":
        return f"works alone, and {verb} with all cards at work: {run.failure}", _POWER
    remedy = "`doctor diagnose --live` shows whether the software is at fault. If it is not, the card may be."
    return f"{verb} under load: {run.failure}", remedy


def _slowness(card: CardRun) -> Iterator[Finding]:
    slow = [figure for figure in card.figures if figure.normal is False]
    if slow:
        strain = next(_strains(card), None)
        remedy = strain.remedy if strain else f"Check the card's power limit and cooling. {_POWER}"
        facts = [f"{figure.name}: {figure.text}, {figure.comparison}" for figure in slow]
        yield _finding("burn-in-slow", card, f"is slow ({facts[0]})", remedy, facts[1:])


def _strains(card: CardRun) -> Iterator[Finding]:
    def strain(fault: str, remedy: str) -> Finding:
        return _finding("burn-in-strained", card, f"is under strain: {fault}", remedy, severity="warning")

    if any("power" in reading.throttles for reading in card.readings):
        yield strain("the power supply applied the power brake", _POWER)
    hot = sum("heat" in reading.throttles for reading in card.readings)
    if hot > _THROTTLED_SHARE * len(card.readings):
        yield strain(f"heat lowered its clocks in {hot / len(card.readings):.0%} of the readings", _COOLING)
    if count := card.rise_of("corrected_errors"):
        yield strain(f"its count of corrected ECC errors rose by {count}", _TO_THE_VENDOR)
    if (count := card.rise_of("replays")) and count > _REPLAYS_PER_MINUTE * max(card.readings[-1].second / 60, 1):
        yield strain(f"its PCIe link had to repeat {count} packets", "Reseat the card and its riser.")


def _finding(
    finding_id: str, card: CardRun, fault: str, remedy: str, facts: Sequence[str] = (), severity: Severity = "error"
) -> Finding:
    evidence = (*facts, *(f"{name}: {value}" for name, value in card.conditions.items()))
    return Finding(
        id=finding_id, severity=severity, summary=f"{card.gpu.label} {fault}.", evidence=evidence, remedy=remedy
    )
