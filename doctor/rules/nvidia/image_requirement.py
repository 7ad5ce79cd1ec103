"""NVIDIA_REQUIRE_CUDA, which `docker run --gpus` tests before it starts a container.

Spaces stand for "or" and commas for "and". Source: https://github.com/NVIDIA/libnvidia-container, src/cli/dsl.c
"""

import re
from collections.abc import Iterator, Mapping

from doctor.knowledge.nvidia.cuda import newest_cuda
from doctor.model.finding import Finding
from doctor.model.gpu import Gpu
from doctor.model.snapshot import Snapshot
from doctor.model.versions import numbers

from .compatibility import driver_runs


def unmet_requirement(image: str, variables: Mapping[str, str], snapshot: Snapshot) -> Iterator[Finding]:
    requirement, version = variables.get("NVIDIA_REQUIRE_CUDA", ""), snapshot.driver.version
    is_disabled = variables.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "t", "true")
    if is_disabled or not (requirement.strip() and version):
        return
    cuda = snapshot.driver.cuda or newest_cuda(version)
    choices = [choice.split(",") for choice in requirement.lower().split()]
    facts = {"cuda": cuda, "driver": version}
    cards = snapshot.driver.gpus or (None,)
    if all(any(all(_may_hold(term, facts, gpu) for term in choice) for choice in choices) for gpu in cards):
        return
    first = ",".join(choices[0])
    yield Finding(
        id="driver-too-old",
        # Other runtimes skip the test, and then the image's CUDA may run all the same.
        severity="error" if driver_runs(choices[0][0].partition("cuda>=")[2], snapshot) is False else "warning",
        summary=f'A container of {image} may refuse to start, with "unsatisfied condition: {first}".',
        evidence=(
            f"driver {version} supports CUDA up to {cuda or 'an unknown release'}",
            "the image lets an older driver pass only for the brands and branches in its NVIDIA_REQUIRE_CUDA",
        ),
        remedy="Upgrade the driver, or start from an image for its CUDA. `ENV NVIDIA_DISABLE_REQUIRE=true` switches "
        "the test off, which is enough within one major release of CUDA.",
    )


def _may_hold(term: str, facts: Mapping[str, str | None], gpu: Gpu | None) -> bool:
    if gpu and term.startswith("brand="):  # a card's name tells only whether it is of these two brands
        return term.startswith(("brand=geforce", "brand=titan")) == gpu.is_consumer_card
    found = re.fullmatch(r"(cuda|driver)([<>]=?|=)([\d.]+)", term)
    if not found or not (have := numbers(facts[found[1]] or "")):
        return True
    wanted = numbers(found[3])
    if len(have) < len(wanted) and have == wanted[: len(have)]:  # "550" stands for the whole branch
        return True
    return ("<" if have < wanted else ">" if have > wanted else "=") in found[2]
