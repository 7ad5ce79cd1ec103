"""Collects a snapshot on one core, while the caller imports on the other what will judge it."""

from typing import Any

from doctor.model.snapshot import Snapshot
from doctor.system.forking import Steps, in_a_fork
from doctor.target import Target

from .ahead import harmless


def collect_side_by_side(target: Target, python: str | None, *, meanwhile: Steps, **options: Any) -> Snapshot:
    """As `collect`. The results and the failures of the steps in `meanwhile` are dropped."""

    def work() -> Snapshot:
        from .collect import collect

        return collect(target, python, **options)

    if target.image or options.get("live"):
        return work()
    snapshot = in_a_fork(work, map(harmless, meanwhile), target) or work()
    target.unresponsive = snapshot.unresponsive
    return snapshot
