"""AMD's cards in the kernel's KFD topology, and the code that the packages have for them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from doctor.model.amd import Rocm, gfx_name
from doctor.model.snapshot import Snapshot
from doctor.probes.python.packages import Inventory
from doctor.target import Target
from doctor.target.cache import cached

from .device_nodes import device_node

_NODES = "/sys/class/kfd/kfd/topology/nodes"


class KfdCard(NamedTuple):
    architecture: str
    render_node: str


def kfd_cards(target: Target) -> dict[str, KfdCard]:
    """By PCI address. The kernel refuses the properties of a card that this control group may not use."""
    return target.once("KFD", lambda: dict(_read_topology(target)))


def _read_topology(target: Target) -> Iterator[tuple[str, KfdCard]]:
    for node in target.list_directory(_NODES):
        text = target.read_text(f"{_NODES}/{node}/properties")
        facts = {name: int(value) for name, value in re.findall(r"(?m)^(\w+) ([0-9]{1,20})$", text)}
        if version := facts.get("gfx_target_version"):
            bus, slot = divmod(facts.get("location_id", 0), 256)
            address = f"{facts.get('domain', 0):04x}:{bus:02x}:{slot >> 3:02x}.{slot & 7}"
            name = gfx_name(version // 10000, version // 100 % 100, version % 100)
            yield address, KfdCard(name, f"/dev/dri/renderD{facts.get('drm_render_minor')}")


def probe_rocm(target: Target, inventory: Inventory, snapshot: Snapshot) -> Rocm:
    if snapshot.stated_hardware or not any(card.vendor == "AMD" and card.architecture for card in snapshot.cards):
        return Rocm()
    paths = ("/dev/kfd", *(card.render_node for card in kfd_cards(target).values()))
    # bitsandbytes and others ship code for every vendor, and use AMD's only beside a framework that is built for it.
    beside_rocm = snapshot.imports.reached if any(stack.other_gpu for stack in snapshot.stacks) else ()
    files = {
        entry.package.name: tuple(entry.natives)
        for entry in inventory.active()
        if "rocm" in entry.package.label or entry.package.name in beside_rocm
    }
    name = f"AMD's code in {inventory.python.executable}"
    code = cached(target, name, files, dict[str, tuple[str, ...]], lambda seen: dict(_code_in(seen, files)))
    return Rocm(nodes=tuple(device_node(target, path) for path in paths), code=code)


def _code_in(target: Target, files: dict[str, tuple[str, ...]]) -> Iterator[tuple[str, tuple[str, ...]]]:
    from doctor.binaries.offload import read_gfx_targets

    for package, paths in files.items():
        targets: set[str] = set()
        for path in paths:
            with suppress(OSError):
                targets |= read_gfx_targets(target.locate(path))
        if targets:
            yield package, tuple(sorted(targets))
