"""Which build of each framework an install would get, by metadata and tables, which stand in for unread files."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from doctor.knowledge.builds import BUILDS_TABLE, OfficialBuild, family_name
from doctor.knowledge.frameworks import frameworks, matches
from doctor.knowledge.nvidia.libraries import CUDART, families, family, is_shared_library
from doctor.knowledge.releases import published_wheel
from doctor.model.gpu import GpuNeeds
from doctor.model.loading import Limit, Need, NumpyUse, Stack
from doctor.model.snapshot import Snapshot
from doctor.model.versions import local_label, numbers, release
from doctor.packages.resolved import Resolved

from .install import CONDA_CUDA, Install

Device = Literal["cuda", "cpu", "other", "unknown"]
_ANY_VERSION = "999"  # beyond the table, so that only what holds for every release is said
_NAMES_ITS_CUDA = ("torch", "tensorflow")  # their build files name a release in every CUDA build
_MUCH_CODE = 1 << 30  # a table's architectures are those of the bulk of the code
_BRINGS_ITS_CUDA = ("torch", "jax")
_STABLE_TORCH_ABI = datetime(2025, 7, 30, tzinfo=timezone.utc)  # a week before torch 2.8, which began it
_TORCH_IN_VERSION = re.compile(r"\+.*?(?:torch|pt)(\d)\.?(\d+)")  # 2.7.3+cu12torch2.4cxx11abifalse, 2.1.2+pt24cu121


class PlannedBuild(Struct, frozen=True, kw_only=True):
    package: Resolved
    framework: str
    device: Device
    needs: GpuNeeds | None = None
    row: OfficialBuild | None = None  # in the table of builds
    is_from_metadata: bool = False  # whether the package itself tells its device and CUDA release


def planned_builds(install: Install) -> list[PlannedBuild]:
    """One for each framework. Of its packages, such as jax, jaxlib and a plugin, the one with GPU code decides."""
    rank = ("unknown", "cpu", "other", "cuda")
    builds = [
        _of_conda(package, framework, install) if package.conda_name else _of_wheel(package, framework, install)
        for package in install.packages
        if (framework := family_name(package.name)) and package is install.package(package.name)
        if package.version or package.index or install.specification.asking_for(package.name)
    ]
    builds.sort(key=lambda build: (rank.index(build.device), build.row is not None))
    return list({build.framework: build for build in builds}.values())


def cuda_runtimes(install: Install) -> list[Resolved]:
    """The packages that hold or select a CUDA runtime, the newest first. Their versions are CUDA's."""
    runtime = families()[CUDART]
    names = (*CONDA_CUDA, runtime.conda)
    found = [p for p in install.packages if p.conda_name in names or runtime.is_held_by(p.name)]
    return sorted((p for p in found if numbers(p.version)), key=lambda package: numbers(package.version), reverse=True)


def with_table_facts(snapshot: Snapshot, install: Install, unread: Mapping[str, Sequence[str]]) -> Snapshot:
    """The snapshot, with what the packages' names, versions and metadata tell of the files that were not read."""
    stacks, numpy_1 = {stack.package: stack for stack in snapshot.stacks}, list(snapshot.numpy_1_extensions)
    numpy = install.package("numpy")
    for build in planned_builds(install):
        name = build.package.name
        described = next((f for f in frameworks().values() if matches(name, (*f.packages, *f.parts))), None)
        own = [other for other in unread if described and matches(other, (*described.packages, *described.parts))]
        if not (described and own):
            continue
        new = Stack(name, build.package.version, framework=described.key, module=described.module)
        stack = next((stack for stack in stacks.values() if stack.framework == described.key), new)
        says_its_device = name in _NAMES_ITS_CUDA and all(
            unread[o] and all(map(is_shared_library, unread[o])) for o in own
        )
        stacks[stack.package] = _as_built(stack, build, install, says_its_device=says_its_device)
        if build.row and "numpy<2" in build.row.also and numpy and numbers(numpy.version) >= (2,):
            numpy_1 += (
                [] if any(use.package == name for use in numpy_1) else [NumpyUse(name, f"by {BUILDS_TABLE}, {name}")]
            )
    for package in install.packages if "torch" in unread else ():
        stack = stacks.get(package.name, Stack(package.name, package.version))
        if limit := _torch_of(package, stack, install):
            stacks[package.name] = replace(stack, undeclared=(*stack.undeclared, limit))
    for runtime in (runtime for runtime in cuda_runtimes(install)[:1] if runtime.conda_name):
        if all(numbers(stack.cuda)[:1] != numbers(runtime.version)[:1] for stack in stacks.values()):
            # With no framework beside it, it is judged as one, since whatever uses it runs on its cuBLAS.
            stack = Stack(runtime.name, runtime.version, "" if planned_builds(install) else "cuda", gpu_build=True)
            stacks[runtime.name] = replace(stack, cuda=release(runtime.version), sources={"cuda": "its version"})
    return replace(snapshot, stacks=tuple(stacks.values()), numpy_1_extensions=tuple(numpy_1))


