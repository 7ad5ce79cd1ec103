"""The instructions that installed packages cannot run without, read from their own files.

Most libraries choose their code at run time, so AVX somewhere in a binary proves nothing. Each reader here looks at
what its package was compiled for as a whole.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from doctor.knowledge.instructions import X86_V3, cpuinfo_flags
from doctor.model.cpu import Cpu, CpuNeed
from doctor.model.environment import Environment, Package
from doctor.target import Target
from doctor.target.places import map_place

_TENSORFLOW = r"(intel-)?(tensorflow|tf-nightly)(-cpu|-gpu|-rocm)?"
_NUMPY_BASELINE = rb"NumPy was built with baseline optimizations: \n\(([^)]{0,1024})"
# Loading a double, in AVX's encoding and in SSE's. A compiler that may use AVX writes only the first.
_AVX_LOAD, _SSE_LOAD = b"\xc5\xfb\x10", b"\xf2\x0f\x10"
_POLARS_FLAGS = r"""(?m)^(?:BUILD|_POLARS)_FEATURE_FLAGS\b[^=\n]*=\s*["']([^"']*)"""
_POLARS_RUNTIMES = ("compat", "64", "32")  # in the order in which polars tries them


def probe_cpu_needs(target: Target, environment: Environment, cpu: Cpu) -> tuple[CpuNeed, ...]:
    """Large files are opened only where this CPU could fall short of them, as of any local build of NumPy."""
    if not cpu.is_x86:
        return ()
    needs: list[CpuNeed | None] = []
    for package in environment.packages:
        if package.shadowed:
            continue
        if package.name == "numpy" and (cpu.lacks(X86_V3) or not package.is_portable):
            needs.append(_numpy(target, package))
        elif package.name == "jaxlib":
            needs.append(_jaxlib(target, package))
        elif package.name in ("polars", "polars-lts-cpu", "polars-u64-idx"):
            needs.append(_polars(target, package, environment))
        elif cpu.lacks(["avx"]) and re.fullmatch(_TENSORFLOW, package.name):
            needs.append(_tensorflow(target, package))
    # Two distributions may own one set of files.
    return tuple({need.source: need for need in needs if need and need.flags}.values())


def _find(target: Target, package: Package, pattern: str) -> str:
    """The first match, relative to the package's directory on sys.path."""
    return next((os.path.relpath(path, package.location) for path in target.glob(package.location, pattern)), "")


@contextmanager
def _mapped(target: Target, package: Package, name: str) -> Iterator[memoryview]:
    """A file that is missing or empty is another check's business, and reads as nothing."""
    try:
        mapping, start = map_place(target.locate(os.path.join(package.location, name)))
    except (OSError, ValueError):
        yield memoryview(b"")
        return
    with mapping, memoryview(mapping)[start:] as content:
        yield content


def _numpy(target: Target, package: Package) -> CpuNeed | None:
    name = _find(target, package, "numpy/*core/_multiarray_umath*.so")
    with _mapped(target, package, name) as content:
        found = re.findall(_NUMPY_BASELINE, content)
    if not found:
        return None
    baseline = found[-1].decode(errors="replace")
    return CpuNeed(package.name, cpuinfo_flags(baseline.split()), f"{name} names its baseline: {baseline}")


def _jaxlib(target: Target, package: Package) -> CpuNeed:
    name = _find(target, package, "jaxlib/cpu_feature_guard*.so")
    with _mapped(target, package, name) as content:
        # The guard holds the name of each set that it was compiled to insist on.
        guarded = [found.decode() for found in re.findall(rb"(?<=\0)(AVX2?|FMA)(?=\0)", content)]
    return CpuNeed(package.name, cpuinfo_flags(guarded), f"{name} insists on {', '.join(guarded)}")


def _tensorflow(target: Target, package: Package) -> CpuNeed | None:
    name = _find(target, package, "tensorflow*/libtensorflow_framework.so*")
    with _mapped(target, package, name) as content:
        avx, sse = (len(re.findall(re.escape(load), content)) for load in (_AVX_LOAD, _SSE_LOAD))
    # The margin allows for bytes that only look like either instruction.
    if avx <= 10 * (sse + 1):
        return None
    return CpuNeed(package.name, ("avx",), f"{name} is compiled for AVX throughout ({avx} AVX loads, {sse} SSE loads)")


def _polars(target: Target, package: Package, environment: Environment) -> CpuNeed | None:
    runtimes = ((environment.package(f"polars-runtime-{kind}"), kind) for kind in _POLARS_RUNTIMES)
    files = [
        (runtime.location, f"_polars_runtime_{kind}/build_feature_flags.py")
        for runtime, kind in runtimes
        if runtime and runtime.version == package.version
    ]
    for directory, name in (*files, (package.location, "polars/_cpu_check.py")):
        if match := re.search(_POLARS_FLAGS, target.read_text(os.path.join(directory, name))):
            return CpuNeed(package.name, cpuinfo_flags(match[1].split(",")), f"{name} lists {match[1]}")
    return None
