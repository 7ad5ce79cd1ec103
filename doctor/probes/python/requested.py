"""What the user asked for: which packages, and their commands."""

import os
import re
from collections.abc import Collection, Sequence

from doctor.knowledge.frameworks import framework_of
from doctor.model.environment import Package
from doctor.rules.packages.requirements import Pin
from doctor.target import Target

from .packages import Inventory

SEEDS = frozenset({"pip", "setuptools", "wheel"})  # they come with the environment
_SYSTEM_INSTALLERS = ("debian", "rpm")


def requested_packages(inventory: Inventory, pins: Sequence[Pin], required: Collection[str]) -> list[Package]:
    """Those that no other package needs, those that are marked as requested, and the frameworks."""
    packages = [entry.package for entry in inventory.active()]
    conda_specs = _asked_of_conda(inventory)
    # Packages that need each other, and that nothing else needs, count too.
    pairs = {(pin.by.name, pin.name) for pin in pins}
    needed = {name for by, name in pairs if (name, by) not in pairs}

    def is_requested(package: Package) -> bool:
        if package.name in (*required, *inventory.declared) or package.editable or framework_of(package.name):
            return True
        if package.name in SEEDS or _is_of_the_system(package):
            return False
        if package.installer == "conda" and conda_specs:
            return package.conda_name in conda_specs
        is_marked = package.requested and package.installer == "pip"  # uv and conda mark every package
        return is_marked or package.name not in needed

    return list(filter(is_requested, packages))


def commands_of(package: Package, target: Target) -> dict[str, str]:
    """The module of each command, except those that are marked as needing an extra."""
    section = target.read_text(f"{package.metadata}/entry_points.txt").partition("[console_scripts]")[2]
    return dict(re.findall(r"(?m)^([\w.-]+) *= *([\w.]+)(?::[\w.]+)? *$", section.partition("\n[")[0]))


def _is_of_the_system(package: Package) -> bool:
    return package.installer in _SYSTEM_INSTALLERS or package.location.endswith("/usr/lib/python3/dist-packages")


def _asked_of_conda(inventory: Inventory) -> set[str]:
    history = os.path.join(inventory.python.prefix, "conda-meta", "history")
    lines = re.findall(r"(?m)^# (?:update|install|create) specs: (.*)", inventory.target.read_text(history))
    return {name for line in lines for name in re.findall(r"""[\[ ]["'](?:[^"']*::)?([\w.-]+)""", line)}
