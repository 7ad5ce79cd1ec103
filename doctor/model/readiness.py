"""What a program meets after its imports: compilers, shared memory, the network and the links between GPUs."""

import ast

from msgspec import Struct

from .host import Setting

ENOUGH_SHARED_MEMORY = 10**9  # a little less than the 1 GiB of --shm-size=1g, of which some may be in use
CUDA_HOOK = "doctor-cuda-home.pth"  # in site-packages; it points CUDA_HOME at the nvcc that a repair installed
_CUDA_HOOK_START = "import os; os.environ['CUDA_HOME'] = "


class RunTimeTools(Struct, frozen=True, kw_only=True):
    """What Triton and PyTorch's extensions would find when they compile."""

    programs: dict[str, str] = {}  # each usual name, and the value of CC and of CXX, that leads to a program
    python_header: str  # where Python.h is, or belongs
    has_python_header: bool
    is_default_python: bool = False  # the distribution's own python3, whose headers are in python3-dev
    has_c_headers: bool = True  # False only where the system's compiler lacks them


class SharedMemory(Struct, frozen=True, kw_only=True):
    """/dev/shm, in bytes."""

    size: int
    free: int
    writable: bool = True


class NetworkDevice(Struct, frozen=True, kw_only=True):
    name: str
    down: bool = False


class Interconnect(Struct, frozen=True, kw_only=True):
    """What NCCL rests on."""

    settings: tuple[Setting, ...] = ()  # from NCCL's own configuration files, the one that wins first
    missing_files: tuple[str, ...] = ()  # those that NCCL's variables name
    interfaces: tuple[NetworkDevice, ...] = ()
    infiniband: tuple[NetworkDevice, ...] = ()
    locked_memory_limit: int | None = None  # in bytes; None where there is none
    translated_cards: tuple[str, ...] = ()  # PCI addresses of the cards whose accesses the IOMMU translates
    redirecting_bridges: tuple[str, ...] = ()  # PCI switch ports between cards, with ACS on; only root can read this


class Readiness(Struct, frozen=True, kw_only=True):
    """Each part is None where no installed package calls for it, or where it cannot be known."""

    tools: RunTimeTools | None = None
    shared_memory: SharedMemory | None = None
    interconnect: Interconnect | None = None
    address_space_limit: int | None = None  # in bytes
    unknown_options: dict[str, tuple[str, ...]] = {}  # of each variable, the words that its package's files lack


class AllReduceRun(Struct, frozen=True, kw_only=True):
    """A real all-reduce, with one process for each GPU."""

    processes: int
    failure: str | None = None
    output: tuple[str, ...] = ()  # NCCL's warnings
    gigabytes_per_second: float | None = None  # what NCCL's own tests call the bus bandwidth


def cuda_hook_line(cuda_home: str) -> str:
    return f"{_CUDA_HOOK_START}{cuda_home!a}\n"


def hooked_cuda_home(line: str) -> str | None:
    try:
        return str(ast.literal_eval(line.removeprefix(_CUDA_HOOK_START))) if line.startswith(_CUDA_HOOK_START) else None
    except (ValueError, SyntaxError):
        return None
