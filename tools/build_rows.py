"""Writes the rows of builds.toml that a framework's wheels can give, from the wheels on your index.

    python tools/build_rows.py "tensorflow[and-cuda]==2.22.1" "jax[cuda12]==0.12.1" onnxruntime-gpu

Range requests read the metadata, the file that describes the build, and else the largest library with GPU code.
"""

import argparse
import os
import re
import sys
import tempfile
from itertools import takewhile
from zipfile import ZipFile

from packaging.requirements import Requirement

from doctor.binaries.elf import read_sections
from doctor.binaries.fatbin import read_kernels
from doctor.knowledge.builds import family_name, official_builds
from doctor.knowledge.nvidia.libraries import is_shared_library
from doctor.model.errors import DoctorError, InputError
from doctor.model.gpu import Kernels
from doctor.model.versions import local_label, numbers, public
from doctor.packages.index.files import IndexFiles
from doctor.packages.index.settings import read_index_settings
from doctor.packages.index.wheels import MAX_DOWNLOAD_GB, WheelReader
from doctor.packages.platforms import PYTHONS, Platform, glibc_of_wheel
from doctor.packages.resolved import Artifact
from doctor.packages.solving.solver import NoSolution, SolveRequest
from doctor.packages.solving.uv import UvSolver

_BUILD_FILE = re.compile(r"torch/version\.py|tensorflow/python/platform/build_info\.py|[^/]+\.dist-info/METADATA")
_CUDA = (  # the most exact first
    r"""(?m)(?:^cuda\b[^=\n]*=|['"]cuda_version['"][,:]) *['"](\d+\.\d+)""",
    r"Requires-Dist: nvidia-cuda-runtime(?:-cu\d+)?\S*?[=~>]=(\d+\.\d+)",
    r"(?m)^Name: \S+[-_]cuda(\d\d)",
)


def wheels_of(solver: UvSolver, line: str) -> tuple[str, dict[str, Artifact]]:
    """The newest version that the line allows and, for each Python, its wheel for Linux on x86_64."""
    found = {}
    for python in PYTHONS:
        try:
            (package,) = solver.solve(
                SolveRequest(requirements=(line,), platform=Platform(python=python), with_dependencies=False)
            )
        except NoSolution:
            continue
        found[python] = package
    if not found:
        raise InputError(f"the index has no wheel of {line}.")
    version = max((package.version for package in found.values()), key=numbers)
    return version, {python: p.file for python, p in found.items() if p.version == version and p.file}


def largest_kernels(wheel: ZipFile, reader: WheelReader) -> Kernels | None:
    """None where that library is beyond the limit, since a smaller one would mislead."""
    libraries = [member for member in wheel.infolist() if is_shared_library(member.filename)]
    for member in takewhile(reader.is_affordable, sorted(libraries, key=lambda member: -member.compress_size)):
        assert wheel.fp
        wheel.fp.seek(member.header_offset)
        wheel.fp.read(member.compress_size)  # into the cache by one request, and not by one for each block
        with tempfile.TemporaryDirectory() as scratch:
            path = wheel.extract(member, scratch)
            if section := read_sections(path).get(".nv_fatbin"):
                return read_kernels(path, *section)
    return None


def architectures(wheel: ZipFile, described: str, reader: WheelReader) -> str:
    """As builds.toml writes them, without those that only a few kernels serve."""
    if listed := re.search(r"cuda_compute_capabilities.*?\[(.*?)\]", described):
        sass, ptx = re.findall(r"_(\d+)", listed[1]), re.findall(r"compute_(\d+)", listed[1])
    else:
        kernels = largest_kernels(wheel, reader) or Kernels("")
        sass = [name for name in kernels.sass if name not in kernels.rare_sass]
        ptx = [name for name in kernels.ptx if name not in kernels.rare_ptx]
    plain = sorted({int(name.rstrip("af")) for name in (*sass, *ptx)})
    return " ".join(f"{number // 10}.{number % 10}{'+PTX' if str(number) in ptx else ''}" for number in plain)


def series(line: str, solver: UvSolver, reader: WheelReader) -> str:
    requirement = Requirement(line)
    name = line.removesuffix(str(requirement.specifier)).strip()
    if not (framework := family_name(requirement.name)):
        raise InputError(f"{requirement.name} is no framework of builds.toml.")
    known = (build.wheel for build in official_builds(framework, "linux") if build.requirement == name)
    holder = next(known, requirement.name)
    version, files = wheels_of(solver, f"{holder}{requirement.specifier}")
    python, file = next(iter(files.items()))
    if requirement.extras:  # they may name packages that no index has
        solver.choose(SolveRequest(requirements=(f"{name}=={version}",), platform=Platform(python=python)))
    if not (wheel := reader.open(file, IndexFiles(solver.settings, solver.environ))):
        raise DoctorError(f"{file.filename} cannot be read.")
    with wheel:
        described = "\n".join(wheel.read(member).decode() for member in filter(_BUILD_FILE.fullmatch, wheel.namelist()))
        cuda = next((found[1] for pattern in _CUDA if (found := re.search(pattern, described))), None)
        if not cuda:
            raise InputError(f"{file.filename} names no CUDA release.")
        variant = {
            "cuda": cuda,
            "architectures": architectures(wheel, described, reader),
            "requirement": name if name != framework else "",
            "wheel": holder if holder != requirement.name else "",
            "tag": local_label(version),
        }
    fields = ", ".join(f'{key} = "{value}"' for key, value in variant.items() if value)
    return (
        f"# From {file.filename}\n[[{framework}.series]]\n"
        f'python = "{min(files, key=numbers)}-{max(files, key=numbers)}"\n'
        f'glibc = "{glibc_of_wheel(file.filename) or ""}"\n'
        f'releases = {{ "{public(version)}" = {{}} }}\nvariants = [{{ {fields} }}]\n'
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("requirements", nargs="+")
    parser.add_argument("--max-download", type=float, default=MAX_DOWNLOAD_GB, help="in GB; a library may take a tenth")
    arguments = parser.parse_args()
    try:
        solver = UvSolver(settings=read_index_settings(os.environ), environ=os.environ)
        for line in arguments.requirements:
            reader = WheelReader(os.environ, arguments.max_download)
            print(series(line, solver, reader), flush=True)
            print(f"{line}: {reader.bytes_read / 1e6:.1f} MB read", file=sys.stderr)
    except (DoctorError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
