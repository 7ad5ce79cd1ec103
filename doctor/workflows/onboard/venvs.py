"""Plans a venv for a repository."""

import os
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from doctor.model.actions import CreateEnvironment
from doctor.model.errors import DoctorError
from doctor.model.finding import Finding
from doctor.model.log import Progress
from doctor.model.remedy import Remedy, sh
from doctor.model.versions import numbers, release
from doctor.packages.conda.commands import find_conda
from doctor.packages.formats.documents import LOCK_LIMIT_MB, read_document
from doctor.packages.formats.environment_file import CondaNeeds
from doctor.packages.formats.lock_files import without_url_credentials
from doctor.packages.formats.pylock import pylock_text
from doctor.packages.platforms import USUAL_PYTHON, nearest_pythons
from doctor.packages.pythons import OLDEST_PYTHON, FoundPython, installed_pythons
from doctor.packages.specification import FileLine, Specification, parse_wanted
from doctor.rules.wording import listing
from doctor.workflows.preflight.builds import planned_builds
from doctor.workflows.preflight.locks import wheel_lock_verdict

from .days import Day, age_of, day_of
from .profiles import plan_conda, plan_for, require_lock_of
from .repository.reading import Repository
from .results import FoundRequirement, OnboardingPlan, OnboardingReport, OnboardingRequest
from .revival import Revival, revive

_PYTHON_FOR_A_SEARCH = "3.11"  # its wheels go back to 2022, before pandas 2 and NumPy 1.24


def plan_repository(
    repository: Repository, as_of: datetime | None, request: OnboardingRequest, progress: Progress
) -> OnboardingPlan:
    progress("Solving the requirements")
    day = (
        Day(as_of, "as you asked", is_stated=True)
        if as_of
        else day_of(repository, request.destination.platform, request.environ)
    )
    revival = revive(repository, request.planner, _pythons(repository, day, request), day)
    plan = _plan_for_revival(revival, request, progress)
    entries = repository.specification.lines
    requirements = (FoundRequirement(text=without_url_credentials(e.text), origin=str(e.place)) for e in entries)
    as_of_day = revival.day and f"{revival.day.moment:%Y-%m-%d}"
    notes = (*plan.report.notes, *repository.notes)
    return replace(plan, report=replace(plan.report, requirements=tuple(requirements), as_of=as_of_day, notes=notes))


def plan_with_versions(plan: OnboardingPlan, pins: Sequence[str], progress: Progress) -> OnboardingPlan | None:
    """The same plan with these versions. None where the repository's own lines rule them out, or nothing changes."""
    if not (plan.revival and plan.repository):
        return None
    install, chosen = plan.revival.verdict.install, [parse_wanted(pin, FileLine("the search")) for pin in pins]
    replaced = {entry.name for entry in chosen if not plan.repository.declared.asking_for(entry.name)}
    kept = (entry for entry in install.specification.wanted if entry.name not in replaced)
    planner = replace(plan.revival.planner, preferences=tuple(package.pin for package in install.packages))
    verdict = planner.verdict(replace(install.specification, wanted=(*kept, *chosen)))
    if verdict.errors or verdict.install.packages == install.packages:
        return None
    return _with_revival(plan, replace(plan.revival, verdict=verdict), progress)


def plan_with_older_python(plan: OnboardingPlan, progress: Progress) -> OnboardingPlan | None:
    """The same repository on the next older Python that is installed. None where that does not suit it."""
    if not (plan.revival and plan.repository):
        return None
    present = numbers(release(plan.revival.planner.destination.platform.python))
    installed = installed_pythons(plan.request.environ)
    older = sorted((python for python in installed if numbers(python) < present), key=numbers)[-1:]
    revival = revive(plan.repository, plan.request.planner, [installed[one].version for one in older], plan.revival.day)
    is_older = release(revival.verdict.install.destination.platform.python) in older
    return _with_revival(plan, revival, progress) if is_older and not revival.compiled else None


def _with_revival(plan: OnboardingPlan, revival: Revival, progress: Progress) -> OnboardingPlan | None:
    better = _plan_for_revival(revival, plan.request, progress)
    return replace(better, repository=plan.repository, command=plan.command) if better.lock_text else None


