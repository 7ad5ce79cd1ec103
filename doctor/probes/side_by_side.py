"""Collects a snapshot on one core, while the caller imports on the other what will judge it."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from doctor.model.snapshot import Snapshot
from doctor.system.forking import in_a_fork
from doctor.target import Target
from doctor.target.patience import patiently

from .running import Probes


def collect_side_by_side(
    target: Target, python: str | None, *, meanwhile: Callable[[], object], **options: Any
) -> Snapshot:
    """As `collect`. The result and the failure of `meanwhile` are dropped."""

    def work() -> Snapshot:
        from .python.interpreter import probe_interpreter

        Probes().start("ahead", None, lambda: import_module(f"{__package__}.collect"))  # while the interpreter starts
        found = patiently(target, lambda: probe_interpreter(target, python))
        from .collect import collect

        return collect(target, found, **options)

    if target.image or options.get("live"):
        return work()
    snapshot = in_a_fork(work, lambda: Probes().run("ahead", None, meanwhile), target) or work()
    target.unresponsive = snapshot.unresponsive
    return snapshot
