"""Cards that the driver serves and that a program still cannot use."""

from collections.abc import Iterator

from doctor.knowledge.nvidia.distributions import as_root, distribution
from doctor.model.commands import unset_variable
from doctor.model.finding import Finding, Kind
from doctor.model.remedy import Remedy, sh
from doctor.model.snapshot import Snapshot
from doctor.model.versions import release
from doctor.plugins import check
from doctor.rules.clusters import ask_scheduler_for_gpu, has_no_gpu_in_job, withheld_gpu_severity
from doctor.rules.nvidia.installed import lost_gpu_severity, may_use_gpu
from doctor.rules.nvidia.node_faults import node_fault
from doctor.rules.nvidia.visibility import VISIBLE_DEVICES, chosen_by, visible_gpus

GPU_HIDDEN = Kind(
    id="gpu-hidden",
    title="There is a GPU, and this process may not use it",
    link="GPU",
    explanation="The cause is CUDA_VISIBLE_DEVICES, a job or a container without a GPU, a missing or closed device "
    'node, MIG mode with no instance, the compute mode "prohibited", or a card reserved for a virtual machine. '
    "nvidia-smi may still show the card. CUDA silently drops all of CUDA_VISIBLE_DEVICES from the first bad entry on. "
    "Choosing some cards is no fault. Source: "
    "https://docs.nvidia.com/cuda/cuda-programming-guide/05-appendices/environment-variables.html",
    example="CUDA_VISIBLE_DEVICES hides every GPU: '2' names no GPU of this machine.",
    cure="Correct the variable, or ask the scheduler or the container runtime for a GPU. The finding says which.",
)
FABRIC_MANAGER = Kind(
    id="fabric-manager",
    title="The cards are behind NVSwitches, and Fabric Manager has not set them up",
    link="driver",
    explanation='On a DGX or HGX machine CUDA refuses to start, with error 802, "system not yet initialized", until '
    "Fabric Manager has registered the cards. The service must have the driver's exact version, so a driver upgrade "
    "often stops it. Cards without NVSwitches, such as an H100 PCIe, do not need it. Source: "
    "https://github.com/canonical/ubuntu-server-documentation/blob/main/how-to/graphics/install-nvidia-drivers.md",
    example="CUDA will not start (error 802): Fabric Manager has not set up the cards behind the NVSwitches.",
    cure="As root, install the Fabric Manager of the driver's version, and start its service.",
)


