"""What would make a source build fail: its compilers and its CUDA. These checks speak only for `doctor build`."""

from collections.abc import Iterator

from msgspec.structs import replace

from doctor.knowledge.nvidia.cuda import cuda_span_for, first_cuda_for
from doctor.model.finding import Finding, Kind
from doctor.model.gpu import GpuNeeds
from doctor.model.remedy import Remedy, introduced
from doctor.model.snapshot import Snapshot
from doctor.model.toolchain import Nvcc, Proof
from doctor.model.versions import numbers, release
from doctor.plugins import check
from doctor.rules.nvidia.compatibility import driver_runs
from doctor.rules.nvidia.findings import driver_too_old
from doctor.rules.toolchain.choice import (
    BuildChoice,
    BuildTarget,
    build_choice,
    compiler_objection,
    dotted,
    is_newer_than_tested,
    nvcc_objection,
    targets_for,
)
from doctor.rules.toolchain.remedies import compiler_remedy, toolkit_remedy

COMPILER_UNSUPPORTED = Kind(
    id="compiler-unsupported",
    title="No compiler suits both nvcc and the project",
    explanation="The compiler is missing, too old for the project or too new for nvcc, or the trial failed. nvcc's "
    "-allow-unsupported-compiler only moves the failure into the standard library's headers. It is a warning where "
    "another installed compiler fits. Sources: the toolkit's crt/host_config.h, and those in projects.toml.",
    example="A build with the default compiler, gcc 16.1.0, would fail: nvcc 13.0.88 accepts gcc up to 15.",
    cure="Use the compiler that the recipe names, or lock one with the commands in the finding.",
)
NVCC_ARCH_UNSUPPORTED = Kind(
    id="nvcc-arch-unsupported",
    title="nvcc cannot compile for this card",
    explanation="It is an error where nvcc or the project has dropped the card. For a card that is newer than nvcc it "
    "is a warning: the recipe builds for an older architecture, without the new features. Sources: `nvcc --help`, and "
    "cuda.toml.",
    example="nvcc 13.0.88 cannot compile for Tesla V100 (sm_70), so the result would not run on it.",
    cure="Install the CUDA release that the finding names, beside the present one.",
)


@check("compiler-unsupported", "compiler-missing")
def compilers(snapshot: Snapshot) -> Iterator[Finding]:
    """The C++ compiler, the presence of nvcc, and the trial."""
    if (choice := build_choice(snapshot)) is None:
        return
    if choice.use_cuda and not choice.nvcc and not choice.needs.downloads_cuda:
        yield Finding(
            id="compiler-missing" if choice.request.torch else "compiler-unsupported",
            severity="error",
            summary=f"No CUDA compiler was found, so {choice.label} cannot be built for the GPU.",
            evidence=("no nvcc in CUDACXX, CUDA_HOME, PATH or a known toolkit", *choice.toolchain.unanswered),
            remedy=toolkit_remedy(choice, snapshot),
        )
    yield from _host_compiler(choice)
    if choice.request.proof and choice.request.proof.state == "failed":
        yield _failed_trial(choice.request.proof)


def _host_compiler(choice: BuildChoice) -> Iterator[Finding]:
    unfit = {
        f"{compiler.cxx} is {compiler.label}: {objection}": compiler
        for compiler in choice.toolchain.compilers
        if (objection := compiler_objection(compiler, choice))
    }
    source = [f"nvcc's limits are in {choice.nvcc.host_config}"] if choice.nvcc and choice.nvcc.host_config else []
    if choice.compiler is None:
        yield Finding(
            id="compiler-unsupported",
            severity="error",
            summary=f"No installed C++ compiler can build {choice.label}.",
            evidence=(
                *([*unfit, *source] if unfit else ["found no g++ or clang++ that works"]),
                *choice.toolchain.unanswered,
            ),
            remedy=compiler_remedy(choice),
        )
    elif defaults := {fact: compiler for fact, compiler in unfit.items() if compiler.named_by}:
        default = next(iter(defaults.values()))
        yield Finding(
            id="compiler-unsupported",
            severity="warning",
            summary=f"A build with the default compiler, {default.label}, would fail: "
            f"{compiler_objection(default, choice)}.",
            evidence=(*(f"{fact} (chosen by {', '.join(unfit[fact].named_by)})" for fact in defaults), *source),
            remedy=f"Use the recipe, which names {choice.compiler.label} at {choice.compiler.cxx}.",
        )


def _failed_trial(proof: Proof) -> Finding:
    return Finding(
        id="compiler-unsupported",
        severity="error",
        summary="A tiny program does not compile with the recipe, so the real build would fail too.",
        evidence=(proof.detail, *proof.output),
        remedy="Cure the first error above, and run this command again. A missing header or library usually means that "
        "the toolkit or the compiler is installed only in part.",
    )


