"""`doctor onboard`: plans an environment for this machine."""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from doctor.engine.diagnosis import diagnose
from doctor.model.errors import InputError
from doctor.model.finding import Finding, errors
from doctor.model.gpu import Driver
from doctor.model.log import Progress, log
from doctor.model.snapshot import Snapshot
from doctor.packages.code import is_script
from doctor.packages.formats.environment_file import CondaNeeds, EnvironmentFile, read_environment_file
from doctor.packages.formats.kinds import file_kind
from doctor.packages.index.failures import IndexUnreachable
from doctor.probes.collect import collect_machine
from doctor.repair.refusals import require_empty
from doctor.repair.undo import unfinished
from doctor.target import this_machine
from doctor.workflows.preflight.install import destination_on, has_c_compiler

from .earlier import drift_from, earlier_lock
from .profiles import plan_conda_lock, plan_profile, shipped_profiles
from .repository.reading import Repository, as_installable, read_repository, with_namesakes
from .results import OnboardingPlan, OnboardingReport, OnboardingRequest
from .venvs import plan_pylock, plan_repository


def plan_onboarding(
    source: str,
    prefix: str | None = None,
    *,
    lock: str | None = None,
    cpu: bool = False,
    as_of: datetime | None = None,
    command: Sequence[str] = (),
    risky: bool = False,
    environ: Mapping[str, str] | None = None,
    progress: Progress = log,
) -> OnboardingPlan:
    """Solves, and judges the lock. It installs no package, runs nothing of the repository, and changes nothing.

    `source` is a shipped profile's name, an environment.yml, a requirements file, a pyproject.toml, a directory, a
    script or a notebook. `command` will be the judge of the new environment. With `risky`, an import that no table
    knows may get the package of its name.
    """
    name, path, kind = _locate(source)
    if prefix is None and kind == "environment":
        raise InputError("a conda environment needs --prefix; name a new or empty directory")
    if as_of and (lock or kind == "environment"):
        raise InputError("--as-of cannot date a lock, or conda's packages. Name the repository's directory instead.")
    beside = os.path.join(path if os.path.isdir(path) else os.path.dirname(path), ".venv")
    request = _request(name, beside if prefix is None else prefix, cpu, environ)
    if kind == "environment":
        profile, repository = read_environment_file(path, request.machine.host.system, request.environ), None
        profile = replace(profile, always=replace(profile.always, pip=as_installable(profile.always.pip)[0]))
    else:
        repository = read_repository(path, command, request.environ)
        repository = with_namesakes(repository, request.destination.platform, request.environ, risky)
        if not repository.specification.lines:
            raise InputError(
                " ".join([f"{source} asks for no package, and imports none that is known.", *repository.notes])
            )
        profile = EnvironmentFile(path=path, channels=(), always=CondaNeeds(pip=repository.specification))
    request = replace(request, has_command=bool(command))
    if _asks_for_cpu(profile.always + profile.gpu):
        request = replace(request, destination=replace(request.destination, cpu_is_meant=True))
    try:
        plan = _plan(profile, repository, request, lock, as_of, cpu, progress)
    except IndexUnreachable as error:
        raise InputError(f"{source} could not be solved: {error}") from error
    return replace(plan, repository=repository, command=tuple(command))


def _plan(
    profile: EnvironmentFile,
    repository: Repository | None,
    request: OnboardingRequest,
    lock: str | None,
    as_of: datetime | None,
    cpu: bool,
    progress: Progress,
) -> OnboardingPlan:
    if not as_of and (earlier := earlier_lock(request)):
        wanted = repository.declared.wanted if repository else profile.always.pip.wanted
        findings = drift_from(lock or os.path.join(request.prefix, earlier), wanted, request)
        return OnboardingPlan(request=request, report=OnboardingReport(findings=findings), earlier_lock=earlier)
    if not unfinished(request.prefix):
        require_empty(request.prefix)
    if not cpu and (obstacles := _driver_obstacles(request.machine_findings, request.machine)):
        return OnboardingPlan(request=request, report=OnboardingReport(findings=tuple(obstacles)))
    if lock is not None and file_kind(lock) == "wheel lock":
        if repository is None:
            raise InputError(
                f"{request.name} is a conda environment, so --lock takes a conda-lock.yml, and not {lock}."
            )
        return plan_pylock(lock, repository.declared, request)
    if lock is not None:
        return plan_conda_lock(
            lock, replace(profile, always=CondaNeeds(pip=repository.declared)) if repository else profile, request
        )
    if repository is None:
        return plan_profile(profile, request, progress)
    return plan_repository(repository, as_of, request, progress)


def _locate(source: str) -> tuple[str, str, str]:
    """The name, the path and the kind. A shipped profile's name wins over a file's; ./NAME is the file."""
    shipped = shipped_profiles()
    if source.lower() in shipped:
        return source.lower(), shipped[source.lower()], "environment"
    if not os.path.exists(source):
        raise InputError(f"{source} is neither a file nor a profile. The profiles are {', '.join(shipped)}.")
    if os.path.basename(source) in ("setup.py", "setup.cfg"):
        source = os.path.dirname(source) or os.curdir
    kind = "code" if os.path.isdir(source) or is_script(source) else file_kind(source)
    if kind in ("conda lock", "wheel lock"):
        raise InputError(f"{source} is a lock. Name the file that it was made from, and give this one with --lock.")
    if kind in ("dockerfile", "compose"):
        raise InputError(f"{source} describes a container, which `doctor preflight` judges and Docker builds.")
    return os.path.basename(os.path.abspath(source)), source, kind


def _request(name: str, prefix: str, cpu: bool, environ: Mapping[str, str] | None) -> OnboardingRequest:
    if not prefix.strip():
        raise InputError("--prefix is empty; name a new or empty directory")
    target = this_machine(environ)
    machine = collect_machine(target)
    judged = replace(machine, driver=Driver(), cards=()) if cpu else machine
    return OnboardingRequest(
        name=name,
        prefix=os.path.abspath(os.path.expanduser(prefix)),
        machine=machine,
        machine_findings=diagnose(machine),
        destination=destination_on(judged, None, has_c_compiler=has_c_compiler(target)),
        environ=dict(target.environ),
    )


def _asks_for_cpu(needs: CondaNeeds) -> bool:
    texts = (*needs.conda, *(entry.text for entry in needs.pip.wanted), *needs.pip.index_urls)
    return any(re.search(r"[-+=*/]cpu|cpuonly", text) and "cpuinfo" not in text for text in texts)


def _driver_obstacles(findings: Sequence[Finding], machine: Snapshot) -> list[Finding]:
    """The driver must work first: only it can tell which stack the cards run."""
    driver = machine.driver
    if not driver.has_hardware and not machine.failed("driver"):
        return []
    blocking = [finding for finding in errors(findings) if finding.id.startswith(("driver-", "fabric-manager"))]
    if blocking or (driver.cuda and driver.gpus and all(gpu.capability for gpu in driver.gpus)):
        return blocking
    unknown_cards = Finding(
        id="driver-missing",
        severity="error",
        summary="The driver does not tell which cards it serves, so no stack can be chosen for them.",
        evidence=tuple(finding.summary for finding in findings if finding.severity != "info"),
        remedy="See `doctor diagnose`. --cpu builds the form without a GPU.",
    )
    return errors(findings) or [unknown_cards]
