"""Runs conda-lock, which solves conda's part of an environment. pip's part is left to uv."""

import ast
import json
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from doctor.model.actions import CreateEnvironment
from doctor.model.errors import DoctorError
from doctor.model.versions import numbers, release
from doctor.packages.formats.conda_lock_file import CONDA_LOCK
from doctor.packages.index.failures import UNREACHABLE, IndexUnreachable, network_failure
from doctor.packages.installers import InstallerError, Workshop
from doctor.packages.platforms import Platform

from .solver import NoSolution

_UNSOLVABLE = re.compile(r"UnsatisfiableError|PackagesNotFoundError|ResolvePackageNotFound|Could not solve for")
# conda-lock would otherwise download a table of names, which it needs only for pip's packages.
_NO_NAMES = ("--pypi_to_conda_lookup_file", "file://names.json")


def lock_conda_packages(
    action: CreateEnvironment, conda: str, workshop: Workshop, platform: Platform, kernel: str
) -> str:
    """The path of the new lock, in the workshop's directory. Raises NoSolution where the specs cannot be met."""
    # conda-lock's own guess is CUDA 11.4, for which it silently picks CPU builds.
    virtual = {"__archspec": f"1 {action.microarchitecture or platform.architecture}", "__cuda": action.cuda}
    if not platform.os.is_unix:
        virtual["__win"] = "0"
    else:
        linux = release(kernel) if numbers(kernel) else "0"
        virtual |= {"__unix": "0", "__linux": linux, "__glibc": action.glibc or platform.glibc or ""}
    present = {name: version for name, version in virtual.items() if version}
    documents = {  # JSON is also YAML
        "environment.yml": {
            "channels": action.channels,
            "platforms": [platform.conda_name],
            "dependencies": action.specs,
        },
        "virtual.yml": {"subdirs": {platform.conda_name: {"packages": present}}},
        "names.json": {},
    }
    for name, document in documents.items():
        Path(workshop.path(name)).write_text(json.dumps(document, indent=1), encoding="utf-8")
    arguments = ["lock", "--conda", conda, "--file", "environment.yml", "--lockfile", CONDA_LOCK]
    run_conda_lock(
        workshop,
        "Locking the environment",
        [*arguments, "--virtual-package-spec", "virtual.yml", *_NO_NAMES],
        action.cuda,
    )
    return workshop.path(CONDA_LOCK)


def run_conda_lock(workshop: Workshop, doing: str, arguments: Sequence[str], cuda: str) -> None:
    """It runs from the doctor's own environment, whose scripts need not be on PATH."""
    # The solver also detects a driver by itself; an empty value tells it that there is none.
    environ = {"CONDA_OVERRIDE_CUDA": cuda}
    try:
        workshop.run(doing, [sys.executable, "-E", "-m", f"{__package__}.conda_lock_child", *arguments], environ)
    except InstallerError as error:
        explanation, is_unsolvable = _explanation(error.output)
        lines = "\n".join(f"  {line.strip()[:400]}" for line in explanation.splitlines() if line.strip())
        if is_unsolvable:
            raise NoSolution(lines) from None
        if network_failure(explanation):
            raise IndexUnreachable(f"{UNREACHABLE}.\n{lines}") from None
        raise DoctorError(f"{str(error).splitlines()[0]}\n{lines}") from None


def _explanation(output: str) -> tuple[str, bool]:
    """The solver's own words, or else the last exception of the traceback, and whether the specs are at fault."""
    if solver := re.search(r"Could not lock the environment for platform \S+\n(.*?)\n +Command: ", output, re.DOTALL):
        with suppress(ValueError, SyntaxError, LookupError, TypeError):  # mamba's answer is printed as a dict
            answer = dict(ast.literal_eval(solver[1]))
            if problems := answer.get("solver_problems"):
                return "\n".join(problems), True
            return "\n".join(entry["message"] for entry in answer["log_history"]), False
        if solver[1].strip():
            return solver[1], bool(_UNSOLVABLE.search(output))
    last_traceback = output.rpartition("Traceback (most recent call last):\n")[2]
    return re.sub(r"\A(?: .*\n)*(?:[\w.]+: )?", "", last_traceback), False
