"""What lets every import pass, and then stops the first use of the GPU."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from doctor.knowledge.training import training_table
from doctor.model.finding import Finding, Kind
from doctor.model.remedy import Remedy, sh
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.clusters import is_gpu_withheld
from doctor.rules.nvidia.installed import gpu_stacks
from doctor.rules.nvidia.visibility import visible_gpus
from doctor.rules.toolchain.training import is_imported, parsed_variables
from doctor.rules.wording import harmful_variable, listing

VARIABLE_REFUSED = Kind(
    id="variable-refused",
    title="A framework refuses the value of one of its variables",
    link="framework",
    explanation="PyTorch and JAX stop on a malformed value, and on an option that they do not know. Options come and "
    "go between releases, so the names are looked up in the installed files. The sources are in training.toml.",
    example="torch 2.14.1 cannot be imported: it does not know debug in TORCH_LOGS.",
    cure="Correct the variable where it is set, or unset it.",
)
GPU_MEMORY_HELD = Kind(
    id="gpu-memory-held",
    title="Another process holds a card's memory",
    explanation="Less than a tenth of the card's memory is free, so a new program will soon run out. It is an error "
    "where no visible card has 2 GiB left. A notebook that was left open is a common cause.",
    example="python (process 4711) holds the memory of GPU 0 (NVIDIA H200): only 512 MiB are free.",
    cure="Wait for that process or stop it, or choose another card with CUDA_VISIBLE_DEVICES.",
)
ADDRESS_SPACE_LIMITED = Kind(
    id="address-space-limited",
    title="A limit on address space keeps CUDA from starting",
    link="GPU",
    explanation="CUDA reserves far more addresses than it uses memory, and fails with 'out of memory' under a low "
    "`ulimit -v`, which some schedulers set. It is a warning below 64 GB, and an error below 10 GB.",
    example="CUDA can run out of memory on an empty card: `ulimit -v` limits address space to 8 GB.",
    cure="Lift the limit. To cap a program's real memory, use a control group.",
)

_LITTLE_MEMORY = 2 << 30
_LITTLE_ADDRESS_SPACE, _AMPLE_ADDRESS_SPACE = 10 * 10**9, 64 * 10**9


@check(VARIABLE_REFUSED.id)
def refused_variables(snapshot: Snapshot) -> Iterator[Finding]:
    """Malformed values and unknown options in the variables of PyTorch and JAX."""
    for row, name, value in parsed_variables(snapshot):
        if row.form and not re.fullmatch(row.form, value):
            fault = f"{name} is malformed. A right value looks like {row.example}"
        elif unknown := snapshot.readiness.unknown_options.get(name):
            fault = f"it does not know {listing(unknown)} in {name}"
        else:
            continue
        summary = f"{snapshot.environment.label(row.package)} {row.effect}: {fault}."
        yield _about_variable(VARIABLE_REFUSED.id, summary, name, row.stack or row.package, snapshot)


@check("gpu-hidden")
def variables_for_the_cpu(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects a variable that keeps JAX or Numba off the GPU."""
    for row in training_table().hiding if _runs_on_a_gpu(snapshot) else ():
        stack = snapshot.stack(row.package)
        if is_imported(row.module, snapshot) if row.module else stack and stack.gpu_build:
            for name in row.names:
                if re.fullmatch(row.form, value := snapshot.shell.variables.get(name, "")):
                    summary = f"{name}={value} keeps {row.package} off the GPU."
                    yield _about_variable("gpu-hidden", summary, name, row.package, snapshot)


def _about_variable(finding_id: str, summary: str, name: str, package: str, snapshot: Snapshot) -> Finding:
    return replace(harmful_variable(name, finding_id, "error", summary, snapshot), packages=(package,))


@check(GPU_MEMORY_HELD.id)
def held_memory(snapshot: Snapshot) -> Iterator[Finding]:
    """The free memory of the cards that a program would get, and who has the rest."""
    gpus = visible_gpus(snapshot) if _runs_on_a_gpu(snapshot) and gpu_stacks(snapshot) else []
    free = {gpu: gpu.use.free_bytes for gpu in gpus if gpu.use.free_bytes is not None and not gpu.mig}
    full = [gpu for gpu in free if free[gpu] < gpu.memory_bytes / 10]
    if not full:
        return
    first, is_all = full[0], len(full) == len(gpus)
    holder = max(first.use.processes, key=lambda process: process.memory_bytes or 0, default=None)
    yield Finding(
        id=GPU_MEMORY_HELD.id,
        severity=("error" if max(free.values()) < _LITTLE_MEMORY else "warning") if is_all else "info",
        summary=f"{holder.label if holder else 'A process that cannot be seen from here'} holds the memory of "
        f"{first.label}: only {free[first] >> 20} MiB are free.",
        evidence=(
            *(f"NVML: {gpu.label} has {free[gpu] >> 20} of {gpu.memory_bytes >> 20} MiB free" for gpu in free),
            *(
                f"NVML: {process.label} has {process.memory_bytes >> 20} MiB on GPU {gpu.index}"
                for gpu in full
                for process in gpu.use.processes
                if process.memory_bytes
            ),
        ),
        remedy="Wait for it to end or, if it is yours, stop it."
        if is_all
        else "Choose another card with CUDA_VISIBLE_DEVICES.",
    )


@check(ADDRESS_SPACE_LIMITED.id)
def address_space(snapshot: Snapshot) -> Iterator[Finding]:
    """A low `ulimit -v`, where packages would use a GPU."""
    limit = snapshot.readiness.address_space_limit
    if limit is not None and limit < _AMPLE_ADDRESS_SPACE and _runs_on_a_gpu(snapshot) and gpu_stacks(snapshot):
        yield Finding(
            id=ADDRESS_SPACE_LIMITED.id,
            severity="error" if limit < _LITTLE_ADDRESS_SPACE else "warning",
            summary="CUDA can run out of memory on an empty card: "
            f"`ulimit -v` limits address space to {limit / 1e9:.0f} GB.",
            evidence=(f"the soft limit on address space in /proc/self/limits is {limit} bytes",),
            remedy=Remedy(
                "Lift the limit. If that is refused, it comes from limits.conf or the scheduler:",
                sh("ulimit -v unlimited"),
            ),
        )


def _runs_on_a_gpu(snapshot: Snapshot) -> bool:
    return bool(visible_gpus(snapshot)) and not (snapshot.stated_hardware or is_gpu_withheld(snapshot))
