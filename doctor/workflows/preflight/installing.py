"""What would stop the installer itself: wheels for another system, and source code that cannot be compiled."""

import os
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from doctor.knowledge.installs import install_table
from doctor.knowledge.instructions import x86_level
from doctor.model.errors import InputError
from doctor.model.finding import Finding
from doctor.model.versions import numbers, release
from doctor.packages.formats.documents import read_document
from doctor.packages.index.source_archives import compiles_cuda
from doctor.packages.platforms import PYTHONS, glibc_of_wheel, nearest_pythons, python_for
from doctor.packages.resolved import Resolved
from doctor.packages.specification import SourceTree
from doctor.rules.wording import listing

from .builds import planned_builds
from .install import Destination, Install

_CPU_LEVEL = "_x86_64-microarch-level"
_CONDA_NVCC = ("cuda-nvcc", "cudatoolkit-dev")


def installing_findings(install: Install) -> list[Finding]:
    return [*_dead_paths(install), *_misfits(install), *_cuda_sources(install), *_other_sources(install)]


def _dead_paths(install: Install) -> Iterator[Finding]:
    destination = install.destination
    trees = [t for t in install.specification.source_trees if t.dead_path and destination.platform.meets(t.marker)]
    # Another machine may have what an absolute path names.
    if dead := [tree for tree in trees if destination.host or not tree.text.startswith(("/", "~", "file:/"))]:
        yield Finding(
            id="package-conflict",
            severity="error",
            summary=f"The install would stop: there is no package at {listing(tree.text for tree in dead)}.",
            evidence=tuple(f"{t.place}: no archive, setup.py or pyproject.toml is at {t.dead_path}" for t in dead[:5]),
            remedy="Correct each path, or write `name==version`. `pip list --format=freeze` writes no paths.",
            packages=tuple(tree.name for tree in dead if tree.name),
        )


def _misfits(install: Install) -> Iterator[Finding]:
    platform, name = install.destination.platform, install.destination.name
    if foreign := [p for p in install.packages if p.wheel and not platform.is_for_system(p.wheel)]:
        yield Finding(
            id="package-conflict",
            severity="error",
            summary=f"{_labels(foreign)} cannot be installed on {platform.system.title()} {platform.machine}.",
            evidence=tuple(f"the nearest file is {package.wheel}" for package in foreign),
            remedy='Give the requirement a marker such as `; sys_platform == "win32"`, or lock for this system too.',
            packages=_names(foreign),
        )
    elif misfits := [p for p in install.packages if p.wheel and not platform.is_for_python(p.wheel)]:
        fitting = (python for python in nearest_pythons(platform.python) if _fit_python(misfits, python, install))
        evidence = [f"the nearest wheel is {package.wheel}" for package in misfits]
        yield wrong_python(_labels(misfits), platform.python, evidence, next(fitting, None), *_names(misfits))
    elif excluding := [p for p in install.packages if not platform.is_allowed_by(p.requires_python)]:
        other = python_for(",".join(package.requires_python or "" for package in excluding), platform.python)
        evidence = [f"{p.label} requires Python {p.requires_python}, which pip enforces" for p in excluding]
        yield wrong_python(_labels(excluding), platform.python, evidence, other, *_names(excluding))
    if too_new := [package for package in install.packages if not platform.has_glibc(package.glibc)]:
        needed = max((package.glibc or "" for package in too_new), key=numbers)
        yield Finding(
            id="symbol-missing",
            severity="error",
            summary=f"The install needs glibc {needed}, for {_labels(too_new)}, and {name} has {platform.glibc}.",
            evidence=tuple(f"{p.label} is built for glibc {p.glibc}, by its metadata" for p in too_new[:5]),
            remedy="Take older releases, or a newer system or container. Make a lock on the oldest of your machines.",
            packages=_names(too_new),
        )
    cpu = install.destination.machine.cpu
    level = next((numbers(package.version) for package in install.packages if package.conda_name == _CPU_LEVEL), ())
    if x86_level(cpu) and level[:1] > (x86_level(cpu),):
        yield Finding(
            id="cpu-unsupported",
            severity="error",
            summary=f"The lock needs a CPU of level x86-64-v{level[0]}, and this one is of level {x86_level(cpu)}.",
            evidence=(f"it holds {_CPU_LEVEL} {level[0]}", f"the CPU is {cpu.name}"),
            remedy="Lock on the machine with the oldest CPU, and use that lock on the others.",
        )


