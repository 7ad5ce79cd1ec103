"""Work that fills a wait, because a later step will need what it imports or reads."""

from collections.abc import Callable
from functools import partial

from doctor.model.environment import Environment
from doctor.model.snapshot import Snapshot
from doctor.system.forking import hand_back

from .running import Probes


def harmless(step: Callable[[], object]) -> Callable[[], object]:
    """If it crashes, it will again where it is needed, and is reported there."""
    return lambda: Probes().run("ahead", None, step)


def parse_pins_ahead(environment: Environment) -> None:
    """In a fork, have the parent parse the packages' requirements. The import model and the checks both need them."""
    hand_back(partial(_parse_pins, environment))


def _parse_pins(environment: Environment, context: object) -> None:
    from doctor.rules.packages.requirements import all_pins

    harmless(lambda: all(pin.met for pin in all_pins(Snapshot(environment=environment))))()
