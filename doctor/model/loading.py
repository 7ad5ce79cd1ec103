"""What native libraries need, and what the dynamic loader would give them."""

from typing import Literal

from msgspec import Struct

from .gpu import Kernels

GlibcVia = Literal["LD_PRELOAD", "RPATH", "LD_LIBRARY_PATH", "RUNPATH", "cache", "default"]
WindowsVia = Literal["application", "beside", "add_dll_directory", "system", "PATH"]
Via = Literal["path", "loaded", GlibcVia, WindowsVia, ""]
When = Literal["import", "gpu", "optional"]

CXX_RUNTIME = "libstdc++.so.6"
# A process has one of each, which all its packages share.
SYSTEM_RUNTIMES = (CXX_RUNTIME, "libgcc_s.so.1", "libc.so.6", "libm.so.6")


class Library(Struct, frozen=True):
    """One file on the machine."""

    path: str
    real_path: str = ""
    soname: str = ""
    version: str = ""  # the fullest that its file name gives: "10.1.243"
    package: str = ""  # the Python or conda package that lists it
    defect: str = ""  # why the loader refuses it
    stub: bool = False  # a toolkit's link-time stand-in
    executable_stack: bool = False  # its defect is that it asks for one


class Candidate(Struct, frozen=True):
    """Another file of the same family as a need that went wrong, judged against that need."""

    library: Library
    missing_versions: tuple[str, ...] = ()
    missing_symbols: tuple[str, ...] = ()
    symbols_wanted: int = 0
    companions: tuple[str, ...] = ()  # files that it needs and that the loader would not find, deepest first
    linkable: bool = True  # False where it finds its own dependencies through $ORIGIN, which a link would move

    @property
    def fits(self) -> bool:
        library = self.library
        return not (library.defect or library.stub or self.missing_versions or self.missing_symbols)


class Need(Struct, frozen=True):
    """One request to the loader, and its outcome."""

    name: str
    by: str = ""  # the file that asks
    when: When = "import"  # what fails without it: the import, all use of the GPU, or one feature
    library: Library | None = None  # None where nothing is found
    via: Via = ""
    opened: bool = False  # by dlopen, so that a function is only looked for when it is called
    missing_versions: tuple[str, ...] = ()
    missing_symbols: tuple[str, ...] = ()
    # Filled in only where the need is not met.
    searched: tuple[str, ...] = ()
    own_folders: tuple[str, ...] = ()  # the part of `searched` that comes from RPATH or RUNPATH
    listed_by: str = ""  # the package whose file list has this name
    candidates: tuple[Candidate, ...] = ()
    alternatives: tuple[str, ...] = ()  # other releases of this library, each of which the package would take instead
    loaded_for: str | None = None  # the package that brings in the wrong copy, where it is imported first
    certain: bool = True  # False where the fault depends on the order of the user's imports

    @property
    def met(self) -> bool:
        return bool(self.library and not (self.library.defect or self.missing_versions or self.missing_symbols))


class Unresolved(Struct, frozen=True):
    """Symbols that a file uses and that no loaded library defines."""

    by: str
    symbols: tuple[str, ...]
    count: int
    when: When = "import"


class Limit(Struct, frozen=True):
    """A requirement that a package's code has and its metadata leaves out."""

    requires: str
    source: str = ""  # the file that shows it
    unless: dict[str, str] = {}  # variables, each with the value that lifts it


class Stack(Struct, frozen=True):
    """A framework, a package that uses CUDA, or any other package whose compiled code cannot load."""

    package: str  # canonical name
    version: str
    framework: str = ""  # key in knowledge/frameworks.toml; "" for a package without a description
    module: str = ""  # what the user imports
    host: str = ""  # the framework's package, for an extension such as torchvision
    gpu_build: bool = False
    other_gpu: bool = False  # built for another maker's GPUs
    cuda: str = ""  # what it was built for: "12.4"
    cudnn: str = ""
    sources: dict[str, str] = {}  # "cuda" or "cudnn" -> the file or table that says so
    needs: tuple[Need, ...] = ()  # those on CUDA's and the driver's libraries, and all that are not met
    unresolved: tuple[Unresolved, ...] = ()
    kernels: tuple[Kernels, ...] = ()  # of the package's own binaries
    notes: tuple[str, ...] = ()  # what the user's own code must do for these results to hold
    undeclared: tuple[Limit, ...] = ()
    absent_variant: str | None = None  # the file that it would choose for its framework's CUDA, and does not ship

    @property
    def label(self) -> str:
        return f"{self.package} {self.version}"


class SearchFolder(Struct, frozen=True):
    path: str
    state: Literal["ok", "missing", "unreadable"] = "ok"


class Libraries(Struct, frozen=True):
    search_path: tuple[SearchFolder, ...] = ()  # LD_LIBRARY_PATH
    preloads: tuple[Need, ...] = ()  # LD_PRELOAD
    installed: tuple[Library, ...] = ()  # every CUDA and driver library seen, by the name that a loader would ask for
    plain: tuple[Need, ...] = ()  # what the bare interpreter would get for the driver's libraries and cuDNN
    unmodelled: str | None = None  # why nothing is known of any library: "/usr/bin/python3 runs under musl"


class NumpyUse(Struct, frozen=True):
    """An extension module that was compiled against NumPy 1's C API."""

    package: str
    path: str
    at_import: bool = True  # False for pybind11, which asks for the API only when it first meets an array