def wrong_python(subject: str, python: str, evidence: Sequence[str], other: str | None, *packages: str) -> Finding:
    remedy = f"No Python from {PYTHONS[0]} to {PYTHONS[-1]} suits all of them. Take other releases."
    if other:
        remedy = f"Use Python {other}, or releases that support yours. `doctor onboard` chooses the Python for you."
    summary = f"{subject} cannot be installed on Python {release(python)}."
    return Finding(
        id="python-unsupported",
        severity="error",
        summary=summary,
        evidence=tuple(evidence),
        remedy=remedy,
        packages=packages,
    )


def _fit_python(packages: Sequence[Resolved], python: str, install: Install) -> bool:
    platform = replace(install.destination.platform, python=python)
    return all(platform.is_for_python(package.wheel or "") for package in packages)


def _other_sources(install: Install) -> Iterator[Finding]:
    destination = install.destination
    compiled = [p for p in install.packages if p.is_source and p.other_wheel and "CUDA" not in p.languages]
    if compiled:
        platform = destination.platform
        lacks_glibc = not platform.has_glibc(glibc_of_wheel(compiled[0].other_wheel or ""))
        what = f"glibc {platform.glibc}" if lacks_glibc else f"Python {release(platform.python)}"
        has_no_compiler = destination.has_c_compiler is False
        effect = f"and {destination.name} has no C compiler" if has_no_compiler else "which is slow and often fails"
        yield Finding(
            id="symbol-missing" if lacks_glibc else "python-unsupported",
            severity="error" if has_no_compiler else "warning",
            summary=f"{_labels(compiled)} would be compiled from source, {effect}: there is no wheel for {what}.",
            evidence=tuple(f"the nearest wheel is {package.other_wheel}" for package in compiled[:5]),
            remedy="Take releases that have wheels, or the Python that those are for: `doctor onboard` chooses it.",
            packages=_names(compiled),
        )
    elif destination.has_c_compiler is False and (own := [p for p in install.packages if p.languages == ("C",)]):
        yield Finding(
            id="compiler-missing",
            severity="warning",
            summary=f"{_labels(own)} may fail to install: {destination.name} has no C compiler.",
            evidence=tuple(f"{package.label} has no wheel, and its source archive holds C code" for package in own),
            remedy="Install your distribution's C and C++ compilers first.",
            packages=_names(own),
        )


def nvcc_missing(subject: str, evidence: Sequence[str], destination: Destination, *packages: str) -> Finding:
    return Finding(
        id="compiler-missing",
        severity="error",
        summary=f"{subject} must compile CUDA code, and {destination.name} has no nvcc.",
        evidence=tuple(evidence),
        remedy=f"{destination.how_to_get_nvcc}{', or install a ready wheel from its makers' if packages else ''}.",
        packages=packages,
    )


def _cuda_sources(install: Install) -> Iterator[Finding]:
    """Without nvcc such a build either stops, or leaves the GPU code out."""
    known = install_table().cuda_repositories
    reasons = {
        package.name: f"{package.label} has no wheel, and its source holds CUDA code"
        for package in install.packages
        if "CUDA" in package.languages or (package.is_source and package.name in known)
    }
    reasons |= {
        tree.name or tree.text: f"{tree.place} builds {tree.text}, which holds CUDA code"
        for tree in install.specification.source_trees
        if tree.name in known or _compiles_cuda(tree)
    }
    if not reasons:
        return
    destination = install.destination
    evidence = (*reasons.values(), *filter(None, map(install.origin, reasons)))
    of_conda = next((package.version for package in install.packages if package.conda_name in _CONDA_NVCC), None)
    nvcc = of_conda or destination.nvcc_version
    torch = next((build.needs for build in planned_builds(install) if build.framework == "torch"), None)
    if destination.has_nvcc is False and not of_conda:
        yield nvcc_missing(f"The install of {listing(reasons)}", evidence, destination, *reasons)
    elif nvcc and torch and torch.cuda and release(nvcc, 1) != release(torch.cuda, 1):
        yield Finding(
            id="cuda-mismatch",
            severity="error",
            summary=f"{listing(reasons)} could not be compiled: {torch.label} is built for CUDA {torch.cuda}, and "
            f"refuses the nvcc {release(nvcc)} of {destination.name}.",
            evidence=evidence,
            remedy=f"Take an nvcc of CUDA {release(torch.cuda, 1)}, or a build of torch for CUDA {release(nvcc, 1)}.",
            packages=(*reasons, "torch"),
        )


def _compiles_cuda(tree: SourceTree) -> bool:
    try:
        return bool(tree.directory) and compiles_cuda(read_document(os.path.join(tree.directory or "", "setup.py")))
    except InputError:
        return False


def _labels(packages: Sequence[Resolved]) -> str:
    return listing(package.label for package in packages)


def _names(packages: Sequence[Resolved]) -> tuple[str, ...]:
    return tuple(package.name for package in packages)
