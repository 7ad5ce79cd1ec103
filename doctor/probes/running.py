"""Runs probes so that one that crashes costs only its own facts."""

import time
from collections.abc import Callable, Sequence
from threading import Thread
from typing import TypeVar

from doctor.model.log import log
from doctor.model.snapshot import Failure
from doctor.plugins import describe_crash

Fact = TypeVar("Fact")


class Probes:
    def __init__(self, failures: Sequence[Failure] = ()) -> None:
        self.failures = list(failures)

    def run(self, name: str, unknown: Fact, probe: Callable[[], Fact]) -> Fact:
        started = time.monotonic()
        try:
            return probe()
        except (Exception, SystemExit) as error:
            self.failures.append(Failure(name, describe_crash(error)))
            return unknown
        finally:
            log(f"probed {name} in {time.monotonic() - started:.3f} s")

    def gather(self, name: str, probe: Callable[[], tuple[Fact, ...]]) -> tuple[Fact, ...]:
        none: tuple[Fact, ...] = ()
        return self.run(name, none, probe)

    def start(self, name: str, unknown: Fact, probe: Callable[[], Fact]) -> Callable[[], Fact]:
        """Run beside the others, for a probe that mostly waits for a child. The result gives its facts."""
        facts: list[Fact] = []
        thread = Thread(target=lambda: facts.append(self.run(name, unknown, probe)), daemon=True)
        thread.start()

        def wait() -> Fact:
            thread.join()
            return facts[0]

        return wait

    def failed(self) -> tuple[Failure, ...]:
        return tuple(sorted(self.failures, key=lambda failure: failure.probe))
