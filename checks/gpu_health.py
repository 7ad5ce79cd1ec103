"""Cards that are failing, or that run far below their speed."""

from collections.abc import Iterator, Sequence

from doctor.knowledge.nvidia.distributions import REBOOT, as_root
from doctor.knowledge.nvidia.xids import xid_table
from doctor.model.finding import Finding, Kind
from doctor.model.gpu import Brake, Gpu, Xid
from doctor.model.remedy import Remedy, sh
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.clusters import is_gpu_withheld
from doctor.rules.nvidia.installed import lost_gpu_severity, may_use_gpu
from doctor.rules.nvidia.visibility import visible_gpus

_RECENT_HOURS = 7 * 24  # a card with an older Xid has most likely been reset since
_BRAKES: dict[Brake, tuple[str, str]] = {  # the reason and the remedy
    "thermal": ("it is too hot", "Check the card's fans and the airflow through the case."),
    "power": ("the power supply has applied the power brake", "Check the power supplies and the card's power cables."),
}

GPU_MEMORY_ERRORS = Kind(
    id="gpu-memory-errors",
    title="A card's memory has errors that ECC could not correct",
    link="GPU",
    explanation="NVML counts uncorrected errors since the driver started the card, or bad rows of memory wait to be "
    "remapped, or a remapping has failed. A program that meets bad memory ends with an ECC error. Corrected errors, "
    "and rows that have been remapped already, are no fault.",
    example="The memory of GPU 3 (NVIDIA H100 PCIe) is faulty: it has had 2 uncorrected ECC errors.",
    cure="Reset the card, or reboot. Have it replaced if the errors return or a remapping fails.",
)
GPU_XID = Kind(
    id="gpu-xid",
    title="The driver has logged a hardware error of a card",
    link="GPU",
    explanation="The kernel's log holds an Xid error after which NVIDIA asks for a reset, a reboot or a repair. Errors "
    "that a program's own bug causes, such as Xid 13, 31 and 43, are left out. One that is over a week old is only "
    "information. Most distributions let only root read the log, and for other users this is not checked. "
    "Source: https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html",
    example="The driver has logged Xid 119 for the card at 0000:41:00: the card's firmware processor did not answer.",
    cure="Reset the card, or reboot. If the error returns, send nvidia-bug-report.sh's output to the card's vendor.",
)
GPU_SLOWED = Kind(
    id="gpu-slowed",
    title="Heat, the power supply or a narrowed PCIe link slows a card down",
    link="GPU",
    explanation="The thermal slowdown or the power brake is on, or the card has fewer PCIe lanes than both it and its "
    "slot offer. An ordinary power cap is no fault. Nor is half the lanes on an idle or a GeForce card, or any width "
    "in a virtual machine.",
    example="GPU 0 (NVIDIA A100) is throttled to half its speed or less: it is too hot.",
    cure="Check the cooling or the power supply. For a narrowed link, reseat the card and its riser.",
)


