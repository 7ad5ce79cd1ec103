"""Shared memory, and debugging variables that were left on."""

from collections.abc import Iterator

from doctor.knowledge.training import DebuggingVariable, training_table
from doctor.model.finding import Finding, Kind
from doctor.model.readiness import ENOUGH_SHARED_MEMORY
from doctor.model.remedy import Remedy, sh
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.toolchain.training import nccl_user
from doctor.rules.wording import harmful_variable

SHARED_MEMORY_SMALL = Kind(
    id="shared-memory-small",
    title="/dev/shm is too small, full or not writable",
    explanation="Less than 1 GB is free, which NCCL's troubleshooting guide advises. A DataLoader's worker then dies "
    "of a bus error, or NCCL fails to start. Docker and Kubernetes give a container 64 MiB.",
    example="/dev/shm holds only 64 MiB, so the data loader workers of torch 2.14.1 will run out of shared memory.",
    cure="Start the container with --shm-size=8g or --ipc=host. Outside a container, remount /dev/shm larger.",
)
DEBUG_VARIABLE_SET = Kind(
    id="debug-variable-set",
    title="A variable for debugging is set, and slows programs down",
    explanation="One such as CUDA_LAUNCH_BLOCKING=1 is easily left in a start-up file. Those that people also set on "
    "purpose are only information. The sources are in training.toml.",
    example="CUDA_LAUNCH_BLOCKING=1 makes the CPU wait for every GPU kernel, which slows training down.",
    cure="Unset the variable, and remove the line that sets it.",
)


@check(SHARED_MEMORY_SMALL.id)
def shared_memory(snapshot: Snapshot) -> Iterator[Finding]:
    """The room in /dev/shm, where PyTorch or NCCL is installed."""
    memory = snapshot.readiness.shared_memory
    if memory is None or (memory.writable and memory.free >= ENOUGH_SHARED_MEMORY):
        return
    if torch := snapshot.environment.package("torch"):
        package, victim = torch.name, f"the data loader workers of {torch.label}"
    elif stack := nccl_user(snapshot):
        package, victim = stack.package, f"NCCL in {stack.label}"
    else:
        return
    size, free = f"{memory.size >> 20} MiB", f"{memory.free >> 20} MiB"
    if not memory.writable:
        fault, remedy = "is missing or not writable", "Mount a tmpfs on /dev/shm, with mode 1777."
    elif memory.size < ENOUGH_SHARED_MEMORY:
        fault, remedy = f"holds only {size}", _more_shared_memory(snapshot)
    else:
        fault = f"has only {free} free"
        remedy = Remedy("See what fills it. Killed jobs leave files there:", sh("ls -lS /dev/shm"))
    yield Finding(
        id=SHARED_MEMORY_SMALL.id,
        severity="warning",
        summary=f"/dev/shm {fault}, so {victim} will run out of shared memory.",
        evidence=(f"/dev/shm has a size of {size}, of which {free} are free",),
        remedy=remedy,
        packages=(package,),
        paths=("/dev/shm",),
    )


def _more_shared_memory(snapshot: Snapshot) -> str:
    if snapshot.host.container:
        return (
            "Start the container with --shm-size=8g or --ipc=host. In a compose file, set shm_size. "
            "In Kubernetes, mount an emptyDir with `medium: Memory` on /dev/shm."
        )
    return Remedy("Enlarge it, and keep the size in /etc/fstab:", sh("sudo mount -o remount,size=50% /dev/shm"))


@check(DEBUG_VARIABLE_SET.id)
def debugging_variables(snapshot: Snapshot) -> Iterator[Finding]:
    """Variables that slow down the installed GPU packages."""
    uses_gpu = snapshot.driver.has_hardware and any(stack.gpu_build for stack in snapshot.stacks)
    if not uses_gpu or (snapshot.stated_hardware and not snapshot.host.image):  # an image brings its own variables
        return
    for variable in training_table().debugging:
        value = snapshot.shell.variables.get(variable.name, "")
        if value.upper() in variable.values and _has_effect(variable, snapshot):
            summary = f"{variable.name}={value} {variable.effect}, which slows training down."
            yield harmful_variable(variable.name, DEBUG_VARIABLE_SET.id, variable.severity, summary, snapshot)


def _has_effect(variable: DebuggingVariable, snapshot: Snapshot) -> bool:
    if variable.several_gpus:
        return len(snapshot.driver.gpus) > 1 and nccl_user(snapshot) is not None
    return variable.package is None or snapshot.environment.package(variable.package) is not None
