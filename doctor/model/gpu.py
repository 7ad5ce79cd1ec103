"""The NVIDIA driver, the cards, and the GPU code inside binaries."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from .accelerators import Accelerator

# How the GPU is reached: over the PCI bus, through Windows' driver under WSL 2, on a Jetson's chip, or on Windows.
Platform = Literal["pci", "wsl", "tegra", "windows"]
Capability = tuple[int, int]  # a compute capability: (8, 6)
NvmlState = Literal["skipped", "ok", "failed", "timeout", "crashed"]
FabricState = Literal["", "waiting", "ready", "failed"]
Brake = Literal["thermal", "power"]
_NVML_HARDWARE_FAULTS = (8, 11, 15, 16)  # too little power, interrupt trouble, fallen off the bus, in need of a reset
WINDOWS_SERVICE = "nvlddmkm"  # NVIDIA's kernel driver on Windows


class GpuHealth(Struct, frozen=True, kw_only=True):
    """A card's condition at the moment of the snapshot. None is what the card or its driver does not report."""

    uncorrected_errors: int | None = None  # of its memory, since the driver last started the card
    remap_pending: bool = False  # bad memory rows or pages wait for a reset to be replaced
    remap_failed: bool = False
    link_width: int | None = None  # PCIe lanes
    widest_link: int | None = None  # the most lanes that both the card and its slot have
    idle: bool = False
    brakes: tuple[Brake, ...] = ()  # why the hardware has cut the clocks by half or more
    virtual: bool = False  # handed to a virtual machine, which cannot see the real slot


class GpuProcess(Struct, frozen=True, kw_only=True):
    pid: int
    program: str | None = None  # None where it runs outside this container
    memory_bytes: int | None = None

    @property
    def label(self) -> str:
        return f"{self.program} (process {self.pid})" if self.program else f"process {self.pid}"


class GpuUse(Struct, frozen=True, kw_only=True):
    """What others did with a card at the moment of the snapshot."""

    free_bytes: int | None = None
    busy_percent: int | None = None
    processes: tuple[GpuProcess, ...] = ()  # those that compute; a container and WSL may hide them


class Gpu(Struct, frozen=True):
    """A card as NVML reports it or, where NVML fails, as the kernel module does."""

    index: int
    name: str
    capability: tuple[int, int] | None = None
    memory_bytes: int = 0
    uuid: str = ""
    node: str = ""  # "/dev/nvidia0"
    prohibited: bool = False  # its compute mode lets no process in
    mig: bool = False
    mig_instances: tuple[str, ...] | None = None  # their UUIDs; None where unknown
    fabric: FabricState = ""  # its registration with the NVSwitches; "" where it reports none
    address: str | None = None  # on the PCI bus: "0000:41:00.0"
    brand: int | None = None  # NVML's nvmlBrandType_t
    health: GpuHealth = GpuHealth()
    use: GpuUse = GpuUse()
    peak_bandwidth: float | None = None  # of its memory in GB/s, in theory

    @property
    def label(self) -> str:
        return f"GPU {self.index} ({self.name})"

    @property
    def is_consumer_card(self) -> bool:
        return "GEFORCE" in self.name.upper() or "TITAN" in self.name.upper()

    @property
    def architecture(self) -> str | None:
        return "sm_{}{}".format(*self.capability) if self.capability else None

    @property
    def dotted_capability(self) -> str:
        return ".".join(map(str, self.capability)) if self.capability else "unknown"


class Card(Struct, frozen=True):
    """An NVIDIA display or 3D controller on the PCI bus, whether or not a driver serves it."""

    address: str
    device_id: int = 0
    bound_to: str = ""  # the kernel driver that holds it


class Nvml(Struct, frozen=True):
    """How the driver's management library answered. It is skipped where nothing hints at a GPU."""

    state: NvmlState = "skipped"
    code: int = 0  # its nvmlReturn_t, where it failed
    message: str = ""
    unreachable: tuple[str, ...] = ()  # GPUs that it counts and cannot open, each with the reason

    @property
    def has_lost_a_card(self) -> bool:
        return bool(self.unreachable) or self.code in _NVML_HARDWARE_FAULTS


class KernelModule(Struct, frozen=True):
    """The `nvidia` module, in the kernel and on disk."""

    loaded: bool = False
    version: str = ""  # of the loaded one
    open_source: bool = False  # the loaded one's flavour
    path: str = ""  # its file for the running kernel
    installed_version: str = ""  # that file's; read only where something is wrong
    other_kernels: tuple[str, ...] = ()  # those that have a file; read only where none is loaded
    blocked_by: str = ""  # the line that keeps it from loading; read only where none is loaded


