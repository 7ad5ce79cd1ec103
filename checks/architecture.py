"""Whether the GPU code in each package can run on the cards."""

from collections.abc import Iterator

from doctor.model.finding import Finding, Kind
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.nvidia.compatibility import forms_for
from doctor.rules.nvidia.findings import describe_kernels, hardware_findings
from doctor.rules.nvidia.installed import installed_needs
from doctor.rules.nvidia.visibility import visible_gpus
from doctor.rules.wording import harmful_variable

_JIT_SWITCHES = {"CUDA_FORCE_PTX_JIT": "ptx", "CUDA_DISABLE_PTX_JIT": "sass"}  # and the code that each leaves

GPU_ARCH_UNSUPPORTED = Kind(
    id="gpu-arch-unsupported",
    title="A package has no code that this card can run",
    link="GPU",
    explanation='The program would end with "no kernel image is available for execution on the device". The '
    "architectures are read from the package's own binaries. Machine code runs on later cards of its own generation, "
    "so code for sm_86 serves an RTX 4090. PTX runs on any later card, after a slow compilation, which is a warning. "
    "The cuBLAS and cuDNN of CUDA 10 and older fail on Ampere and later cards in any case. JAX, CuPy and TVM compile "
    "at run time, so only their CUDA release is judged. Cards that CUDA_VISIBLE_DEVICES hides are left out.",
    example="torch 2.14.1 cannot run on the NVIDIA GeForce GTX 1080 Ti: it holds no code for compute capability 6.1.",
    cure="Install a build for this card. `doctor compat torch --gpu NAME` lists them.",
)


@check("gpu-arch-unsupported")
def jit_switches(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects CUDA_FORCE_PTX_JIT or CUDA_DISABLE_PTX_JIT ruling out the only code that a package has for a card.

    The first makes the driver ignore machine code, the second PTX. Both are meant for testing a build.
    """
    for variable, is_left in _JIT_SWITCHES.items():
        if snapshot.shell.variables.get(variable) != "1":
            continue
        stranded = [
            (needs, gpu)
            for needs in installed_needs(snapshot)
            for gpu in visible_gpus(snapshot)
            if gpu.capability and (forms := forms_for(needs, gpu.capability)) and is_left not in forms
        ]
        if stranded:
            needs, gpu = stranded[0]
            summary = f"{needs.label} cannot run on the {gpu.name}: {variable} rules out its only code for it."
            facts = map(describe_kernels, needs.kernels[:3])
            yield harmful_variable(variable, GPU_ARCH_UNSUPPORTED.id, "error", summary, snapshot, *facts)


@check("gpu-arch-unsupported", "driver-too-old", "driver-missing")
def architectures(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects a framework or an extension that needs a newer driver, or that holds no code for a card."""
    if snapshot.driver.runs or snapshot.stated_hardware:
        yield from hardware_findings(installed_needs(snapshot), snapshot)
