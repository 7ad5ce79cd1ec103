"""Which Python, compiler, CUDA and cuDNN go with each release of a framework. The tables lie in tested/."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from doctor.model.versions import is_of_release, numbers, release

from .nvidia.cuda import Drivers, cuda_table
from .tables import load_table

FRAMEWORKS = ("tensorflow", "torch", "jax", "cupy", "onnxruntime", "mxnet", "tvm")

TestedSystem = Literal["linux", "windows", "macos"]
# tested: the project built and tested it. documented: the project says that it works. reported: a user says so.
Status = Literal["tested", "documented", "reported"]


class _TestedRelease(Struct, frozen=True, forbid_unknown_fields=True):
    version: str
    python: str = ""
    compiler: str = ""
    cxx: str = ""
    build_tools: str = ""
    cuda: dict[str, str] = {}  # CUDA -> its cuDNN; empty for a CPU build
    note: str = ""


class _TestedTable(Struct, frozen=True, forbid_unknown_fields=True):
    os: TestedSystem
    source: str
    releases: tuple[_TestedRelease, ...]
    status: Status = "tested"


class TestedFramework(Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    aliases: tuple[str, ...]
    legend: str
    tables: tuple[_TestedTable, ...]


class Combination(Struct, frozen=True):
    """One combination. An empty field is one that the source does not give."""

    framework: str
    version: str
    os: TestedSystem
    gpu: bool
    python: str
    compiler: str
    cxx: str
    build_tools: str
    cuda: str  # a release, or a span of them: "11.2-13.0", "12.x", "8.0+"
    cudnn: str
    status: Status
    note: str
    source: str
    architectures: tuple[str, ...] = ()  # of the official wheel, where the table of builds has one: "8.6", "9.0+PTX"


@cache
def describe(framework: str) -> TestedFramework:
    return load_table(f"tested/{framework}", TestedFramework)


def framework_named(name: str) -> str | None:
    """The key in FRAMEWORKS for any of a framework's names, as a user or a wheel spells it."""
    spelled = re.sub(r"[-_\s]+", "-", name.strip().lower())
    spelled = re.sub(r"-cu(da)?\d+x?$", "", spelled)
    if spelled in FRAMEWORKS:
        return spelled
    return next((key for key in FRAMEWORKS if spelled in describe(key).aliases), None)


def rows(
    framework: str | None = None, version: str | None = None, cuda: str | None = None, os: str | None = None
) -> list[Combination]:
    """The combinations that fit all that is given.

    "2.1" finds 2.1 and 2.1.2, never 2.10. A patch release without a row of its own gets those of its series.
    """
    keys = FRAMEWORKS if framework is None else filter(None, [framework_named(framework)])
    found = [row for key in keys for row in _rows_of(key) if os in (None, row.os)]
    if version is not None:
        found = _for_version(found, numbers(version))
    if cuda is not None:
        releases = [row.cuda for row in cuda_releases(cuda)] if numbers(cuda) else []
        found = [narrowed for row in found for narrowed in narrowed_to(releases, row)]
    return found


def cuda_releases(cuda: str | None = None) -> list[Drivers]:
    """The known releases that "10", "10.1" or "10.1.243" stands for."""
    return [row for row in cuda_table().releases if is_of_release(row.cuda, release(cuda or ""))]


def version_span(found: Sequence[Combination]) -> str:
    versions = sorted((row.version for row in found), key=numbers)
    return f"{versions[0]} to {versions[-1]}"


def _rows_of(framework: str) -> Iterator[Combination]:
    for table in describe(framework).tables:
        for tested in table.releases:
            for cuda, cudnn in tested.cuda.items() or [("", "")]:
                yield Combination(
                    framework=framework,
                    version=tested.version,
                    os=table.os,
                    gpu=bool(tested.cuda),
                    python=tested.python,
                    compiler=tested.compiler,
                    cxx=tested.cxx,
                    build_tools=tested.build_tools,
                    cuda=cuda,
                    cudnn=cudnn,
                    status=table.status,
                    note=tested.note,
                    source=table.source,
                )


def _for_version(found: list[Combination], wanted: tuple[int, ...]) -> list[Combination]:
    if not wanted:
        return []
    series = [row for row in found if numbers(row.version)[: len(wanted[:2])] == wanted[:2]]
    exact = [row for row in series if all(a == b for a, b in zip(numbers(row.version), wanted, strict=False))]
    systems_with_exact = {(row.framework, row.os) for row in exact}
    return [row for row in series if row in exact or (row.framework, row.os) not in systems_with_exact]


def narrowed_to(releases: Sequence[str], row: Combination) -> Iterator[Combination]:
    """The row, if it covers any of these CUDA releases. A span is narrowed to those."""
    if covered := [release for release in releases if covers(row.cuda, release)]:
        yield replace(row, cuda=covered[0] if len(covered) == 1 else f"{covered[0]}-{covered[-1]}")


def covers(span: str, release: str) -> bool:
    """Whether a row's CUDA, such as "11.2-13.0", "12.x" or "8.0+", includes this release."""
    oldest, _, newest = span.partition("-")
    if not oldest or numbers(release) < numbers(oldest):
        return False
    limit = numbers(newest or oldest)
    return span.endswith("+") or numbers(release)[: len(limit)] <= limit