class DeviceNode(Struct, frozen=True):
    path: str
    state: Literal["ok", "missing", "denied"] = "ok"
    mode: str = ""  # "crw-rw----", where denied
    group: str = ""


class Xid(Struct, frozen=True, kw_only=True):
    """One kind of error that the driver has logged for one card. The lines name processes, so they are not kept."""

    code: int
    device: str  # the card's PCI address without its function: "0000:41:00"
    count: int = 1
    hours_ago: int | None = None  # of the latest


class ForwardCompatibility(Struct, frozen=True, kw_only=True):
    """What a libcuda says about the older kernel modules that it can run on. An empty list is one that it lacks."""

    real_path: str
    cuda: str | None = None
    branches: tuple[int, ...] = ()
    brands: tuple[int, ...] = ()  # NVML's nvmlBrandType_t
    enabled_at_start: bool = False  # it lies in an image, where the container toolkit puts it first if it fits


class Driver(Struct, frozen=True):
    version: str = ""  # of the driver that is running; "" where none is
    cuda: str = ""  # the newest CUDA that it supports: "12.4"
    gpus: tuple[Gpu, ...] = ()
    cards: tuple[Card, ...] = ()
    platform: Platform = "pci"
    wsl_library: str = ""  # the libcuda.so.1 that Windows' driver provides
    nvml: Nvml = Nvml()
    module: KernelModule = KernelModule()
    nodes: tuple[DeviceNode, ...] = ()
    node_helper: bool = False  # a set-uid nvidia-modprobe, which makes missing nodes on demand
    secure_boot: bool = False
    nvswitches: tuple[str, ...] = ()  # PCI addresses
    fabric_manager: bool | None = None  # whether it runs; None where that cannot be seen, or does not matter
    xids: tuple[Xid, ...] | None = None  # None where the kernel's log was not read

    @property
    def has_hardware(self) -> bool:
        return bool(self.gpus or self.cards or self.wsl_library or self.platform == "tegra")

    @property
    def accelerators(self) -> tuple[Accelerator, ...]:
        """The cards that it reports or, failing that, those on the bus. WSL and a Jetson always have one."""
        plain = Accelerator(vendor="NVIDIA")
        on_bus = {
            card.address: replace(plain, address=card.address, device_id=card.device_id, bound_to=card.bound_to or None)
            for card in self.cards
        }
        reported = tuple(
            replace(
                on_bus.get(gpu.address or "", plain), name=gpu.name, address=gpu.address, architecture=gpu.architecture
            )
            for gpu in self.gpus
        )
        return reported or tuple(on_bus.values()) or ((plain,) if self.has_hardware else ())

    @property
    def lists_no_gpu(self) -> bool:
        """NVML answers, and knows of no card."""
        return self.nvml.state == "ok" and not (self.gpus or self.nvml.unreachable)

    @property
    def runs(self) -> bool:
        """Whether the driver's kernel side is there. Under WSL and on a Jetson it comes with the hardware."""
        is_loaded = self.module.loaded or any(card.bound_to in ("nvidia", WINDOWS_SERVICE) for card in self.cards)
        return self.has_hardware and bool(self.gpus or is_loaded or self.platform in ("wsl", "tegra"))


class Kernels(Struct, frozen=True):
    """The architectures that one binary carries code for, named as nvcc does: "86", "90a"."""

    path: str
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    ptx_isa: str = ""  # the oldest PTX version among them: "8.2"
    # Those that only a sliver of the code was compiled for, as a few special kernels are.
    rare_sass: tuple[str, ...] = ()
    rare_ptx: tuple[str, ...] = ()
    size: int = 0  # bytes of GPU code; 0 where the section could not be read whole


class GpuNeeds(Struct, frozen=True, kw_only=True):
    """What some GPU code asks of the driver and the cards. A binary, a lock entry or a table row can each state it."""

    label: str  # the subject of a finding's sentence: "torch 2.9.0"
    package: str | None = None  # canonical name
    cuda: str | None = None  # the release that it is built for
    cuda_source: str | None = None  # the file, tag or table that says so
    kernels: tuple[Kernels, ...] = ()  # one of these must serve the card; empty where they are unknown
    extends: str | None = None  # the framework's package, for an extension such as torchvision
    is_framework: bool = True  # it runs on the cuBLAS and cuDNN of its CUDA release, and holds much code
