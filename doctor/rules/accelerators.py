"""The questions about cards that are the same for every vendor."""

import re

from doctor.knowledge.builds import OfficialBuild, family_name
from doctor.knowledge.vendors import vendor_tables, vendors_builds
from doctor.model.accelerators import Accelerator, Vendor
from doctor.model.amd import GFX_OVERRIDE, gfx_name, gfx_numbers
from doctor.model.commands import set_variable
from doctor.model.loading import Stack
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Snapshot

from .clusters import asks_for_no_gpu, is_gpu_withheld
from .nvidia.builds import nearest_to, runs_on_host
from .nvidia.replacement import BuildChange, change_to, nearest_build, replaceable_members


def build_kind(vendor: Vendor) -> str:
    """What a framework's build for this vendor's cards is called."""
    return "CUDA" if vendor == "NVIDIA" else vendor_tables()[vendor].label


def computing_cards(snapshot: Snapshot) -> list[Accelerator]:
    """The cards that a framework could use, NVIDIA's first. Graphics inside a processor are not among them."""
    return [card for card in snapshot.accelerators if card.vendor == "NVIDIA" or _is_known_card(card, snapshot)]


def idle_cards(stack: Stack, snapshot: Snapshot) -> list[Accelerator]:
    """The cards that this build has no code for. There are none where it uses one of the machine's cards."""
    offered = [] if stack.other_gpu else _offered_cards(snapshot)
    return [] if stack.gpu_build and any(card.vendor == "NVIDIA" for card in offered) else offered


def builds_without_cuda(framework: str, snapshot: Snapshot, python: str | None = None) -> list[OfficialBuild]:
    """The official builds for this machine's AMD or Intel card, newest first. None beside a card of NVIDIA's."""
    cards = [] if snapshot.driver.has_hardware else _offered_cards(snapshot)
    vendor = next((card.vendor for card in cards if not needed_override(card, snapshot)), None)
    builds = vendors_builds(vendor, framework, snapshot.host.system) if vendor else []
    return [build for build in builds if runs_on_host(build, snapshot, python)]


def suitable_build(stack: Stack, snapshot: Snapshot) -> BuildChange | None:
    """The nearest official build that suits the machine's cards."""
    framework, environment = family_name(stack.package), snapshot.environment
    members = replaceable_members(framework, environment) if framework and not stack.other_gpu else []
    if framework and members:
        builds = builds_without_cuda(framework, snapshot, environment.python.version)
        if build := nearest_to(members[0].version, builds, snapshot):
            return change_to(build, members, environment)
    return nearest_build(stack, snapshot)


def overridden_target(snapshot: Snapshot) -> str | None:
    """The target that HSA_OVERRIDE_GFX_VERSION makes ROCm take each card for; None if unset or malformed."""
    parts = re.fullmatch(r"\s*([0-9]{1,2})\.([0-9]{1,3})\.([0-9]{1,3})", snapshot.shell.variables.get(GFX_OVERRIDE, ""))
    return gfx_name(*map(int, parts.groups())) if parts else None


def needed_override(card: Accelerator, snapshot: Snapshot) -> str | None:
    """The target that this card must still be told to pass for, before an official build can use it."""
    stand_in = vendor_tables()["AMD"].runs_as.get(card.architecture or "") if card.vendor == "AMD" else None
    return stand_in if stand_in != overridden_target(snapshot) else None


def set_override(target: str, snapshot: Snapshot) -> Remedy:
    value = ".".join(map(str, gfx_numbers(target)))
    prose = f"Have ROCm run the code for {target}, a near relative. AMD does not support that. For this shell:"
    return Remedy(prose, set_variable(GFX_OVERRIDE, value, snapshot.host.system))


def _offered_cards(snapshot: Snapshot) -> list[Accelerator]:
    """Those that programs here are meant to compute on."""
    if is_gpu_withheld(snapshot) if snapshot.driver.has_hardware else asks_for_no_gpu(snapshot):
        return []
    return [card for card in computing_cards(snapshot) if not card.withheld]


def _is_known_card(card: Accelerator, snapshot: Snapshot) -> bool:
    table = vendor_tables()[card.vendor]
    is_served = card.bound_to in table.drivers or (card.bound_to and not snapshot.host.os.has_kernel_modules)
    is_listed = card.architecture in (*table.targets, *table.runs_as) or table.family_of(card.device_id)
    return bool(is_served and is_listed)