def _pythons(repository: Repository, day: Day | None, request: OnboardingRequest) -> list[str]:
    """Those that can be had come first. Of them, those of its time; and of those, the ones that are installed.

    A search moves packages and never Python, so where a command will judge, one with older wheels is preferred.
    """
    installed, has_conda = installed_pythons(request.environ), _has_conda()

    def order(python: str) -> tuple[object, ...]:
        age = age_of(python, day) if day else None
        leaves_room = request.has_command and python == _PYTHON_FOR_A_SEARCH
        is_of_its_time = age is None or 0.25 < age < (5 if leaves_room else 3.5) or python == repository.python
        is_missing = python not in installed
        return (
            is_missing and not has_conda,
            not is_of_its_time,
            is_missing,
            python != repository.python,
            request.has_command and numbers(python) > numbers(_PYTHON_FOR_A_SEARCH),
            abs((age or 0) - 1.5),
        )

    releases = sorted(
        (python for python in nearest_pythons(USUAL_PYTHON) if numbers(python) >= OLDEST_PYTHON), key=order
    )
    return [installed[python].version if python in installed else python for python in releases]


def _plan_for_revival(revival: Revival, request: OnboardingRequest, progress: Progress) -> OnboardingPlan:
    """For a Python that is not installed, conda makes the environment."""
    installed, verdict, install = installed_pythons(request.environ), revival.verdict, revival.verdict.install
    python = release(install.destination.platform.python)
    notes = [f"Python {python} suits these requirements."] if install.is_solved else []
    notes += [f"The packages that they leave unpinned are those of {revival.day}."] if revival.day else []
    for entry in revival.given_up:
        outcome = f"{package.label} is taken" if (package := install.package(entry.name)) else "it is left out"
        notes.append(f"{entry.text} ({entry.place}) cannot be had with the rest, so {outcome}.")
    notes += revival.notes
    notes += [f"{b.needs.label} is built for CUDA {b.needs.cuda}." for b in planned_builds(install) if b.needs]
    if python in installed or verdict.errors:
        action = _venv_action(install.specification, installed.get(python), request)
        action = replace(action, pip=tuple(package.pin for package in install.packages))
        plan = plan_for(verdict, revival.planner, action, request, notes, pylock_text(install.packages, python))
    elif _has_conda():
        notes.append(f"This machine has no Python {python}, so conda brings it, and the environment is conda's.")
        needs = CondaNeeds(conda=(f"python={python}",), pip=install.specification)
        planner = replace(revival.planner, preferences=tuple(package.pin for package in install.packages))
        plan = plan_conda(needs, ("conda-forge",), planner, request, notes, progress)
    else:
        return _without_python(python, request)
    dated = plan.action and replace(plan.action, as_of=revival.day and revival.day.moment.isoformat())
    return replace(plan, action=dated, revival=revival)


def plan_pylock(path: str, project: Specification, request: OnboardingRequest) -> OnboardingPlan:
    installed = installed_pythons(request.environ)
    nearest = next(python for python in nearest_pythons(USUAL_PYTHON) if python in installed)
    destination = request.destination.with_python(installed[nearest].version, is_guessed=True)
    verdict = wheel_lock_verdict(path, replace(request.planner, destination=destination))
    require_lock_of(path, verdict, (), project, request)
    python = release(verdict.install.destination.platform.python)
    if python not in installed:
        return _without_python(python, request)
    action = replace(_venv_action(project, installed[python], request), lock_file=os.path.abspath(path))
    return plan_for(verdict, request.planner, action, request, (), read_document(path, LOCK_LIMIT_MB))


def _venv_action(project: Specification, python: FoundPython | None, request: OnboardingRequest) -> CreateEnvironment:
    return CreateEnvironment(
        prefix=request.prefix,
        channels=(),
        pip_repositories=project.index_urls,
        venv_python=python.path if python else None,
        unlocked=project.to_build,
        project=project.folder,
    )


def _has_conda() -> bool:
    try:
        return bool(find_conda())
    except DoctorError:
        return False


def _without_python(python: str, request: OnboardingRequest) -> OnboardingPlan:
    finding = Finding(
        id="python-unsupported",
        severity="error",
        summary=f"{request.name} needs Python {python}, which this machine does not have.",
        evidence=(f"it has Python {listing(installed_pythons(request.environ), 9)}",),
        remedy=Remedy("Install it with your distribution's package manager, or:", sh(f"uv python install {python}")),
    )
    return OnboardingPlan(request=request, report=OnboardingReport(findings=(finding,)))
