"""Instructions that the CPU lacks, and cores that runtimes misjudge."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from doctor.knowledge.instructions import display, runnable_alternatives
from doctor.model.cpu import Core, Cpu, CpuNeed
from doctor.model.environment import Package
from doctor.model.finding import Finding, Kind
from doctor.model.remedy import Remedy, sh
from doctor.model.snapshot import Snapshot
from doctor.model.versions import numbers
from doctor.plugins import check
from doctor.rules.wording import harmful_variable

CPU_UNSUPPORTED = Kind(
    id="cpu-unsupported",
    title="A package uses instructions that this CPU lacks",
    link="framework",
    explanation='The process dies with "Illegal instruction", often while another package imports the guilty one. '
    "Virtual machines with a generic CPU model are hit as often as old hardware, and ATEN_CPU_CAPABILITY can force it "
    "on PyTorch. Sources: NumPy's baseline, polars' feature flags, jaxlib's CPU guard, the encoding of TensorFlow's "
    "code, and PyTorch's DispatchStub.cpp.",
    example="tensorflow-cpu 2.19.0 cannot run on this CPU, which lacks AVX.",
    cure="`doctor fix` installs a release that runs here. In a virtual machine, pass the host's CPU model through.",
)
CPU_CORES = Kind(
    id="cpu-cores",
    title="A framework will start the wrong number of threads for these cores",
    explanation="Threads on slow cores hold up the fast ones, and threads beyond an affinity mask or a cgroup quota "
    "only wait. TVM takes only the cores with the highest frequency for big ones, so on a Ryzen it can leave most of "
    "them idle. Sources: sysfs; TVM's threading_backend.cc and its pull request 8370.",
    example="This process can use 4 of the 64 logical CPUs that runtimes may count.",
    cure="Set OMP_NUM_THREADS and TVM_NUM_THREADS to the number that the finding gives.",
)


@check("cpu-unsupported")
def missing_instructions(snapshot: Snapshot) -> Iterator[Finding]:
    """The instructions that packages need, against the CPU's."""
    for need in snapshot.cpu_needs:
        package = snapshot.environment.package(need.package)
        if package and snapshot.cpu.lacks(need.flags):
            yield _package_cannot_run(package, need, snapshot)
    yield from _forced_capability(snapshot)


def _package_cannot_run(package: Package, need: CpuNeed, snapshot: Snapshot) -> Finding:
    missing = display(snapshot.cpu.lacks(need.flags))
    if found := runnable_alternatives(package, snapshot):
        wheel = found[0].install.format(version=package.version)
        remedy = f"Install a build that this CPU can run, such as {wheel}."
    elif "tensorflow" in package.name:
        remedy = Remedy(
            "No official wheel for this Python runs here. Build one for this CPU:", sh("doctor build tensorflow")
        )
    else:
        remedy = f"No wheel is known that runs here. Build {package.name} from source on this machine."
    if "hypervisor" in snapshot.cpu.flags:
        virtual = "This is a virtual machine: if its host has these instructions, set its CPU model to the host's."
        remedy = Remedy(remedy, virtual)
    return Finding(
        id="cpu-unsupported",
        severity="error",
        summary=f"{package.label} cannot run on this CPU, which lacks {missing}.",
        evidence=(need.source, _lacking(snapshot.cpu, missing)),
        remedy=remedy,
        culprit=package.name,
    )


def _forced_capability(snapshot: Snapshot) -> Iterator[Finding]:
    name, torch = "ATEN_CPU_CAPABILITY", snapshot.environment.package("torch")
    value = snapshot.shell.variables.get(name, "")
    if torch and (missing := display(snapshot.cpu.lacks(_forced_flags(value, numbers(torch.version))))):
        summary = f'{torch.label} dies with "Illegal instruction": {name}={value} forces code that needs {missing}.'
        finding = harmful_variable(
            name, CPU_UNSUPPORTED.id, "error", summary, snapshot, _lacking(snapshot.cpu, missing)
        )
        setting = snapshot.shell.setting(name, value)
        yield replace(finding, paths=(setting.file,) if setting else ())


def _forced_flags(value: str, torch: tuple[int, ...]) -> tuple[str, ...]:
    """PyTorch ignores a value that it has no kernels for. AVX-512 needs GCC 9, which built its wheels from 1.13."""
    if value == "avx512" and torch >= (1, 13):
        return ("avx512f", "avx512bw", "avx512dq", "avx512vl")
    if value == "avx" and torch < (1, 10):
        return ("avx",)
    return ("avx2", "fma") if value == "avx2" else ()


