"""What could not be examined, and faults of an environment as a whole. Unknown is neither healthy nor broken."""

from collections.abc import Iterator

from doctor.model.finding import Finding, Kind
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.wording import listing

ENVIRONMENT_UNREADABLE = Kind(
    id="environment-unreadable",
    title="You may not read a directory that holds the environment's packages",
    link="framework",
    explanation="Python passes over such a directory without a word, so every package in it seems not to be "
    "installed. It usually follows a `sudo pip install` under a strict umask. The doctor cannot examine those "
    "packages either.",
    example="You may not read /srv/env/lib/python3.11/site-packages, so no package in it can be imported.",
    cure="Have its owner give you read access, with `chmod -R a+rX`.",
)
PATH_UNRESPONSIVE = Kind(
    id="path-unresponsive",
    title="A directory that the environment uses does not answer, as on a dead network mount",
    explanation="Any program that touches it hangs, often with no way to stop it. The doctor gives each access three "
    "seconds, and then goes on without that mount.",
    example="/mnt/shared does not answer, so any program that reads from it will hang.",
    cure="Mount it again, or take it out of the variable or the shell file that names it.",
)
PYTHON_UNUSABLE = Kind(
    id="python-unusable",
    title="An environment or a Jupyter kernel has no Python that starts",
    explanation="`doctor diagnose --all` reports it. A kernel keeps the path of its Python after the environment is "
    "deleted, and a venv links to a Python that an upgrade of the system may remove. It is only info for a Python "
    "that is there and could not be examined, such as Python 2.",
    example="The Jupyter kernel paper cannot start: its Python, /home/user/paper/bin/python, is gone.",
    cure="Remove the kernel, or make the environment again.",
)
PIP_MISMATCH = Kind(
    id="pip-mismatch",
    title="The `pip` on PATH installs into another environment than the `python` on PATH",
    explanation="`doctor diagnose --all` reports it. An install then succeeds, and the import still fails. It is "
    "common in an environment that has no pip of its own, as those that uv makes.",
    example="`pip` belongs to another Python than `python`, so what it installs cannot be imported.",
    cure="Install with `python -m pip`, or with `uv pip`.",
)
REQUIREMENT_UNMET = Kind(
    id="requirement-unmet",
    title="A GPU or a package that `--require` asks for is not there",
    explanation="A machine without a GPU, or an environment without PyTorch, is not broken in itself. `--require`, or "
    "`require` in `[tool.doctor]`, makes it an error, so that a CI job or a job's prologue stops early.",
    example="A GPU is required, and this process can use none.",
    cure="Run the job where the GPU or the package is, or install the package.",
)
CHECK_FAILED = Kind(
    id="check-failed",
    title="Part of the diagnosis crashed or timed out",
    explanation="A probe, a check or a plugin did not finish, so what it covers is unknown. The rest of the report "
    "stands.",
    example="Part of the diagnosis did not finish (packages), so what it covers is unknown.",
    cure="Mend what the evidence names. If it names no fault of the machine, report a bug with the output of "
    "`doctor --verbose diagnose`.",
)
HOST_NOT_CHECKED = Kind(
    id="host-not-checked",
    title="A host of the fleet gave no snapshot",
    explanation="`doctor fleet` could not reach the host, found no doctor there, or got a late or unreadable answer.",
    example="The host's state is unknown: ssh could not log in.",
    cure="The evidence quotes the host's answer. Check that `ssh HOST doctor --version` works without a prompt.",
)
SOURCE_NOT_EXAMINED = Kind(
    id="source-not-examined",
    title="A source file is too large to judge",
    explanation="The doctor parses at most 1 MB of one Python file, since that takes a hundred times as much memory. "
    "It does not read a file of yours above that size, or an installed one above 8 MB. Such a file may have any name, "
    "and what it imports is unknown.",
    example="/srv/app/table.py is too large to judge, so it was not examined in full.",
    cure="`doctor diagnose --live` really imports the packages.",
)


@check("environment-unreadable")
def unreadable_directories(snapshot: Snapshot) -> Iterator[Finding]:
    python = snapshot.environment.python
    for directory in python.unreadable:
        yield Finding(
            id="environment-unreadable",
            severity="error" if directory == python.site_packages else "warning",
            summary=f"You may not read {directory}, so no package in it can be imported.",
            evidence=(f"{python.executable} searches it for packages", "the doctor could not examine what it holds"),
            remedy="Have its owner give you read access to it and to the directories above it.",
            paths=(directory,),
        )


@check("path-unresponsive")
def dead_mounts(snapshot: Snapshot) -> Iterator[Finding]:
    for directory in snapshot.unresponsive:
        variables = [f"{name} names it" for name, value in snapshot.shell.variables.items() if directory in value]
        yield Finding(
            id="path-unresponsive",
            severity="warning",
            summary=f"{directory} does not answer, so any program that reads from it will hang.",
            evidence=("reading it timed out, as on a dead mount, so what it holds was not examined", *variables),
            remedy="Mount it again, or take it out of the variable or the shell file that names it.",
            paths=(directory,),
        )


@check("source-not-examined")
def oversized_sources(snapshot: Snapshot) -> Iterator[Finding]:
    """The model of Python's import passed over a source file, or a part of one, for its size."""
    if paths := snapshot.imports.too_large:
        verb, subject = ("is", "it was") if len(paths) == 1 else ("are", "they were")
        yield Finding(
            id=SOURCE_NOT_EXAMINED.id,
            severity="info",
            summary=f"{listing(paths)} {verb} too large to judge, so {subject} not examined in full.",
            remedy=SOURCE_NOT_EXAMINED.cure,
        )
