"""A snapshot as a flat list of facts that can be compared. Host names, times and serial numbers are not among them."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from doctor.model import paths
from doctor.model.loading import Need
from doctor.model.secrets import without_credentials
from doctor.model.snapshot import Snapshot
from doctor.model.versions import release
from doctor.rules.grouping import grouped

from .portable import Portable

Topic = Literal["libraries", "driver", "gpus", "frameworks", "toolkits", "search-path", "packages", "system"]

# In the order in which they explain why one machine fails.
TOPICS: dict[Topic, str] = {
    "libraries": "Libraries",
    "driver": "Driver",
    "gpus": "GPUs",
    "frameworks": "Frameworks",
    "toolkits": "Toolkits",
    "search-path": "Search path and variables",
    "packages": "Other packages",
    "system": "System",
}
# How the names of the probes behind each topic begin.
_PROBES: dict[Topic, tuple[str, ...]] = {
    "libraries": ("libraries", "packages"),
    "driver": ("driver",),
    "gpus": ("driver",),
    "frameworks": ("libraries", "packages"),
    "toolkits": ("toolkits",),
    "search-path": ("shell",),
    "packages": ("packages",),
}
# These say who is logged in and which environment is active. What they lead to is compared instead.
_PERSONAL_VARIABLES = {"HOME", "PATH", "SHELL", "VIRTUAL_ENV", "CONDA_PREFIX"}
_FOUND_THROUGH = {
    "path": "named by its path",
    "loaded": "already loaded",
    "cache": "through the loader's cache",
    "default": "in a default folder",
}


class ComparedFact(Struct, frozen=True):
    value: str
    note: str = ""  # why it is so; shown, never compared
    faulty: bool = False


Facts = dict[Topic, dict[str, ComparedFact]]  # a topic whose probe failed is left out: it is unknown, not empty
Items = Iterator[tuple[str, ComparedFact]]


def facts_of(snapshot: Snapshot) -> Facts:
    portable = Portable(snapshot)
    return {
        topic: {item: fact for item, fact in read(snapshot, portable) if fact.value}
        for topic, read in _READERS.items()
        if not any(failure.probe.startswith(_PROBES.get(topic, ())) for failure in snapshot.failures)
    }


def _libraries(snapshot: Snapshot, portable: Portable) -> Items:
    """By family, so that libcublas.so.10 on one side stands against libcublas.so.12 on the other."""
    versions = {name: fact.value for name, fact in _installed(snapshot, portable).items()}
    all_needs = (need for stack in snapshot.stacks for need in stack.needs)
    families = grouped(all_needs, lambda need: need.name.rpartition("/")[2].partition(".so")[0])
    for family, needs in sorted(families.items()):
        by_file: dict[str, Need] = {}  # many ask for one file; the first that it fails says the most
        for need in sorted(needs, key=lambda need: need.met):
            by_file.setdefault(need.library.real_path if need.library else need.name, need)
        outcomes = {_outcome(need, versions, portable): need for need in by_file.values()}
        reasons = dict.fromkeys(_reason(need, snapshot, portable) for need in outcomes.values())
        faulty = any(not need.met and need.when != "optional" for need in needs)
        value = "; ".join(sorted(outcomes))
        if snapshot.driver.version:  # another driver is one difference, not one more for each of its libraries
            value = value.replace(f".so.{snapshot.driver.version}", ".so.<driver's version>")
        yield family, ComparedFact(value, "; ".join(filter(None, reasons)), faulty)


def _outcome(need: Need, versions: dict[str, str], portable: Portable) -> str:
    if need.library is None:
        return f"{portable(need.name)} is not found"
    library = need.library
    # A wheel's library has the same file name in every release.
    owner = f"from {library.package} {versions[library.package]}" if library.package in versions else ""
    remarks = [owner, library.defect, "a stub" if library.stub else ""]
    if need.missing_versions or need.missing_symbols:
        remarks.append("lacks symbols that are needed")
    return ", ".join(filter(None, [portable.path(library.real_path or library.path), *map(portable, remarks)]))


def _reason(need: Need, snapshot: Snapshot, portable: Portable) -> str:
    if need.library is None:
        return f"needed by {need.by.rpartition('/')[2]}" if need.by else ""
    folder = need.library.path.rpartition("/")[0]
    reason = _FOUND_THROUGH.get(need.via, need.via and f"through {need.via}")
    if setting := snapshot.shell.setting(need.via, need.library.path if need.via == "LD_PRELOAD" else folder):
        reason += f", set in {portable(setting.place)}"
    # On most distributions /lib is itself a link to /usr/lib, which explains nothing.
    if need.library.real_path.rpartition("/")[0] not in ("", paths.normpath(folder), f"/usr{folder}"):
        reason += f", by a link in {portable.path(folder)}"
    return reason.removeprefix(", ")


def _driver(snapshot: Snapshot, portable: Portable) -> Items:
    driver = snapshot.driver
    yield "version", ComparedFact(driver.version, driver.cuda and f"up to CUDA {driver.cuda}")
    yield "NVML", ComparedFact("" if driver.nvml.state in ("ok", "skipped") else driver.nvml.state, driver.nvml.message)
    yield "cards held by", ComparedFact(", ".join(sorted({card.bound_to or "no driver" for card in driver.cards})))


def _gpus(snapshot: Snapshot, portable: Portable) -> Items:
    driver = snapshot.driver
    names = [
        gpu.name
        + (", compute capability {}.{}".format(*gpu.capability) if gpu.capability else "")
        + (", MIG" if gpu.mig else "")
        for gpu in driver.gpus
    ] or [f"NVIDIA device {card.device_id:04x}" for card in driver.cards]
    yield "cards", ComparedFact("; ".join(f"{count} x {name}" for name, count in sorted(Counter(names).items())))


def _frameworks(snapshot: Snapshot, portable: Portable) -> Items:
    for stack in snapshot.stacks:
        build = [stack.cuda and f"CUDA {stack.cuda}", stack.cudnn and f"cuDNN {stack.cudnn}"]
        words = ", ".join(filter(None, build)) or ("GPU build" if stack.gpu_build or stack.other_gpu else "CPU build")
        yield stack.package, ComparedFact(f"{stack.version}, {words}")
    python = snapshot.environment.python
    yield "Python", ComparedFact(release(python.version), python.kind)


def _toolkits(snapshot: Snapshot, portable: Portable) -> Items:
    for toolkit in snapshot.toolkits:
        roles = f", chosen by {' and '.join(toolkit.named_by)}" if toolkit.named_by else ""
        yield portable.path(toolkit.root), ComparedFact(f"CUDA {toolkit.version or 'of unknown version'}{roles}")
    for header in snapshot.cudnn_headers:
        yield portable.path(header.path), ComparedFact(f"cuDNN {header.version}")


def _search_path(snapshot: Snapshot, portable: Portable) -> Items:
    variables = snapshot.shell.variables
    for name in sorted(variables.keys() - _PERSONAL_VARIABLES, key=lambda name: (not name.startswith("LD_"), name)):
        entries = variables[name].split(":")
        places = dict.fromkeys(filter(None, (snapshot.shell.setting(name, entry) for entry in entries)))
        note = f"set in {', '.join(portable(setting.place) for setting in places)}" if places else ""
        # An empty CUDA_VISIBLE_DEVICES hides every card, so empty is not the same as unset.
        yield name, ComparedFact(portable(variables[name]) or '""', note)


def _installed(snapshot: Snapshot, portable: Portable) -> dict[str, ComparedFact]:
    environment = snapshot.environment
    versions = {package.name: ComparedFact(package.version, package.build) for package in environment.conda_packages}
    for package in environment.packages:
        if not package.shadowed:
            versions[package.name] = ComparedFact(package.version, portable(without_credentials(package.origin)))
    return versions


def _packages(snapshot: Snapshot, portable: Portable) -> Items:
    installed = _installed(snapshot, portable)
    frameworks = {stack.package for stack in snapshot.stacks}
    yield from ((name, installed[name]) for name in sorted(installed.keys() - frameworks))


def _system(snapshot: Snapshot, portable: Portable) -> Items:
    host = snapshot.host
    values = {
        "Python release": snapshot.environment.python.version,
        "distribution": host.distribution,
        "architecture": host.machine,
        "glibc": host.glibc,
        "kernel": host.kernel,
        "runs in": "a container" if host.container else "WSL2" if host.wsl else "",
        "CPU": snapshot.cpu.name,
    }
    if toolchain := snapshot.toolchain:
        values["compilers"] = ", ".join(compiler.label for compiler in toolchain.compilers)
        values["CMake"] = toolchain.cmake
    yield from ((item, ComparedFact(value)) for item, value in values.items())


_READERS: dict[Topic, Callable[[Snapshot, Portable], Items]] = {
    "libraries": _libraries,
    "driver": _driver,
    "gpus": _gpus,
    "frameworks": _frameworks,
    "toolkits": _toolkits,
    "search-path": _search_path,
    "packages": _packages,
    "system": _system,
}
