"""The verdict on a Dockerfile, and on the services of a compose file."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from doctor.model.finding import Finding, errors
from doctor.model.gpu import GpuNeeds
from doctor.model.log import Progress
from doctor.model.readiness import ENOUGH_SHARED_MEMORY
from doctor.model.remedy import Remedy, introduced
from doctor.packages.docker.compose_file import DEFAULT_SHARED_MEMORY, ImageBuild, Service, read_compose_file
from doctor.packages.docker.dockerfile import parse_dockerfile
from doctor.packages.docker.image_stages import ImageCommand, Stage, final_stage
from doctor.packages.formats.documents import read_document
from doctor.packages.resolved import Resolved
from doctor.rules.nvidia.driver import usable_driver
from doctor.rules.nvidia.findings import hardware_findings
from doctor.rules.nvidia.image_requirement import unmet_requirement

from .amending import LineChange, amend, line_changes, with_advice
from .base_images import NamedImage
from .builds import cuda_runtimes, planned_builds
from .image_building import SYSTEM_INSTALL, PlayedStage, at_line
from .install import Install
from .planner import Planner
from .report import PreflightReport, install_notes, preflight_report
from .verdict import Verdict, judge

_DRIVER_PACKAGE = re.compile(
    r"(nvidia-(driver|dkms|headless|open|utils|kernel)|cuda-drivers|libnvidia-compute)(-[\w.-]+)?(=.*)?"
    r"|libcuda1(-\d+)?|cuda(-\d+-\d+)?"
)
_CHOOSES_VERSIONS = re.compile("(PIP|UV)_(CONSTRAINT|OVERRIDE|TORCH_BACKEND|EXCLUDE_NEWER|RESOLUTION)")


class ImageVerdict(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    findings: tuple[Finding, ...]
    changes: tuple[LineChange, ...]
    notes: tuple[str, ...]
    uses_gpu: bool


def dockerfile_report(path: str, planner: Planner, progress: Progress) -> PreflightReport:
    # A Dockerfile in docker/ is often built from the directory above.
    directory = os.path.dirname(path)
    build = ImageBuild(dockerfile=path, contexts=(directory, os.path.normpath(os.path.join(directory, os.pardir))))
    image = _judge_image(_stage_of(build, planner), planner, progress, is_given_gpu=False)
    install = image.verdict.install
    verdict = image.verdict if install.packages else None
    notes = image.notes if verdict else (*install_notes(install), *image.notes)
    return preflight_report(path, install.destination, verdict, image.findings, image.changes, notes)


def compose_report(path: str, planner: Planner, progress: Progress) -> PreflightReport:
    findings: list[Finding] = []
    changes: list[LineChange] = []
    notes: list[str] = []
    unread: dict[str, list[str]] = {}
    for service in read_compose_file(path, planner.environ):
        if service.build and (service.build.inline or os.path.isfile(service.build.dockerfile)):
            stage = _stage_of(service.build, planner)
        elif service.image:
            stage = Stage(service.image, service.image_place)
        else:
            notes.append(f"The service {service.name} was not judged: its image or Dockerfile is not at hand.")
            continue
        stage.variables |= service.variables
        stage.set_at |= dict.fromkeys(service.variables, service.place)
        image = _judge_image(stage, planner, progress, is_given_gpu=bool(service.has_gpu))
        findings += image.findings
        if image.uses_gpu or service.has_gpu:
            findings += (at_line(finding, service.place) for finding in _service_findings(service, stage))
            notes += (*image.notes, *install_notes(image.verdict.install))
        changes += image.changes
        unread |= image.verdict.unread
    report = preflight_report(path, planner.destination, None, findings, list(dict.fromkeys(changes)), notes)
    return replace(report, unread=unread, read_bytes=planner.wheels.bytes_read if planner.wheels else 0)


def _stage_of(build: ImageBuild, planner: Planner) -> Stage:
    instructions = parse_dockerfile(build.inline or read_document(build.dockerfile), build.dockerfile, build.first_line)
    machine = planner.destination.platform.architecture
    return final_stage(instructions, build.contexts, build.arguments, build.target, build.dockerfile, machine)


def _judge_image(stage: Stage, planner: Planner, progress: Progress, *, is_given_gpu: bool) -> ImageVerdict:
    # Of this machine's settings, only the way to the indexes holds for an image.
    environ = {name: value for name, value in planner.environ.items() if not _CHOOSES_VERSIONS.fullmatch(name)}
    planner = replace(planner, environ=environ)
    played = PlayedStage(stage, planner, progress)
    base = played.base
    destination = replace(played.destination, cpu_is_meant=not (base.is_for_gpu or is_given_gpu))
    verdict = judge(replace(played.install, destination=destination))
    # A package that the image only may have is neither blamed nor listed.
    known = tuple(p for p in verdict.install.packages if p.version or p.index or p.conda_name)
    unknown = {package.name for package in verdict.install.packages if package not in known}
    of_running = (f for f in verdict.findings if f not in verdict.of_installing and f.culprit not in unknown)
    unread = {name: files for name, files in verdict.unread.items() if name not in unknown}
    verdict = replace(
        verdict, findings=tuple(of_running), install=replace(verdict.install, packages=known), unread=unread
    )
    amended = amend(
        verdict,
        replace(
            planner,
            destination=destination,
            installed=(*base.packages, *(Resolved(name=name, version="") for name in sorted(unknown))),
        ),
    )
    findings = [at_line(finding, played.place_of(finding) or stage.place) for finding in with_advice(verdict, amended)]
    # An image that brings its framework is judged through that.
    if not (base.description and base.description.brings and errors(findings)):
        findings += (at_line(finding, stage.place) for finding in _base_against_driver(base, stage, verdict.install))
    notes = list(played.notes)
    if base.description is None or (base.is_for_gpu and base.cuda is None):
        notes.append(f"What {base.name} holds is unknown. `doctor diagnose --image` examines the image itself.")
    if destination.python_is_guessed and played.specification.wanted:
        notes.append(f"The image's Python is unknown, so this is for Python {destination.platform.python}.")
    return ImageVerdict(
        verdict=verdict,
        findings=(*played.findings, *findings, *_driver_inside(stage), *_stubs(stage)),
        changes=tuple(line_changes(played.specification, amended)),
        notes=tuple(notes),
        uses_gpu=base.is_for_gpu or any(build.device == "cuda" for build in planned_builds(verdict.install)),
    )


def _base_against_driver(base: NamedImage, stage: Stage, install: Install) -> Iterator[Finding]:
    machine, has_own_cuda = install.destination.machine, bool(cuda_runtimes(install))
    if base.cuda is None:
        return
    needs = GpuNeeds(label=f"The image {base.name}", cuda=base.cuda, cuda_source="its name")
    driver = usable_driver(machine)
    advice = f"Start from an image for CUDA {driver.cuda} or older." if driver and driver.cuda else None
    found = hardware_findings([needs], machine)
    for finding in found:
        if finding.id == "driver-too-old":
            remedy = Remedy(advice, introduced("Or keep this image.", finding.remedy))
            yield replace(finding, remedy=remedy) if advice else finding
        else:  # wheels bring their own cuBLAS, so this harms only what uses the image's
            yield replace(finding, severity="warning") if has_own_cuda else finding
    if not found and base.description and base.description.checks_driver:
        yield from unmet_requirement(
            base.name, {"NVIDIA_REQUIRE_CUDA": f"cuda>={base.cuda}"} | stage.variables, machine
        )


def _commands(stage: Stage) -> list[ImageCommand]:
    return [step for step in stage.steps if isinstance(step, ImageCommand)]


def _driver_inside(stage: Stage) -> Iterator[Finding]:
    for command in _commands(stage):
        program = os.path.basename(command.words[0])
        is_system_install = SYSTEM_INSTALL.match(" ".join(command.words))
        packages = [word for word in command.words if is_system_install and _DRIVER_PACKAGE.fullmatch(word)]
        runs = command.words[: 2 if program in ("sh", "bash") else 1]
        packages += [word for word in runs if re.search(r"NVIDIA-Linux.*\.run$", word)]
        if packages:
            place = command.instruction.place_of(packages[0])
            finding = Finding(
                id="driver-mismatch",
                severity="error",
                summary=f"{packages[0]} puts an NVIDIA driver into the image, whose libraries clash with the host's.",
                evidence=(f"{place} installs {packages[0]}", "they work only with the very same version on the host"),
                remedy="Leave it out: the container gets the host's driver when it starts with a GPU. "
                "For CUDA without a driver, install cuda-toolkit.",
            )
            yield at_line(finding, place)
            return


def _stubs(stage: Stage) -> Iterator[Finding]:
    """Most programs ask for libcuda.so.1, a name that the stub has only once somebody links it."""
    entries = stage.variables.get("LD_LIBRARY_PATH", "").split(":")
    stubs = [entry for entry in entries if entry.rstrip("/").endswith("/stubs")]
    if not stubs:
        return
    about_link = [
        c for c in _commands(stage) if c.words[0] in ("ln", "cp", "rm") and c.words[-1].endswith("libcuda.so.1")
    ]
    is_linked = bool(about_link) and about_link[-1].words[0] != "rm"
    place = stage.set_at["LD_LIBRARY_PATH"]
    victims = "Programs" if is_linked else "Programs that open libcuda.so"
    finding = Finding(
        id="driver-stub",
        severity="error" if is_linked else "warning",
        summary=f"{victims} would get CUDA's stub in place of the driver: {stubs[0]} stays on LD_LIBRARY_PATH.",
        evidence=(f"{place} sets LD_LIBRARY_PATH={':'.join(entries)}",),
        remedy="The stubs are only for linking. Put them on LIBRARY_PATH, or set the variable for the one RUN alone.",
    )
    yield at_line(finding, place)


def _service_findings(service: Service, stage: Stage) -> Iterator[Finding]:
    if service.has_gpu is False and "cpu" not in service.name.lower():
        yield Finding(
            id="gpu-hidden",
            severity="error",
            summary=f"The service {service.name} would get no GPU, though its image is made for one.",
            evidence=(f"it starts from {stage.image}", f"{service.place} reserves no device, and sets no runtime"),
            remedy="Unless Docker's default runtime is nvidia, give the service "
            "`deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}`.",
        )
    if service.shared_memory is not None and service.shared_memory < ENOUGH_SHARED_MEMORY:
        is_default = service.shared_memory == DEFAULT_SHARED_MEMORY
        yield Finding(
            id="shared-memory-small",
            severity="warning",
            summary=f"The service {service.name} would get only {service.shared_memory >> 20} MB of shared memory "
            "(/dev/shm), too little for data loader workers and NCCL.",
            evidence=(f"{service.place} sets {'neither shm_size nor ipc' if is_default else 'that shm_size'}",),
            remedy="Give the service `shm_size: 8gb` or `ipc: host`.",
        )