@check("gpu-hidden")
def job_without_gpu(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects a batch job that was given no GPU. Many such jobs are meant for the CPU, so it is no error."""
    scheduler = snapshot.host.scheduler
    if scheduler is None or not has_no_gpu_in_job(snapshot):
        return
    value = snapshot.shell.variables.get(VISIBLE_DEVICES)
    sign = "it can open none of the node's cards" if value is None else f"{VISIBLE_DEVICES}={value}"
    remedy = ask_scheduler_for_gpu(scheduler)
    if value is not None and (place := _where_set(value, snapshot)):
        remedy = f"Remove the line {place}, which overrides the scheduler's choice. {remedy}"
    yield Finding(
        id="gpu-hidden",
        severity="warning" if may_use_gpu(snapshot) else "info",
        summary=f"This {scheduler} job has no GPU, so its programs run on the CPU.",
        evidence=(f"this is a job of {scheduler}, on a node whose NVIDIA driver runs", sign),
        remedy=remedy,
    )


@check("gpu-hidden")
def device_nodes(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects device nodes that are missing or closed to this user, and a container started without GPUs.

    A missing /dev/nvidia-uvm is no fault where nvidia-modprobe can make it on first use.
    """
    if not has_no_gpu_in_job(snapshot) and (fault := node_fault(snapshot)):
        yield fault


@check("gpu-hidden")
def visible_devices(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects a CUDA_VISIBLE_DEVICES that hides every GPU, or more of them than it seems to."""
    value, driver = snapshot.shell.variables.get(VISIBLE_DEVICES), snapshot.driver
    if value is None or snapshot.stated_hardware or has_no_gpu_in_job(snapshot) or driver.nvml.has_lost_a_card:
        return
    selection = chosen_by(value, driver.gpus) if driver.gpus else None
    if selection is None or (selection.gpus and not selection.complaint):
        return
    place = _where_set(value, snapshot)
    origin = f", set in {place}" if place else ""
    if scheduler := snapshot.host.scheduler:
        remedy = (
            f"{scheduler} sets the variable to this job's own cards, so do not set it yourself{origin}. "
            f"{ask_scheduler_for_gpu(scheduler)}"
        )
    else:
        unset = unset_variable(VISIBLE_DEVICES, snapshot.host.system)
        remedy = Remedy(f"Unless that is meant, correct the variable{origin}, or drop it. For this shell:", unset)
    hidden = "the GPUs listed after a bad entry" if selection.gpus else "every GPU"
    cards = [f"this machine has {gpu.label} {gpu.uuid}".rstrip() for gpu in driver.gpus]
    yield Finding(
        id="gpu-hidden",
        severity="warning" if selection.gpus else withheld_gpu_severity(snapshot),
        summary=f"{VISIBLE_DEVICES} hides {hidden}: {selection.complaint or f'it is set to {value!r}'}.",
        evidence=(f"{VISIBLE_DEVICES}={value}{origin}", *cards),
        remedy=remedy,
    )


@check("gpu-hidden")
def card_modes(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects a card in MIG mode that has no instance, and one whose compute mode is "prohibited"."""
    gpus = [] if snapshot.stated_hardware else visible_gpus(snapshot)
    nvidia_smi = f"{snapshot.host.os.sudo}nvidia-smi"
    closed = {}
    for gpu in gpus:
        card = gpu.address or gpu.index  # in a job or a container, the index is not the host's
        if gpu.mig and gpu.mig_instances == ():
            closed[f"{gpu.label} is in MIG mode and has no instance"] = f"{nvidia_smi} -i {card} -mig 0"
        elif gpu.prohibited:
            closed[f"{gpu.label} is in compute mode 'prohibited'"] = f"{nvidia_smi} -i {card} -c DEFAULT"
    if closed:
        prose = f"{as_root(snapshot.host)}, go back to the default mode, unless this one is meant:"
        yield Finding(
            id="gpu-hidden",
            severity=lost_gpu_severity(snapshot) if len(closed) == len(gpus) else "warning",
            summary=f"CUDA cannot use a card: {next(iter(closed))}.",
            evidence=tuple(f"NVML: {state}" for state in closed),
            remedy=Remedy(prose, *map(sh, closed.values())),
        )


@check("fabric-manager")
def fabric_manager(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects cards behind NVSwitches whose Fabric Manager is not running, or has not registered them."""
    driver, host = snapshot.driver, snapshot.host
    unregistered = [gpu for gpu in driver.gpus if gpu.fabric in ("waiting", "failed")]
    is_stopped = driver.fabric_manager is False and not any(gpu.fabric for gpu in driver.gpus)
    if snapshot.stated_hardware or not driver.gpus or not (unregistered or is_stopped):
        return
    evidence = [f"NVML: the fabric state of {gpu.label} is '{gpu.fabric}'" for gpu in unregistered]
    if driver.nvswitches:
        evidence.append(f"NVSwitches on the PCI bus: {', '.join(driver.nvswitches)}")
    if driver.fabric_manager is False:
        evidence.append("no nv-fabricmanager process runs")
    commands = ["sudo systemctl enable --now nvidia-fabricmanager", "journalctl -u nvidia-fabricmanager -n 20"]
    note = ""
    if not driver.fabric_manager:
        recipe = distribution(host)
        commands.insert(0, recipe.fabric_manager.format(branch=release(driver.version, 1), version=driver.version))
        note = recipe.fabric_manager_note
    prose = f"{as_root(host)}, install and start Fabric Manager. Its version must be the driver's, {driver.version}:"
    yield Finding(
        id="fabric-manager",
        severity=withheld_gpu_severity(snapshot),
        summary="CUDA will not start (error 802): Fabric Manager has not set up the cards behind the NVSwitches.",
        evidence=tuple(evidence),
        remedy=Remedy(prose, *map(sh, filter(None, commands)), note),
    )


def _where_set(value: str, snapshot: Snapshot) -> str | None:
    """The start-up line that gives CUDA_VISIBLE_DEVICES this value."""
    setting = next((s for s in reversed(snapshot.shell.settings) if s.variable == VISIBLE_DEVICES), None)
    return setting.place if setting and ",".join(setting.values) == value else None
