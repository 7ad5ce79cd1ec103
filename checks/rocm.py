"""What keeps a ROCm build from an AMD card: its device nodes, and code for another gfx target."""

import re
from collections.abc import Iterator, Sequence

from doctor.model.amd import GFX_OVERRIDE, GFX_OVERRIDES, gfx_numbers
from doctor.model.commands import unset_variable
from doctor.model.finding import Finding
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.accelerators import needed_override, overridden_target, set_override
from doctor.rules.nvidia.node_faults import denied_nodes
from doctor.rules.wording import listing, where_set

_PASS_NODES = "Start the container with --device /dev/kfd --device /dev/dri."


@check("gpu-hidden")
def rocm_nodes(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects that a ROCm build cannot open /dev/kfd, or the render node of any card."""
    if not (snapshot.rocm.code and snapshot.rocm.nodes):
        return
    kfd, *cards = snapshot.rocm.nodes
    closed = [kfd] if kfd.state != "ok" else [] if any(node.state == "ok" for node in cards) else cards
    if not closed:
        return
    if closed[0].state == "denied":
        reason, remedy = denied_nodes(closed, snapshot)
    else:
        reason = f"the device node {closed[0].path} is missing"
        remedy = _PASS_NODES if snapshot.host.container else "Look for errors of the amdgpu driver in `sudo dmesg`."
    yield Finding(
        id="gpu-hidden",
        severity="warning" if snapshot.host.scheduler else "error",  # many jobs are meant for the CPU
        summary=f"ROCm cannot use the AMD card: {reason}.",
        evidence=tuple(f"{node.path} is {node.state} {node.mode} {node.group}".rstrip() for node in closed),
        remedy=remedy,
    )


@check("gpu-arch-unsupported")
def gfx_targets(snapshot: Snapshot) -> Iterator[Finding]:
    """Detects packages that have code for none of the AMD cards, and an HSA_OVERRIDE_GFX_VERSION that does harm."""
    variables, code = snapshot.shell.variables, snapshot.rocm.code
    cards = {card.architecture: card for card in snapshot.cards if card.vendor == "AMD" and card.architecture}
    if not code or any(name in variables for name in GFX_OVERRIDES[1:]):
        return
    claimed = overridden_target(snapshot)
    setting = (f"{GFX_OVERRIDE}={variables[GFX_OVERRIDE]}",) if GFX_OVERRIDE in variables else ()
    place = where_set(GFX_OVERRIDE, variables.get(GFX_OVERRIDE, ""), snapshot)
    drop = Remedy(f"Drop the variable, {place}. For this shell:", unset_variable(GFX_OVERRIDE, snapshot.host.system))
    if setting and not claimed:
        summary = f"ROCm finds no card: {GFX_OVERRIDE} is not of the form 10.3.0."
        yield Finding(id="gpu-arch-unsupported", severity="error", summary=summary, evidence=setting, remedy=drop)
        return
    targets = [claimed] if claimed else list(cards)
    lacking = [name for name, built in code.items() if not any(_serves(built, target) for target in targets)]
    if lacking:
        own = next(iter(cards))
        stand_in = next(filter(None, (needed_override(card, snapshot) for card in cards.values())), None)
        if claimed and all(_serves(code[name], own) for name in lacking):
            remedy = drop
        elif stand_in and all(stand_in in code[name] for name in lacking):
            remedy = set_override(stand_in, snapshot)
        else:
            remedy = Remedy(f"Install a build that has code for {own}, or build it from source for that target.")
        yield Finding(
            id="gpu-arch-unsupported",
            severity="error",
            summary=f"{listing(lacking)} cannot run on the {cards[own].label}: it has no code for {listing(targets)}.",
            evidence=(*setting, *(f"{name} holds code for {', '.join(code[name])}" for name in lacking)),
            remedy=remedy,
            packages=tuple(lacking),
        )
    elif claimed and all(gfx_numbers(claimed)[0] != gfx_numbers(own)[0] for own in cards):
        yield Finding(
            id="gpu-arch-unsupported",
            severity="warning",
            summary=f"{GFX_OVERRIDE} gives the card code for {claimed}, which is of another generation.",
            evidence=(*setting, f"this machine has {listing(card.label for card in cards.values())}"),
            remedy=drop,
        )


def _serves(built: Sequence[str], target: str) -> bool:
    """SPIR-V is compiled for any card, and gfx11-generic or gfx10-3-generic serves a whole family."""
    families = ["gfx" + "".join(re.findall(r"\d+", name)) for name in built if name.endswith("generic")]
    return target in built or "amdgcnspirv" in built or target.startswith(tuple(families))
