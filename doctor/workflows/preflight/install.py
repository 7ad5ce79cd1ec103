"""A solved install, and the machine or image that it is for."""

from contextlib import suppress
from datetime import datetime

from msgspec import Struct, field
from msgspec.structs import replace

from doctor.knowledge.nvidia.libraries import CUDART, CUDNN, cuda_of_runtime, family, stem
from doctor.model.environment import Interpreter
from doctor.model.errors import DoctorError
from doctor.model.snapshot import Snapshot
from doctor.model.versions import is_of_release, release
from doctor.packages.index.wheels import WheelReader
from doctor.packages.platforms import USUAL_PYTHON, Platform
from doctor.packages.resolved import Resolved, find_package
from doctor.packages.solving.resolving import solver_for
from doctor.packages.solving.solver import SolveRequest
from doctor.packages.specification import Specification
from doctor.target import Target

CONDA_CUDA = ("cuda-version", "pytorch-cuda", "cudatoolkit", "cuda-toolkit", "cuda")


class Destination(Struct, frozen=True, kw_only=True):
    """The machine or image that the packages would go into. None stands for what is unknown."""

    machine: Snapshot  # for its driver, cards and CPU
    platform: Platform
    name: str = "this machine"
    python_is_guessed: bool = False  # then another Python is taken, with no finding, where the packages need one
    cuda_libraries: tuple[str, ...] | None = ()  # the releases whose libraries it has
    has_cudnn: bool | None = None
    has_nvcc: bool | None = None
    nvcc_version: str | None = None
    has_c_compiler: bool | None = None
    how_to_get_nvcc: str = "Install a CUDA toolkit, which has nvcc"
    cpu_is_meant: bool = False
    has_other_packages: bool = False  # a base image may, beside those that are known
    host: Target | None = None  # this machine, where the install would see its libraries and variables
    interpreter: Interpreter | None = None  # the one that the user chose

    @property
    def has_gpu(self) -> bool:
        return self.machine.driver.has_hardware

    def with_python(self, python: str, *, is_guessed: bool) -> "Destination":
        return replace(self, platform=replace(self.platform, python=python), python_is_guessed=is_guessed)


class Install(Struct, frozen=True, kw_only=True):
    packages: tuple[Resolved, ...]
    destination: Destination
    specification: Specification = Specification()  # empty for a lock
    is_solved: bool = True  # False where `packages` are only those that the file names
    wheels: WheelReader = field(default_factory=lambda: WheelReader({}, 0))

    def package(self, name: str) -> Resolved | None:
        return find_package(self.packages, name)

    def newest_on(self, day: datetime, name: str) -> str | None:
        """The version of a package that an install got on that day, where the index tells."""
        platform = self.destination.platform
        request = SolveRequest(requirements=(name,), platform=platform, as_of=day, with_dependencies=False)
        with suppress(DoctorError):
            return solver_for(self.specification, platform, self.wheels.environ).choose(request)[0].version
        return None

    def may_have_library(self, name: str) -> bool:
        """False where neither the destination nor conda's packages can have this library of NVIDIA's."""
        destination, known = self.destination, family(name)
        of_conda = [package for package in self.packages if package.conda_name]
        if known is None or destination.cuda_libraries is None or any(p.conda_name == known.conda for p in of_conda):
            return True
        if known.separate:
            return known.conda != "cudnn" or destination.has_cudnn is not False
        releases = [*destination.cuda_libraries, *(p.version for p in of_conda if p.name in CONDA_CUDA)]
        # Only these two are numbered as CUDA itself is.
        wanted = cuda_of_runtime(name) if stem(name) in (CUDART, "libcublas") else ""
        return any(not version or is_of_release(version, wanted) for version in releases)

    def origin(self, name: str) -> str | None:
        """Why the package is installed, for a finding's evidence."""
        if entry := self.specification.asking_for(name):
            return f"{entry.place} asks for {entry.text}"
        parents = [package.label for package in self.packages if name in (package.requires or ())]
        return f"{name} comes in as a dependency of {parents[0]}" if parents else None


def destination_on(machine: Snapshot, python: str | None, *, has_c_compiler: bool | None = None) -> Destination:
    """A new environment on this machine, which sees its system's CUDA and none of another environment's."""
    host = machine.host
    toolkits = [toolkit for toolkit in machine.toolkits if toolkit.kind not in ("pip", "conda") or toolkit.named_by]
    compilers = sorted((toolkit for toolkit in toolkits if toolkit.nvcc), key=lambda toolkit: not toolkit.named_by)
    libraries = [library.path for library in machine.libraries.installed if not library.package]
    releases = [release(toolkit.version) for toolkit in toolkits if toolkit.library_folders]
    releases += [cuda_of_runtime(path) for path in libraries if stem(path) == "libcudart"]
    if machine.toolchain:
        has_c_compiler = bool(machine.toolchain.compilers)
    return Destination(
        machine=machine,
        platform=Platform(
            system=host.system,
            machine=host.machine or "x86_64",
            glibc=host.glibc or None,
            python=python or USUAL_PYTHON,
        ),
        python_is_guessed=python is None,
        cuda_libraries=tuple(filter(None, releases)) if machine.examined("toolkits") else None,
        has_cudnn=bool(machine.cudnn_headers) or any(stem(path) == CUDNN for path in libraries),
        has_nvcc=bool(compilers) if machine.examined("toolkits") else None,
        nvcc_version=compilers[0].version if compilers else None,
        has_c_compiler=has_c_compiler,
    )


def has_c_compiler(target: Target) -> bool | None:
    """Windows' compiler is not on PATH, so there it is unknown."""
    names = (*target.environ.get("CC", "").split()[:1], "cc", "gcc", "clang")
    return any(map(target.which, names)) if target.os.is_unix else None
