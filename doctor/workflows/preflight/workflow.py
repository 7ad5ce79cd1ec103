"""`doctor preflight`, from a file and a machine to a report."""

import os
import re
from collections.abc import Mapping

from msgspec.structs import replace

from doctor.model.environment import Interpreter
from doctor.model.errors import InputError
from doctor.model.log import Progress, log
from doctor.model.snapshot import Snapshot
from doctor.model.times import read_time
from doctor.packages.formats.environment_file import read_environment_file
from doctor.packages.formats.kinds import file_kind, read_specification
from doctor.packages.formats.pyproject_file import with_local_projects
from doctor.packages.index.wheels import MAX_DOWNLOAD_GB, WheelReader
from doctor.probes.collect import collect_machine
from doctor.probes.python.interpreter import probe_interpreter
from doctor.rules.nvidia.stated import with_stated_hardware
from doctor.rules.wording import listing
from doctor.target import Target, this_machine

from .amending import amend, line_changes, with_advice
from .conda_solving import environment_action, lock_and_judge
from .containers import compose_report, dockerfile_report
from .install import destination_on, has_c_compiler
from .locks import conda_lock_verdict, wheel_lock_verdict, with_sizes
from .planner import Planner
from .report import PreflightReport, preflight_report
from .verdict import Verdict


def preflight(
    path: str,
    *,
    python: str | None = None,
    gpu: str | None = None,
    driver: str | None = None,
    snapshot: Snapshot | None = None,
    as_of: str | None = None,
    max_download: float = MAX_DOWNLOAD_GB,
    environ: Mapping[str, str] | None = None,
    progress: Progress = log,
) -> PreflightReport:
    """Whether the file's install will work. `python` is an interpreter, an environment, or a version such as "3.11".

    `max_download` is in gigabytes.
    """
    if not max_download >= 0:
        raise InputError(f"--max-download takes gigabytes, from 0 up, and not {max_download}.")
    target, kind = this_machine(environ), file_kind(path)
    machine = with_stated_hardware(snapshot or collect_machine(target), gpu, driver)
    day = read_time(as_of) if as_of else None
    wheels = WheelReader(target.environ, max_download)
    planner = Planner(destination=destination_on(machine, None), environ=target.environ, as_of=day, wheels=wheels)
    if kind in ("dockerfile", "compose"):
        return (dockerfile_report if kind == "dockerfile" else compose_report)(path, planner, progress)
    if as_of and kind in ("conda lock", "wheel lock", "environment"):
        raise InputError(f"--as-of is for files that uv solves, and {path} is a lock or a file of conda's.")
    version, is_chosen, interpreter = _python(python, snapshot, target)
    destination = destination_on(machine, version, has_c_compiler=None if snapshot else has_c_compiler(target))
    destination = replace(destination, host=None if snapshot else target, interpreter=interpreter)
    planner = replace(planner, destination=destination)
    if interpreter and kind != "environment":  # for its pip.conf
        environ = {**target.environ, "VIRTUAL_ENV": interpreter.prefix}
        planner = replace(planner, environ=environ, wheels=WheelReader(environ, max_download))
    if kind == "conda lock":
        return _report(path, conda_lock_verdict(path, planner), planner)
    if kind == "environment":
        return _environment_report(path, planner, progress)
    if kind == "wheel lock":
        # uv and Poetry look for a Python that the lock allows, whichever is first on PATH.
        choosing = replace(planner, destination=replace(destination, python_is_guessed=not is_chosen))
        return _report(path, wheel_lock_verdict(path, choosing), planner)
    specification = read_specification(path, target.environ, os.curdir)
    progress("Solving the requirements, and reading their wheels")
    return _report(path, planner.best_verdict(specification), planner)


def _python(
    python: str | None, snapshot: Snapshot | None, target: Target
) -> tuple[str | None, bool, Interpreter | None]:
    """The version, whether the user chose it, and its interpreter. None where no Python is at hand."""
    if python and re.fullmatch(r"3\.\d{1,2}(\.\d{1,3})?", python) and not target.exists(python):
        return python, True, None
    if snapshot and python is None:
        return snapshot.environment.python.version or None, False, None
    try:
        interpreter = probe_interpreter(target, python)
    except InputError:
        if python is not None:
            raise
        return None, False, None
    return interpreter.version, interpreter.chosen_by != "PATH", interpreter


def _environment_report(path: str, planner: Planner, progress: Progress) -> PreflightReport:
    destination = planner.destination
    file = read_environment_file(path, destination.platform.system, planner.environ)
    needs = file.always + (file.gpu if destination.has_gpu else file.cpu)
    needs = replace(needs, pip=with_local_projects(needs.pip, planner.environ))
    action = environment_action("", needs, file.channels, destination)
    verdict, planner, _ = lock_and_judge(action, needs, planner, progress)
    report = _report(path, verdict, planner)
    if unjudged := [name for name in file.newest_build_of if not verdict.install.package(name)]:
        note = f"This leaves out {listing(unjudged)}. `doctor onboard --dry-run` chooses that build, and judges it."
        return replace(report, notes=(*report.notes, note))
    return report


def _report(path: str, verdict: Verdict, planner: Planner) -> PreflightReport:
    if verdict.failure and not verdict.errors:  # the lines themselves may show a fault; else there is no verdict
        raise InputError(f"{path} could not be solved: {verdict.failure}")
    install, destination = verdict.install, verdict.install.destination
    amended = amend(verdict, planner)
    notes = []
    if destination.python_is_guessed and planner.destination.python_is_guessed:
        notes.append(f"No Python was at hand, so this is for Python {destination.platform.python}. --python names one.")
    changes = line_changes(install.specification, amended)
    sized = replace(verdict, install=with_sizes(install, planner.environ))
    findings = [*with_advice(verdict, amended), *verdict.of_machine]
    return preflight_report(path, destination, sized, findings, changes, notes)