def _lacking(cpu: Cpu, missing: str) -> str:
    return f"/proc/cpuinfo lists no {missing} for {cpu.name or 'this CPU'}"


@check("cpu-cores")
def misjudged_cores(snapshot: Snapshot) -> Iterator[Finding]:
    """Kinds of core, frequency caps, affinity and quotas."""
    cpu = snapshot.cpu
    groups = [[core for core in cpu.cores if core.index in group] for group in map(set, cpu.core_groups)]
    facts = tuple(_describe(group) for group in groups)
    threads = _thread_advice(cpu)
    if len(groups) > 1:
        sizes = " + ".join(str(len(group)) for group in groups)
        summary = f"This CPU has {len(groups)} kinds of core ({sizes} logical CPUs), told apart by {cpu.grouped_by}."
        yield Finding(id="cpu-cores", severity="info", summary=summary, evidence=facts, remedy=threads)
    elif len({core.max_mhz for core in cpu.cores if core.max_mhz}) > 1:
        summary = (
            f"All {len(cpu.cores)} logical CPUs are alike, but their cpuinfo_max_freq differs, "
            "so a runtime such as TVM can take them for big and little cores and use too few."
        )
        yield Finding(
            id="cpu-cores", severity="info", summary=summary, evidence=facts, remedy=Remedy(threads, _tvm_advice(cpu))
        )
    if capped := [core for core in cpu.cores if 0 < core.cap_mhz < core.max_mhz]:
        yield Finding(
            id="cpu-cores",
            severity="info",
            summary=f"A scaling cap below the hardware's top frequency is set on {len(capped)} logical CPUs.",
            evidence=(_describe(capped),),
            remedy=Remedy(
                "scaling_max_freq is a policy, and says nothing about the kind of core. "
                "Some drivers leave boost out of it. If the cap is not wanted, look at the power profile:",
                sh("cpupower frequency-info"),
            ),
        )
    if limits := _limits(cpu):
        summary = (
            f"This process can use {cpu.usable_cpus} of the {len(cpu.cores)} logical CPUs that runtimes may count."
        )
        yield Finding(id="cpu-cores", severity="info", summary=summary, evidence=limits, remedy=threads)


def _limits(cpu: Cpu) -> tuple[str, ...]:
    limits = []
    if 0 < len(cpu.affinity) < len(cpu.cores):
        limits.append(f"its affinity mask allows CPUs {_ranges(cpu.affinity)}")
    if cpu.quota is not None and cpu.quota < len(cpu.cores):
        limits.append(f"its cgroup allows the time of {cpu.quota:g} CPUs")
    return tuple(limits)


def _thread_advice(cpu: Cpu) -> str:
    count = cpu.compute_threads
    # TVM pins its threads to the machine's fastest cores, whatever the process was given.
    unpinned = " TVM_BIND_THREADS=0" if _limits(cpu) else ""
    return Remedy(
        "Start with one thread for each physical core of the fastest kind that this process may use:",
        sh(f"export OMP_NUM_THREADS={count} TVM_NUM_THREADS={count}{unpinned}"),
    )


def _tvm_advice(cpu: Cpu) -> str:
    call = f'tvm.get_global_func("runtime.config_threadpool")(1, {cpu.compute_threads})'
    return f"TVM_NUM_THREADS is only an upper limit. If TVM still uses fewer, set the number from Python: {call}"


def _describe(cores: list[Core]) -> str:
    return (
        f"CPUs {_ranges(core.index for core in cores)}: cpuinfo_max_freq {_span(core.max_mhz for core in cores)}, "
        f"scaling_max_freq {_span(core.cap_mhz for core in cores)}"
    )


def _span(frequencies: Iterable[int]) -> str:
    known = sorted(set(frequencies) - {0})
    if len(known) > 1:
        return f"{known[0]} to {known[-1]} MHz"
    return f"{known[0]} MHz" if known else "unknown"


def _ranges(indices: Iterable[int]) -> str:
    """As the kernel and taskset write them: "0-3,8"."""
    members = set(indices)
    starts = sorted(index for index in members if index - 1 not in members)
    ends = sorted(index for index in members if index + 1 not in members)
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in zip(starts, ends, strict=True))
