"""The work of `doctor build`: examine the toolchain, write a recipe, and prove it on a tiny program."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from doctor.engine.diagnosis import diagnose
from doctor.knowledge.projects import projects
from doctor.model.environment import Environment
from doctor.model.errors import DoctorError, InputError
from doctor.model.finding import Finding
from doctor.model.reports import Report
from doctor.model.snapshot import Snapshot
from doctor.model.toolchain import BuildRequest, Proof
from doctor.plugins import kind_of
from doctor.probes.collect import collect, collect_machine
from doctor.probes.toolchain.checkout import probe_checkout
from doctor.rules.toolchain.choice import BuildChoice, choose, dotted, nvcc_objection
from doctor.system import this_system
from doctor.target import Target, this_machine

from .proof import prove, trial_for
from .recipe import BuildRecipe, script
from .request import make_request, project_named, recipe_for


class BuildReport(Report, frozen=True, kw_only=True):
    project: str
    version: str
    env: dict[str, str]
    cmake: dict[str, str]
    reasons: dict[str, str]  # for each setting
    script: str
    notes: tuple[str, ...]
    proof: Proof
    title: str
    parts: tuple[tuple[str, str], ...]  # the CPU, the GPUs and each tool that was found


def build(
    project: str,
    version: str | None = None,
    *,
    source: str | None = None,
    python: str | None = None,
    snapshot: Snapshot | None = None,
    environ: Mapping[str, str] | None = None,
) -> BuildReport:
    """The recipe for this machine, or for the one in `snapshot`. `python` has the PyTorch that an extension is for."""
    if snapshot is None and not this_system.is_linux():
        raise InputError("the recipes are for Linux. Here, give the snapshot of a Linux machine with --snapshot.")
    target, name = this_machine(environ), project_named(project)
    if python is not None and (snapshot or not projects()[name].extends_torch):
        raise InputError("--python names the PyTorch for `flash-attn` or `extension`, and does not go with --snapshot")
    if snapshot and snapshot.toolchain is None:
        raise InputError("the snapshot says nothing of the compilers. Take it again with `doctor snapshot`.")
    checkout = None if source is None else probe_checkout(target, source, name)
    if checkout and snapshot:
        checkout = replace(checkout, caches=())  # they describe this machine, not that one
    machine = snapshot or _examine(target, name, python)
    request = make_request(name, version, checkout, machine)
    choice = choose(machine, request)
    recipe = recipe_for(choice, machine)
    proof = _skipped("this works from a snapshot") if snapshot else _prove(target, choice, recipe)
    return BuildReport(
        findings=_findings(machine, replace(request, proof=proof)),
        project=name,
        version=choice.version,
        env=recipe.values("env"),
        cmake=recipe.values("cmake"),
        reasons={setting.name: setting.reason for setting in recipe.settings},
        script=script(recipe, checkout),
        notes=recipe.notes,
        proof=proof,
        title=f"Building {choice.label} on {machine.host.name or 'this machine'}",
        parts=tuple(_parts(choice, machine)),
    )


def _examine(target: Target, project: str, python: str | None) -> Snapshot:
    if projects()[project].extends_torch:
        machine = collect(target, python, toolchain=True)
    else:
        machine = collect_machine(target, toolchain=True)
    if machine.toolchain is None:
        reasons = "; ".join(failure.reason for failure in machine.failures)
        raise DoctorError(f"the compilers could not be examined: {reasons}")
    return machine


def _findings(machine: Snapshot, request: BuildRequest) -> tuple[Finding, ...]:
    """What the request brings about, and those of the machine's own findings that bear on any build."""
    machine = replace(machine, environment=Environment(), stacks=())
    anyway = set(diagnose(machine))
    return tuple(
        finding
        for finding in diagnose(replace(machine, build=request))
        if finding not in anyway or kind_of(finding.id).link == "toolkit" or finding.id in ("cpu-cores", "check-failed")
    )


def _prove(target: Target, choice: BuildChoice, recipe: BuildRecipe) -> Proof:
    if choice.compiler is None:
        return _skipped("no compiler fits")
    if choice.nvcc and nvcc_objection(choice.nvcc, choice):
        return _skipped("nvcc is of the wrong release")
    if choice.targets and not choice.architectures:
        return _skipped("nvcc has no architecture for this machine")
    trial = trial_for(choice, choice.compiler, recipe)
    return prove(this_machine({**target.environ, **trial.environ}), trial.what, trial.files, trial.commands)


def _skipped(reason: str) -> Proof:
    return Proof(state="skipped", detail=reason)


def _parts(choice: BuildChoice, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    tools = choice.toolchain
    yield "CPU", snapshot.cpu.name or "unknown"
    cards = ", ".join(f"{target.name} ({dotted(target.architecture)})" for target in choice.targets)
    yield "GPU", cards or ("of unknown compute capability" if snapshot.driver.has_hardware else "none")
    if torch := choice.request.torch:
        yield "PyTorch", f"{torch.version} for {f'CUDA {torch.cuda}' if torch.cuda else 'the CPU'}, in {torch.python}"
    for compiler in tools.compilers:
        yield "compiler", f"{compiler.label}, {compiler.cxx}{' (chosen)' if compiler == choice.compiler else ''}"
    for nvcc in tools.nvccs:
        yield "CUDA", f"{nvcc.label}, {nvcc.path}{' (chosen)' if nvcc == choice.nvcc else ''}"
    if choice.oldest_cmake:
        yield "CMake", f"{tools.cmake}, {tools.cmake_path}" if tools.cmake else "none"
    yield from (("no answer", reason) for reason in tools.unanswered)
