"""What a published wheel of a framework is built for, from its name, version and index alone."""

import re
from typing import Literal

from msgspec import Struct

from doctor.model.gpu import GpuNeeds
from doctor.model.host import System
from doctor.model.versions import local_label, public

from .builds import OfficialBuild, families, family_name, is_in, official_builds

_BUILD_TAG = re.compile(r"\b(cpu|xpu|rocm[\d.]*\d|cu\d{2,3})\b")
_CUDA_IN_NAME = re.compile(r"-cu(?:da)?(\d{2,3})(x|-plugin)?$")


class PublishedWheel(Struct, frozen=True, kw_only=True):
    device: Literal["cuda", "cpu", "other"]  # "other" is another maker's GPU
    needs: GpuNeeds | None = None  # for "cuda"; without `kernels` where the architectures are unknown
    build: OfficialBuild | None = None  # its row, where the table has one


def published_wheel(
    name: str, version: str, index: str | None = None, *, system: System = "linux", machine: str = "x86_64"
) -> PublishedWheel | None:
    """None where `name` is no framework, or where neither its tag, its index, its name nor the table tells.

    `version` may have a local tag, as 2.9.1+cu126 has. An index whose address names no build counts as the default one.
    """
    framework = family_name(name)
    if framework is None:
        return None
    plain, local = public(version), local_label(version)
    tagged = _BUILD_TAG.search(local) or (_BUILD_TAG.search(index or "") if families()[framework].index else None)
    tag = tagged[1] if tagged else None
    if tag and not tag.startswith("cu"):
        return PublishedWheel(device="cpu" if tag == "cpu" else "other")
    cuda = _dotted(tag.removeprefix("cu")) if tag else None
    is_in_table = machine.lower() in ("x86_64", "amd64") and (tag or not local)
    for build in official_builds(framework, system, plain) if is_in_table else ():
        if (build.wheel, build.version) == (name, plain) and (build.cuda == cuda if tag else build.tag is None):
            return PublishedWheel(device="cuda", needs=build.needs, build=build)
    source = f"its tag, {tag}"
    if named := _CUDA_IN_NAME.search(name):
        cuda, source = named[1] if named[2] else _dotted(named[1]), "its name"
    if cuda:
        needs = GpuNeeds(label=f"{name} {version}", package=name, cuda=cuda, cuda_source=source)
        return PublishedWheel(device="cuda", needs=needs)
    cpu_only = families()[framework].cpu_only.get(system, {}).get(name)
    if cpu_only is not None and not local and is_in(plain, cpu_only):
        return PublishedWheel(device="cpu")
    return None


def _dotted(digits: str) -> str:
    """The CUDA release of a tag's digits: "126" is 12.6."""
    return f"{digits[:-1]}.{digits[-1]}"