@check("driver-missing")
def lost_cards(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects a card that the driver counts and cannot reach: it has fallen off the bus, or needs a reset."""
    nvml = snapshot.driver.nvml
    if _has_lost_a_card(snapshot):
        messages = [f"NVML: {message}" for message in nvml.unreachable or (nvml.message,)]
        if not snapshot.host.os.has_kernel_modules:
            remedy = "Restart Windows. If the card is lost again, check its seat, its power cables and its cooling."
        else:
            prose = f"{as_root(snapshot.host)}, read the Xid errors in the kernel's log, then reboot to reset the card:"
            remedy = Remedy(prose, sh("sudo dmesg | grep NVRM"), REBOOT)
        yield Finding(
            id="driver-missing",
            severity=lost_gpu_severity(snapshot),
            summary="The driver has lost touch with a card, which can keep CUDA from starting on any.",
            evidence=(*messages, *map(_describe, _hardware_xids(snapshot))),
            remedy=remedy,
        )


@check("gpu-memory-errors")
def memory_errors(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects uncorrected ECC errors, and row remappings that are pending or have failed."""
    faulty = {gpu: faults for gpu in _gpus_in_use(snapshot) if (faults := _memory_faults(gpu))}
    if not faulty:
        return
    first = next(iter(faulty))
    remedy = _reset(list(faulty), snapshot)
    if any(gpu.health.remap_failed for gpu in faulty):
        remedy = "A reset does not mend a failed remapping. Take the card out of use, and ask its vendor to replace it."
    logged = [_describe(xid) for xid in _hardware_xids(snapshot) if _is_told_by_nvml(xid, snapshot)]
    yield Finding(
        id="gpu-memory-errors",
        severity="warning",
        summary=f"The memory of {first.label} is faulty: {faulty[first][0]}.",
        evidence=(*(f"NVML, of {gpu.label}: {fault}" for gpu, faults in faulty.items() for fault in faults), *logged),
        remedy=remedy,
    )


@check("gpu-xid")
def logged_errors(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects Xid errors of the hardware in the kernel's log, unless another finding quotes them."""
    if not _gpus_in_use(snapshot) or _has_lost_a_card(snapshot):
        return
    xids = [xid for xid in _hardware_xids(snapshot) if not _is_told_by_nvml(xid, snapshot)]
    if not xids:
        return
    latest = min(xids, key=lambda xid: xid.hours_ago or 0)
    meaning = xid_table().meanings[latest.code]
    gpus = [gpu for gpu in snapshot.driver.gpus if any(_is_of(xid, gpu) for xid in xids)]
    yield Finding(
        id="gpu-xid",
        severity="warning" if (latest.hours_ago or 0) < _RECENT_HOURS else "info",
        summary=f"The driver has logged Xid {latest.code} for the card at {latest.device}: {meaning}.",
        evidence=tuple(map(_describe, xids)),
        remedy=_reset(gpus, snapshot),
    )


@check("gpu-slowed")
def brakes(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects the hardware's thermal slowdown and its power brake, each of which halves the clocks at least."""
    for brake, (reason, remedy) in _BRAKES.items():
        if gpus := [gpu for gpu in _gpus_in_use(snapshot) if brake in gpu.health.brakes]:
            yield Finding(
                id="gpu-slowed",
                severity="warning",
                summary=f"{gpus[0].label} is throttled to half its speed or less: {reason}.",
                evidence=tuple(f"NVML: the hardware's {brake} slowdown is active on {gpu.label}" for gpu in gpus),
                remedy=remedy,
            )


@check("gpu-slowed")
def narrowed_links(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects a card with fewer PCIe lanes than it and its slot have. The link's speed is never judged."""
    narrowed = sorted(filter(_is_narrowed, _gpus_in_use(snapshot)), key=lambda gpu: gpu.health.idle)
    if not narrowed:
        return
    first = narrowed[0]
    lanes = {gpu: f"x{gpu.health.link_width} of x{gpu.health.widest_link}" for gpu in narrowed}
    remedy = "Reseat the card and its riser, and see in the board's manual whether another device shares the lanes."
    if first.health.idle:
        remedy = "An idle card may narrow its link to save power. Run the doctor again while the card is at work."
    yield Finding(
        id="gpu-slowed",
        severity="info" if first.health.idle else "warning",
        summary=f"The PCIe link of {first.label} runs at {lanes[first]} lanes, which slows copies to and from it.",
        evidence=tuple(f"NVML: the link width of {gpu.label} is {width}" for gpu, width in lanes.items()),
        remedy=remedy,
    )


def _gpus_in_use(snapshot: Snapshot) -> list[Gpu]:
    """The real cards that this environment's packages would compute on."""
    if snapshot.stated_hardware or is_gpu_withheld(snapshot) or not may_use_gpu(snapshot):
        return []
    return visible_gpus(snapshot)


def _has_lost_a_card(snapshot: Snapshot) -> bool:
    return not snapshot.stated_hardware and snapshot.driver.nvml.has_lost_a_card


def _memory_faults(gpu: Gpu) -> list[str]:
    faults = []
    if gpu.health.remap_failed:
        faults.append("a row remapping has failed")
    if count := gpu.health.uncorrected_errors:
        faults.append(f"it has had {count} uncorrected ECC error{'s' if count > 1 else ''}")
    if gpu.health.remap_pending:
        faults.append("a remapping of bad rows or pages is pending until a reset")
    return faults


def _is_narrowed(gpu: Gpu) -> bool:
    """Half the lanes are usual for an idle card, and on a desktop board with a second card."""
    width, widest = gpu.health.link_width, gpu.health.widest_link
    if not (width and widest) or width >= widest or gpu.health.virtual:
        return False
    return width * 2 < widest or not (gpu.health.idle or gpu.is_consumer_card)


def _hardware_xids(snapshot: Snapshot) -> list[Xid]:
    """Those of the visible cards. A card that the driver does not list is lost or, on a shared host, another job's."""
    visible = visible_gpus(snapshot)
    is_shared_host = len(snapshot.driver.gpus) < len(snapshot.driver.cards)

    def concerns_us(xid: Xid) -> bool:
        if gpu := next((gpu for gpu in snapshot.driver.gpus if _is_of(xid, gpu)), None):
            return gpu in visible
        return _has_lost_a_card(snapshot) or not is_shared_host

    return [xid for xid in snapshot.driver.xids or () if xid.code in xid_table().meanings and concerns_us(xid)]


def _is_of(xid: Xid, gpu: Gpu) -> bool:
    return gpu.address is not None and gpu.address.startswith(xid.device)


def _is_told_by_nvml(xid: Xid, snapshot: Snapshot) -> bool:
    return xid.code in xid_table().memory and any(
        _is_of(xid, gpu) and _memory_faults(gpu) for gpu in snapshot.driver.gpus
    )


def _describe(xid: Xid) -> str:
    times = "once" if xid.count == 1 else f"{xid.count} times"
    when = "" if xid.hours_ago is None else f", last {xid.hours_ago} h ago"
    return f"dmesg: Xid {xid.code} for {xid.device} ({xid_table().meanings[xid.code]}), {times}{when}"


def _reset(gpus: Sequence[Gpu], snapshot: Snapshot) -> str:
    afterwards = "If the fault returns, have the card checked by its vendor."
    if not gpus or snapshot.driver.platform != "pci" or any(gpu.is_consumer_card for gpu in gpus):
        return f"Reboot, which resets the card. {afterwards}"
    prose = f"{as_root(snapshot.host)}, stop the card's programs and reset it, or else reboot:"
    commands = [f"sudo nvidia-smi --gpu-reset -i {gpu.address or gpu.index}" for gpu in gpus]
    return Remedy(prose, *map(sh, commands), afterwards)
