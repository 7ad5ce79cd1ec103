"""What keeps several GPUs, or several machines, from working together."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from doctor.knowledge.training import NCCL_FILE_VARIABLES
from doctor.model.finding import Finding, Kind
from doctor.model.readiness import AllReduceRun, Interconnect, NetworkDevice
from doctor.model.remedy import Remedy, sh
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.nvidia.nccl import NcclVariable, is_switched_on, nccl_variable, selected_devices
from doctor.rules.toolchain.training import is_imported, nccl_user
from doctor.rules.wording import listing

NCCL_MISCONFIGURED = Kind(
    id="nccl-misconfigured",
    title="An NCCL variable names an interface, an adapter or a file that is not there",
    explanation="Settings copied from another cluster make NCCL fail to start, or fall back to a slow network. They "
    "are read from the shell, ~/.nccl.conf and /etc/nccl.conf. Sources: socket.cc and param.cc in NCCL 2.30.",
    example="NCCL_SOCKET_IFNAME=ib9 selects no network interface that is up, so NCCL will fail to start.",
    cure="Unset the variable, or name a device that the finding lists.",
)
MEMLOCK_LOW = Kind(
    id="memlock-low",
    title="The machine has InfiniBand, and the limit on locked memory is low",
    explanation='NCCL locks its buffers for the adapter, which can fail with "Call to ibv_reg_mr failed" under a '
    "limit below 1 GiB. Source: NCCL's troubleshooting guide.",
    example="Locked memory (memlock) is limited to 64 KiB, so NCCL may fail to use InfiniBand.",
    cure="Set memlock to unlimited in /etc/security/limits.conf, or start the container with --ulimit memlock=-1.",
)
PEER_TO_PEER_BLOCKED = Kind(
    id="peer-to-peer-blocked",
    title="The IOMMU or ACS stands in the way of direct traffic between GPUs",
    explanation="On bare metal, CUDA does not support peer-to-peer copies over PCIe while the IOMMU translates "
    "addresses, and Access Control Services (ACS) send them through the CPU. GeForce cards and machines with "
    "NVSwitches are left out, since they seldom use that path. Only root can read ACS. Sources: NCCL's "
    'troubleshooting guide; "PCIe Multi-GPU Systems" in NVIDIA\'s Maxine guide.',
    example="Training on several GPUs may hang or be very slow: the IOMMU translates the GPUs' addresses.",
    cure="Boot with iommu=pt, and switch ACS off in the firmware. Until then, set NCCL_P2P_DISABLE=1.",
)
NCCL_FAILED = Kind(
    id="nccl-failed",
    title="A real all-reduce across the GPUs failed",
    explanation="""Under `diagnose --live`, one PyTorch process for each GPU adds up 64 MB of numbers through NCCL. It
    fails if a process raises an error or dies, if the sum is wrong, or if there is no result within two minutes.
    Where another finding about NCCL explains it, that one becomes the error.""",
    example="An all-reduce across 2 GPUs fails: no result within 120 s.",
    cure="If the run passes with NCCL_P2P_DISABLE=1, the fault lies in the direct path between the GPUs.",
)

_ENOUGH_LOCKED_MEMORY = 1 << 30


@check(NCCL_MISCONFIGURED.id, MEMLOCK_LOW.id, PEER_TO_PEER_BLOCKED.id, NCCL_FAILED.id, "live-passed")
def nccl(snapshot: Snapshot) -> Iterator[Finding]:
    """NCCL's settings, InfiniBand's locked memory, the paths between the cards, and a real all-reduce."""
    interconnect, user, run = snapshot.readiness.interconnect, nccl_user(snapshot), snapshot.all_reduce
    if interconnect is None or user is None:
        return
    fatal = list(_fatal_settings(interconnect, snapshot))
    if is_imported("torch.distributed", snapshot):
        fatal = [replace(finding, severity="error") for finding in fatal]
    paths = list(_peer_to_peer(interconnect, snapshot))
    others = [*_ignored_settings(interconnect, snapshot), *_locked_memory(interconnect, snapshot)]
    findings = [*fatal, *paths, *others] if run is None else [*_after_run(run, fatal, paths), *others]
    yield from (replace(finding, packages=(user.package,)) for finding in findings)


def _fatal_settings(interconnect: Interconnect, snapshot: Snapshot) -> Iterator[Finding]:
    chosen, interfaces = nccl_variable("NCCL_SOCKET_IFNAME", snapshot), interconnect.interfaces
    # NCCL ignores a value of one character.
    if chosen and len(chosen.value) > 1 and interfaces and not selected_devices(chosen.value, interfaces):
        effect = "selects no network interface that is up, so NCCL will fail to start"
        yield _misconfigured(chosen, effect, _devices("network interface", interfaces))
    network = nccl_variable("NCCL_NET", snapshot)
    if network and network.value.upper() == "IB" and not selected_devices("", interconnect.infiniband):
        effect = "asks for InfiniBand, which this machine lacks, so NCCL will fail to start"
        yield _misconfigured(network, effect, _devices("InfiniBand adapter", interconnect.infiniband))


def _ignored_settings(interconnect: Interconnect, snapshot: Snapshot) -> Iterator[Finding]:
    adapters = nccl_variable("NCCL_IB_HCA", snapshot)
    wanted = adapters and adapters.value[:1] not in ("", "^") and not is_switched_on("NCCL_IB_DISABLE", snapshot)
    if adapters and wanted and not selected_devices(adapters.value, interconnect.infiniband):
        effect = "selects no InfiniBand adapter that is up, so NCCL will use slow sockets between machines"
        yield _misconfigured(adapters, effect, _devices("InfiniBand adapter", interconnect.infiniband))
    for name in NCCL_FILE_VARIABLES:
        if (file := nccl_variable(name, snapshot)) and file.value in interconnect.missing_files:
            yield _misconfigured(file, "names a file that NCCL will not find", f"{file.value} does not exist")


def _misconfigured(variable: NcclVariable, effect: str, fact: str) -> Finding:
    return Finding(
        id=NCCL_MISCONFIGURED.id,
        severity="warning",
        summary=f"{variable.name}={variable.value} {effect}.",
        evidence=(f"{variable.name} is {variable.value}, {variable.origin}", fact),
        remedy=Remedy("Correct it where it is set, or let NCCL choose for itself:", sh(f"unset {variable.name}")),
    )


def _devices(kind: str, devices: Sequence[NetworkDevice]) -> str:
    names = [f"{device.name} (down)" if device.down else device.name for device in devices]
    return f"this machine's {kind}s: {listing(names, most=12)}" if names else f"this machine has no {kind}"


def _locked_memory(interconnect: Interconnect, snapshot: Snapshot) -> Iterator[Finding]:
    limit, adapters = interconnect.locked_memory_limit, selected_devices("", interconnect.infiniband)
    if limit is None or limit >= _ENOUGH_LOCKED_MEMORY or not adapters or is_switched_on("NCCL_IB_DISABLE", snapshot):
        return
    if snapshot.host.container:
        remedy = "Start the container with --ulimit memlock=-1, or give it the capability IPC_LOCK."
    else:
        remedy = Remedy(
            "Add the lines `* soft memlock unlimited` and `* hard memlock unlimited` to /etc/security/limits.conf, "
            "and log in again. Under a scheduler, see that jobs get the new limit:",
            sh("ulimit -l"),
        )
    yield Finding(
        id=MEMLOCK_LOW.id,
        severity="warning",
        summary=f"Locked memory (memlock) is limited to {limit >> 10} KiB, so NCCL may fail to use InfiniBand.",
        evidence=(f"the soft limit in /proc/self/limits is {limit} bytes", _devices("InfiniBand adapter", adapters)),
        remedy=remedy,
    )


def _peer_to_peer(interconnect: Interconnect, snapshot: Snapshot) -> Iterator[Finding]:
    if not _uses_pcie_peer_to_peer(snapshot):
        return
    causes, evidence, cures = [], [], []
    if cards := interconnect.translated_cards:
        causes.append("the IOMMU translates the GPUs' addresses")
        evidence.append(f"the IOMMU groups of {listing(cards)} are of the type DMA")
        cures.append("Add iommu=pt to the kernel's command line, and reboot.")
    if bridges := interconnect.redirecting_bridges:
        causes.append("ACS sends the traffic between the GPUs through the CPU")
        evidence.append(f"ACS redirects peer-to-peer traffic on the PCI switch ports {listing(bridges)}")
        cures.append("Switch ACS off in the machine's firmware.")
    if causes:
        yield Finding(
            id=PEER_TO_PEER_BLOCKED.id,
            severity="warning",
            summary=f"Training on several GPUs may hang or be very slow: {' and '.join(causes)}.",
            evidence=tuple(evidence),
            remedy=Remedy(
                f"{' '.join(cures)} Until then, let NCCL go through the host's memory:", sh("export NCCL_P2P_DISABLE=1")
            ),
        )


def _uses_pcie_peer_to_peer(snapshot: Snapshot) -> bool:
    """A virtual machine needs its IOMMU and ACS. GeForce cards have no such path, and SXM boards use NVLink."""
    on_pcie = [gpu for gpu in snapshot.driver.gpus if "GeForce" not in gpu.name and "SXM" not in gpu.name]
    is_bare_x86 = snapshot.cpu.is_x86 and "hypervisor" not in snapshot.cpu.flags
    is_off = is_switched_on("NCCL_P2P_DISABLE", snapshot)
    return len(on_pcie) > 1 and is_bare_x86 and not snapshot.driver.nvswitches and not is_off


def _after_run(run: AllReduceRun, fatal: Sequence[Finding], paths: Sequence[Finding]) -> Iterator[Finding]:
    """A real all-reduce settles what the settings could only suggest."""
    what = f"all-reduce across {run.processes} GPUs" if run.processes > 1 else "all-reduce on the one GPU"
    if run.failure is None:
        yield Finding(id="live-passed", severity="info", summary=f"An {what} through NCCL gives the right sum.")
        yield from (replace(finding, severity="info") for finding in (*fatal, *paths))
        return
    evidence = (f"live run, {what}: {run.failure}", *(f"it printed: {line}" for line in run.output))
    if suspects := [*fatal, *paths]:
        yield replace(suspects[0], severity="error", evidence=(*suspects[0].evidence, *evidence))
        yield from suspects[1:]
    else:
        yield Finding(
            id=NCCL_FAILED.id,
            severity="error",
            summary=f"An {what} fails: {run.failure.rstrip('.')}.",
            evidence=evidence,
            remedy=Remedy(
                "Try it without the direct path between the GPUs. If it passes, keep that variable:",
                sh("NCCL_P2P_DISABLE=1 doctor diagnose --live"),
            ),
        )
