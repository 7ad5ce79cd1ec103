"""Plans a conda environment, from a shipped profile or any environment.yml."""

import os
from collections.abc import Iterator, Sequence
from importlib.resources import files

import msgspec
from msgspec.structs import replace

from doctor.model.actions import CreateEnvironment, SourceBuild
from doctor.model.errors import InputError
from doctor.model.finding import Finding
from doctor.model.log import Progress
from doctor.model.remedy import Remedy
from doctor.packages.formats.conda_lock_file import pip_name
from doctor.packages.formats.documents import LOCK_LIMIT_MB, read_document
from doctor.packages.formats.environment_file import CondaNeeds, EnvironmentFile, spec_name
from doctor.packages.formats.lock_files import without_url_credentials
from doctor.packages.specification import Specification
from doctor.rules.accelerators import builds_without_cuda, computing_cards
from doctor.workflows.preflight.amending import amend, line_changes, with_advice
from doctor.workflows.preflight.amendments import ABOUT_THE_GPU
from doctor.workflows.preflight.builds import cuda_runtimes
from doctor.workflows.preflight.conda_solving import environment_action, lock_and_judge
from doctor.workflows.preflight.install import Install
from doctor.workflows.preflight.locks import conda_lock_verdict, with_sizes
from doctor.workflows.preflight.planner import Planner
from doctor.workflows.preflight.report import download_bytes, install_notes, planned_packages
from doctor.workflows.preflight.verdict import Verdict

from .days import tools_day
from .repository.reading import family
from .results import OnboardingPlan, OnboardingReport, OnboardingRequest
from .selection import Selection, select


def shipped_profiles() -> dict[str, str]:
    """Each name with its path."""
    paths = sorted(str(file) for file in files("doctor.envs").iterdir() if file.name.endswith(".yml"))
    return {os.path.basename(path).removesuffix(".yml"): path for path in paths}


def select_for(profile: EnvironmentFile, request: OnboardingRequest) -> Selection:
    """What is to be locked. Uses no network."""
    machine = request.destination.machine
    if machine.driver.has_hardware or any(builds_without_cuda(name, machine) for name in profile.newest_build_of):
        return select(request.name, profile, machine)
    was_hidden = computing_cards(request.machine) and not machine.accelerators
    cause = "You asked for --cpu" if was_hidden else "This machine has no NVIDIA GPU"
    return Selection(needs=profile.always + profile.cpu, reason=f"{cause}, so this is the CPU form of the profile.")


def plan_profile(profile: EnvironmentFile, request: OnboardingRequest, progress: Progress) -> OnboardingPlan:
    selection = select_for(profile, request)
    notes = [selection.reason] if selection.reason else []
    if selection.obstacles:
        return OnboardingPlan(
            request=request, report=OnboardingReport(findings=selection.obstacles, notes=tuple(notes))
        )
    return plan_conda(selection.needs, profile.channels, request.planner, request, notes, progress)


def plan_conda(
    needs: CondaNeeds,
    channels: tuple[str, ...],
    planner: Planner,
    request: OnboardingRequest,
    notes: Sequence[str],
    progress: Progress,
) -> OnboardingPlan:
    """Where no lock can be made, the plan says so and has none. It can then be shown, and not applied."""
    action = environment_action(request.prefix, needs, channels, request.destination)
    verdict, planner, lock_text = lock_and_judge(action, needs, planner, progress)
    return plan_for(verdict, planner, action, request, notes, lock_text)


def plan_conda_lock(path: str, profile: EnvironmentFile, request: OnboardingRequest) -> OnboardingPlan:
    verdict = conda_lock_verdict(path, request.planner)
    names = [*filter(None, map(spec_name, profile.always.conda)), *profile.newest_build_of]
    require_lock_of(path, verdict, [*map(pip_name, names)], profile.always.pip, request)
    # The profile's channels and indexes bring the credentials that a lock leaves out.
    action = environment_action(request.prefix, profile.always, profile.channels, request.destination)
    action = replace(action, specs=(), pip=(), lock_file=os.path.abspath(path))
    return plan_for(verdict, request.planner, action, request, (), read_document(path, LOCK_LIMIT_MB))


def require_lock_of(
    path: str, verdict: Verdict, names: Sequence[str], pip: Specification, request: OnboardingRequest
) -> None:
    platform = verdict.install.destination.platform
    names = [*names, *(entry.name for entry in pip.wanted if platform.meets(entry.marker))]
    locked = {family(package.name) for package in verdict.install.packages}
    if absent := [name for name in names if family(name) not in locked]:
        raise InputError(f"{path} is not a lock of {request.name}: it lacks {', '.join(absent)}.")


def plan_for(
    verdict: Verdict,
    planner: Planner,
    action: CreateEnvironment,
    request: OnboardingRequest,
    notes: Sequence[str],
    lock_text: str | None,
) -> OnboardingPlan:
    """With an error in the verdict, the plan has no action, and offers the nearest requirements that work."""
    install, amended = verdict.install, amend(verdict, planner)
    notes = [*notes, *install_notes(install)]
    if install.is_solved:
        cuda = next((f", with CUDA {runtime.version}" for runtime in cuda_runtimes(install)), "")
        notes.append(f"The lock holds {len(install.packages)} packages{cuda}.")
    report = OnboardingReport(
        findings=tuple(map(_with_cpu_advice, with_advice(verdict, amended))),
        notes=tuple(notes),
        changes=tuple(line_changes(install.specification, amended)),
    )
    if verdict.errors:
        return OnboardingPlan(request=request, report=report)
    action = replace(action, builds=tuple(_source_builds(install)))
    packages = planned_packages(with_sizes(install, request.environ))
    report = replace(report, actions=(_shown(action),), packages=packages, download_bytes=download_bytes(packages))
    return OnboardingPlan(request=request, report=report, action=action, lock_text=lock_text)


def _source_builds(install: Install) -> Iterator[SourceBuild]:
    for package in install.packages:
        if package.is_source and package.file and package.file.url:
            day = tools_day(package.uploaded, install.destination.platform.python) if package.uploaded else None
            yield SourceBuild(
                name=package.name, url=package.file.url, sha256=package.file.hashes.get("sha256"), tools_as_of=day
            )


def _shown(action: CreateEnvironment) -> CreateEnvironment:
    return msgspec.json.decode(without_url_credentials(msgspec.json.encode(action).decode()), type=CreateEnvironment)


def _with_cpu_advice(finding: Finding) -> Finding:
    if finding.id not in ABOUT_THE_GPU or finding.severity != "error":
        return finding
    return replace(finding, remedy=Remedy(finding.remedy, "To do without the GPU, add --cpu."))
