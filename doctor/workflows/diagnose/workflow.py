"""The work of `doctor diagnose` and `doctor snapshot`: choose the target, and collect its facts."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from doctor.engine.gates import Gates
from doctor.knowledge.frameworks import frameworks
from doctor.model.errors import InputError
from doctor.model.log import Progress, log
from doctor.model.secrets import redact
from doctor.model.snapshot import Snapshot
from doctor.plugins import kinds
from doctor.probes.side_by_side import collect_side_by_side
from doctor.target import Target, this_machine

if TYPE_CHECKING:
    from .survey import Survey

Path = str | os.PathLike[str]
_NO_GATES = Gates()


def examine(
    python: Path | None = None,
    *,
    scripts: Sequence[Path] = (),
    live: bool = False,
    gpu: str | None = None,
    driver: str | None = None,
    root: Path | None = None,
    image: Path | None = None,
    toolchain: bool = False,
    remember: bool = True,
    gates: Gates = _NO_GATES,
    progress: Progress = log,
) -> Snapshot:
    """The facts about one environment and its machine. Without `python`, the command's own default is examined."""
    if live and (root or image or gpu or driver):
        raise InputError(
            "--live runs packages on this machine, so it cannot go with --root, --image, --gpu or --driver"
        )
    with _target(gpu, driver, root, image, progress) as target:
        snapshot = collect_side_by_side(
            target,
            None if python is None else os.fspath(python),
            scripts=[os.fspath(script) for script in scripts],
            required=[requirement.name for requirement in gates.required_packages()],
            toolchain=toolchain,
            live=live,
            progress=progress,
            meanwhile=_steps_before_judging(),
        )
        from doctor.snapshots.history.timeline import with_history

        return with_history(target, snapshot, remember=remember)


def _steps_before_judging() -> Iterator[Callable[[], object]]:
    """What the checks and the report will need. The import model needs the first two as well."""
    from doctor.knowledge.nvidia.cuda import cuda_table
    from doctor.knowledge.nvidia.libraries import families
    from doctor.knowledge.training import training_table

    yield frameworks
    for module in ("rules.packages.requirements", "snapshots.history.timeline", "engine.diagnosis", "render.terminal"):
        yield partial(import_module, f"doctor.{module}")
    yield from (kinds, partial(redact, ""), training_table, cuda_table, families)


def diagnose_all(
    pythons: Sequence[Path] = (),
    *,
    live: bool = False,
    gpu: str | None = None,
    driver: str | None = None,
    gates: Gates = _NO_GATES,
    progress: Progress = log,
) -> "Survey":
    """Judge these environments or, with none, every environment and Jupyter kernel of this user."""
    from .survey import survey

    gates.validate()
    with _target(gpu, driver, None, None, progress) as target:
        return survey(target, [os.fspath(python) for python in pythons], gates, live=live, progress=progress)


@contextmanager
def _target(
    gpu: str | None, driver: str | None, root: Path | None, image: Path | None, progress: Progress
) -> Iterator[Target]:
    if root is not None and image is not None:
        raise InputError("--root and --image name two different file systems; give one")
    host = this_machine()
    if gpu is not None or driver is not None:
        from doctor.probes.collect import collect_machine
        from doctor.rules.nvidia.stated import stated_driver

        here = Snapshot() if gpu and driver else collect_machine(host)
        host = this_machine(stated=stated_driver(gpu, driver, here.driver))
    if (root or image) and not host.os.is_unix:
        raise InputError("--root and --image need Linux. On Windows, run the doctor in WSL.")
    if image is not None:
        from doctor.target.images import open_image

        with open_image(os.fspath(image), host, progress) as target:
            yield target
    elif root is not None:
        from doctor.target.roots import open_root

        yield open_root(os.fspath(root), host)
    else:
        yield host
