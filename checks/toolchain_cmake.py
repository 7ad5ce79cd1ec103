"""CMake's version, and what it remembers. This speaks only for `doctor build`."""

import re
from collections.abc import Iterator

from doctor.model.commands import command_line
from doctor.model.finding import Finding, Kind
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Snapshot
from doctor.model.toolchain import CmakeCache, Compiler, Nvcc
from doctor.plugins import check
from doctor.rules.toolchain.choice import BuildChoice, build_choice

CMAKE_TOO_OLD = Kind(
    id="cmake-too-old",
    title="CMake is absent, or too old for the project",
    explanation="CUDA, the C++ standard and the card can each need a newer one. With MXNet an old CMake does not even "
    "stop: it fails to detect a Volta, and builds every architecture. Sources: cmake_minimum_required; CMake's "
    "NVIDIA-CUDA.cmake and select_compute_arch.cmake; MXNET-796.",
    example="Building PyTorch 2.8 needs CMake 3.27 or newer, and 3.22.6 is installed.",
    cure="Install a newer CMake with pip, which needs no root.",
)
CMAKE_CACHE_STALE = Kind(
    id="cmake-cache-stale",
    title="CMake's cache names tools or settings that no longer hold",
    explanation="CMake detects its tools once, and then ignores CC, CXX and CUDACXX. PyTorch's setup.py does not even "
    "configure again while a CMakeCache.txt exists. It is an error where a remembered tool is gone or has been "
    "replaced.",
    example="The cache of an earlier build would override the recipe: /src/tvm/build/CMakeCache.txt.",
    cure="Move CMakeCache.txt aside, and configure again.",
)

_FALSE = ("", "0", "OFF", "NO", "FALSE", "N")


@check("cmake-too-old")
def cmake_version(snapshot: Snapshot) -> Iterator[Finding]:
    """CMake's version, against the build's needs."""
    choice = build_choice(snapshot)
    if choice is None or choice.cmake_fits:
        return
    tools, needed = choice.toolchain, choice.oldest_cmake
    found = f"{tools.cmake} is installed" if tools.cmake else "none was found"
    cards = " and ".join(target.label for target in choice.targets)
    purpose = "" if needed == choice.needs.cmake else f" for {cards or 'CUDA'}"
    yield Finding(
        id="cmake-too-old",
        severity="error",
        summary=f"Building {choice.label}{purpose} needs CMake {needed} or newer, and {found}.",
        evidence=(f"{tools.cmake_path} is CMake {tools.cmake}",) if tools.cmake else ("no working cmake is on PATH",),
        remedy=Remedy(
            "Install a newer one into the Python environment that you build in, which needs no root:",
            command_line(["python", "-m", "pip", "install", f"cmake>={needed}"], "linux"),
        ),
    )


@check("cmake-cache-stale")
def cmake_caches(snapshot: Snapshot) -> Iterator[Finding]:
    """What CMake remembers, against what the recipe wants."""
    choice = build_choice(snapshot)
    if choice is None or choice.request.checkout is None:
        return
    for cache in choice.request.checkout.caches:
        broken = list(_broken(cache, choice))
        evidence = broken or [*_other_tools(cache, choice), *_other_settings(cache, choice)]
        if evidence:
            effect = "describes a machine or directory that has changed" if broken else "would override the recipe"
            yield Finding(
                id="cmake-cache-stale",
                severity="error" if broken else "warning",
                summary=f"The cache of an earlier build {effect}: {cache.path}.",
                evidence=tuple(evidence),
                remedy=Remedy(
                    "Move it aside, so that CMake starts afresh. Options that you set there must be given again:",
                    command_line(["mv", cache.path, f"{cache.path}.stale"], "linux"),
                ),
                paths=(cache.path,),
            )


def _broken(cache: CmakeCache, choice: BuildChoice) -> Iterator[str]:
    if cache.made_for:
        yield f"it was made for the sources in {cache.made_for}"
    tools: tuple[Compiler | Nvcc, ...] = (*choice.toolchain.compilers, *choice.toolchain.nvccs)
    for variable, cached in cache.paths.items():
        now = next((tool for tool in tools if cached.real_path in tool.real_paths), None)
        if not cached.real_path:
            yield f"{variable} is {cached.path}, which no longer exists"
        elif now and cached.version and cached.version != now.version:
            yield f"{variable} is {cached.path}, which was version {cached.version} and is now {now.label}"


def _other_tools(cache: CmakeCache, choice: BuildChoice) -> Iterator[str]:
    wanted: dict[str, tuple[str, ...]] = {}  # variable -> the recipe's path, then what else counts as the same
    if compiler := choice.compiler:
        wanted["CMAKE_CXX_COMPILER"] = (compiler.cxx, *compiler.real_paths)
    if nvcc := choice.nvcc:
        wanted["CMAKE_CUDA_COMPILER"] = wanted["CUDA_NVCC_EXECUTABLE"] = (nvcc.path, *nvcc.real_paths)
        wanted["CUDA_TOOLKIT_ROOT_DIR"] = (nvcc.root,)
        if compiler:
            wanted["CMAKE_CUDA_HOST_COMPILER"] = (compiler.cxx, compiler.cc, *compiler.real_paths)
    for variable, cached in cache.paths.items():
        if variable in wanted and not {cached.path, cached.real_path} & {*wanted[variable]}:
            yield f"{variable} is {cached.path}, and the recipe uses {wanted[variable][0]}"


def _other_settings(cache: CmakeCache, choice: BuildChoice) -> Iterator[str]:
    for variable, value in cache.values.items():
        if variable == "USE_CUDA":
            if choice.project.framework and (value.upper() not in _FALSE) != choice.use_cuda:
                yield f"USE_CUDA is {value}, and this machine has {'a' if choice.use_cuda else 'no'} GPU"
        # PyTorch and MXNet ignore CMake's own variable, which then holds nvcc's default.
        elif variable != "CMAKE_CUDA_ARCHITECTURES" or choice.request.project in ("cmake", "tvm"):
            cached = set(re.findall(r"\d+", value.replace(".", "")))
            if cached and (absent := [f"sm_{number}" for number in choice.architectures if str(number) not in cached]):
                yield f"{variable} is {value}, which lacks {', '.join(absent)}"