@check("cuda-mismatch", "nvcc-mismatch", "driver-too-old")
def toolkit_for_build(snapshot: Snapshot) -> Iterator[Finding]:
    """For a source build: the CUDA toolkit is too old for the project, far newer than it, or too new for the driver.

    The first stops the build at once. The second tends to stop it late, at an API that CUDA has removed. With the
    third the build succeeds, and its result cannot use the GPU.

    Sources: the project's build files, as listed in projects.toml; the tables behind `doctor compat`.
    """
    choice = build_choice(snapshot)
    if choice is None or (nvcc := choice.nvcc) is None:
        return
    found = f"{nvcc.path} is {nvcc.label}"
    if objection := nvcc_objection(nvcc, choice):
        yield Finding(
            id="nvcc-mismatch" if choice.request.torch else "cuda-mismatch",
            severity="error",
            summary=f"The CUDA toolkit, {release(nvcc.version)}, does not fit: {objection}.",
            evidence=(found,),
            remedy=toolkit_remedy(choice, snapshot),
        )
    elif is_newer_than_tested(nvcc, choice):
        yield Finding(
            id="cuda-mismatch",
            severity="warning",
            summary=f"{choice.label} predates CUDA {release(nvcc.version, 1)}, and may not compile with it.",
            evidence=(found, f"{choice.label} was released for CUDA {', '.join(choice.tested_cudas)}"),
            remedy=toolkit_remedy(choice, snapshot),
        )
    if driver_runs(nvcc.version, snapshot) is False:
        built = GpuNeeds(label=f"What {nvcc.label} builds", cuda=release(nvcc.version), cuda_source=nvcc.path)
        too_old = driver_too_old([built], snapshot)
        remedy = Remedy(too_old.remedy, introduced("Or keep the driver.", toolkit_remedy(choice, snapshot)))
        yield replace(too_old, severity="warning", remedy=remedy)


@check("nvcc-arch-unsupported")
def architectures(snapshot: Snapshot) -> Iterator[Finding]:
    """The architectures that nvcc and the project offer, against the cards."""
    if (choice := build_choice(snapshot)) is None:
        return
    if choice.needs.downloads_cuda:
        yield from _newer_than_downloaded_cuda(choice)
    if choice.nvcc is None:
        return
    unserved = [target for target in choice.targets if target.built != target.architecture]
    for target in unserved:
        yield _unserved(target, choice.nvcc, choice, snapshot)
    default = choice.toolchain.nvccs[0]
    missed = [t for t in targets_for(default, choice.needs, snapshot) if t.built != t.architecture]
    if missed and not unserved and default.named_by:
        yield Finding(
            id="nvcc-arch-unsupported",
            severity="warning",
            summary=f"The default {default.label} cannot compile for {missed[0].label}.",
            evidence=(_offers(default), *_supporting_releases(missed[0])),
            remedy=f"Use the recipe, which names {choice.nvcc.label} at {choice.nvcc.path}.",
        )


def _unserved(target: BuildTarget, nvcc: Nvcc, choice: BuildChoice, snapshot: Snapshot) -> Finding:
    evidence = (_offers(nvcc), *_supporting_releases(target))
    blocker, remedy = nvcc.label, toolkit_remedy(choice, snapshot)
    if target.architecture > (choice.needs.highest_architecture or target.architecture):
        blocker, remedy = choice.label, "Use the recipe as it is, or build a release that knows this GPU."
        evidence = (f"the build files of {choice.label} read only capabilities below 10.0", *evidence)
    if (lowest := choice.needs.lowest_architecture) and target.architecture < lowest:
        blocker, remedy = choice.label, "Use PyTorch's own scaled_dot_product_attention, which runs on older cards."
        evidence = (f"{choice.label} needs compute capability {dotted(lowest)} or newer",)
    if target.built is None:
        summary = f"{blocker} cannot compile for {target.label}, so the result would not run on it."
        return Finding(id="nvcc-arch-unsupported", severity="error", summary=summary, evidence=evidence, remedy=remedy)
    fallback = "PTX, which the driver compiles at first use" if target.needs_ptx else "code, which also runs on it"
    summary = f"{blocker} predates {target.label}, so the recipe builds {dotted(target.built)} {fallback}."
    return Finding(id="nvcc-arch-unsupported", severity="warning", summary=summary, evidence=evidence, remedy=remedy)


def _newer_than_downloaded_cuda(choice: BuildChoice) -> Iterator[Finding]:
    for target in choice.targets:
        first = first_cuda_for(divmod(target.architecture, 10))
        if first and choice.tested_cudas and numbers(first) > numbers(choice.tested_cudas[-1]):
            yield Finding(
                id="nvcc-arch-unsupported",
                severity="warning",
                summary=f"{choice.label} downloads CUDA {choice.tested_cudas[-1]}, which predates {target.label}.",
                evidence=tuple(_supporting_releases(target)),
                remedy=f"When ./configure asks for the hermetic CUDA version, give {first} or newer with its patch "
                "number. That combination is untested.",
            )


def _offers(nvcc: Nvcc) -> str:
    return f"{nvcc.path} is {nvcc.label}, for sm_{', '.join(map(str, nvcc.architectures))}"


def _supporting_releases(target: BuildTarget) -> Iterator[str]:
    if span := cuda_span_for(divmod(target.architecture, 10)):
        yield f"compute capability {dotted(target.architecture)} needs CUDA {span}"