def _torch_of(package: Resolved, stack: Stack, install: Install) -> Limit | None:
    """torch's C++ functions change with each release. Where they were not read, an extension's version or age tells."""
    if named := _TORCH_IN_VERSION.search(package.version):
        return Limit(f"torch=={named[1]}.{named[2]}.*", source=f"its version, {package.version},")
    torch, day = install.package("torch"), package.uploaded
    if not (torch and day and stack.host == "torch" and day < _STABLE_TORCH_ABI):
        return None
    then = numbers(install.newest_on(day + timedelta(days=7), "torch") or "")
    if len(then) < 2 or numbers(torch.version)[:2] < (then[0], then[1] + 2):  # the next release may still serve
        return None
    return Limit(f"torch=={then[0]}.{then[1]}.*", source=f"its wheel, which links to the torch of {day:%Y-%m-%d},")


def _as_built(stack: Stack, build: PlannedBuild, install: Install, *, says_its_device: bool) -> Stack:
    """`says_its_device` tells that the small files that were read would show a build for CUDA."""
    if build.needs is None or (says_its_device and not stack.gpu_build):
        is_known = stack.gpu_build or says_its_device or build.device != "unknown"
        other_gpu = stack.other_gpu or build.device == "other"
        return replace(stack, framework=stack.framework if is_known else "", other_gpu=other_gpu, kernels=())
    cuda = stack.cuda or build.needs.cuda or ""
    needs = stack.needs
    is_supplied = build.package.conda_name or build.framework in _BRINGS_ITS_CUDA or not install.is_solved
    if cuda and not is_supplied and not any(family(need.name) for need in needs):
        number = release(cuda, 2 if numbers(cuda) < (10, 1) else 1)
        is_unix = install.destination.platform.os.is_unix
        name = f"libcublas.so.{number}" if is_unix else f"cublas64_{number.replace('.', '')}.dll"
        in_wheels = any(numbers(runtime.version)[:1] == numbers(cuda)[:1] for runtime in cuda_runtimes(install))
        needs += () if in_wheels or install.may_have_library(name) else (Need(name, by=stack.label, when="gpu"),)
    return replace(
        stack,
        gpu_build=True,
        cuda=cuda,
        sources={"cuda": build.needs.cuda_source or BUILDS_TABLE} | stack.sources,
        needs=needs,
        kernels=tuple(replace(kernels, size=_MUCH_CODE) for kernels in build.needs.kernels),
    )


def _of_wheel(package: Resolved, framework: str, install: Install) -> PlannedBuild:
    platform = install.destination.platform
    index = package.index or (package.file.url if package.file else None)
    version = package.version or _ANY_VERSION
    wheel = published_wheel(package.name, version, index, system=platform.system, machine=platform.machine)
    build = PlannedBuild(package=package, framework=framework, device="unknown")
    if wheel and not package.is_source:
        is_tagged = bool(local_label(package.version))
        build = replace(build, device=wheel.device, needs=wheel.needs, row=wheel.build, is_from_metadata=is_tagged)
    runtime = _required_runtime(package, install)
    if runtime and build.device in ("cuda", "unknown") and (build.needs is None or framework == "torch"):
        needs = build.needs or GpuNeeds(label=package.label, package=package.name)
        needs = replace(needs, cuda=release(runtime.version), cuda_source=f"its metadata: it requires {runtime.label}")
        return replace(build, device="cuda", needs=needs, is_from_metadata=True)
    return build


def _required_runtime(package: Resolved, install: Install) -> Resolved | None:
    names = set(package.requires or ())
    if "cuda-toolkit" in names and (toolkit := install.package("cuda-toolkit")):  # a wheel that only names the others
        names.update(toolkit.requires or ())
    return next((runtime for runtime in cuda_runtimes(install) if runtime.name in names), None)


def _of_conda(package: Resolved, framework: str, install: Install) -> PlannedBuild:
    """A conda package names its device in its build string: cpu_mkl_py312, cuda126_py312, py3.10_cuda11.7_cudnn8."""
    build_string = package.file.filename.rpartition("-")[2] if package.file else ""
    runtime = next((found for found in cuda_runtimes(install) if found.conda_name), None)
    build = PlannedBuild(package=package, framework=framework, device="unknown")
    if "cpu" in build_string:
        return replace(build, device="cpu", is_from_metadata=True)
    named = re.search(r"cuda(\d\d)\.?(\d)", build_string)
    if named:
        cuda, source = f"{named[1]}.{named[2]}", f"its metadata: the build is {build_string}"
    elif runtime and any(name.startswith("cuda") for name in package.requires or ()):
        cuda, source = release(runtime.version), f"its metadata: it comes with {runtime.label}"
    else:
        return build
    needs = GpuNeeds(
        label=f"{package.conda_name} {package.version}", package=package.name, cuda=cuda, cuda_source=source
    )
    return replace(build, device="cuda", needs=needs, is_from_metadata=True)
