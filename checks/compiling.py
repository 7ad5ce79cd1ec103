"""Compilers, headers and tools that installed packages need while a program runs."""

from collections.abc import Iterator, Sequence

from doctor.knowledge.system_libraries import system_install_command, system_packages
from doctor.model.commands import set_variable
from doctor.model.finding import Finding, Kind, Severity
from doctor.model.loading import Stack
from doctor.model.readiness import RunTimeTools
from doctor.model.remedy import Remedy, introduced
from doctor.model.snapshot import Snapshot
from doctor.model.toolkit import Toolkit
from doctor.model.versions import release
from doctor.plugins import check
from doctor.rules.packages.requirements import all_pins
from doctor.rules.toolchain.training import CompilerUser, compiler_users, cuda_torch, extension_toolkit, is_imported
from doctor.rules.wording import listing, where_set

COMPILER_MISSING = Kind(
    id="compiler-missing",
    title="A package compiles code while it runs, and a compiler, Python's headers or Ninja is missing",
    explanation="Everything imports, and the program fails at its first kernel. Triton, and so torch.compile, needs a "
    "C compiler and Python.h. FlashInfer, DeepSpeed and torch.utils.cpp_extension need a C++ compiler, Ninja and "
    "nvcc, which no framework's wheel brings. It is an error for a script that imports Triton, and only information "
    "for an image or for a mere dependency that needs nvcc. The sources are in training.toml.",
    example="triton 3.8.0 is installed, but Triton's kernels and torch.compile will fail for lack of a C compiler.",
    cure="Install the distribution's packages that the finding names, or let `doctor fix --system` do it. "
    "`doctor fix` puts a matching nvcc into the environment.",
)

NVCC_MISMATCH = Kind(
    id="nvcc-mismatch",
    title="nvcc is of another CUDA release than the framework",
    link="toolkit",
    explanation="PyTorch runs, but refuses to build extensions with an nvcc of another major release. Like DeepSpeed "
    "and FlashInfer, it takes CUDA_HOME, then CUDA_PATH, then PATH, then /usr/local/cuda. Source: its "
    "torch/utils/cpp_extension.py in 2.14.",
    example="torch 2.6.0 runs, but cannot build CUDA extensions: it is for CUDA 12.4, and nvcc is 11.8.",
    cure="Point CUDA_HOME at a toolkit of PyTorch's major release, or let `doctor fix` put one into the environment.",
)

_LABELS = {"cc": "a C compiler", "c++": "a C++ compiler", "Python.h": "Python's headers", "ninja": "Ninja"}
_VARIABLES = {"cc": "CC", "c++": "CXX"}
_USUAL_NAMES = {"cc": ("gcc", "clang"), "c++": ("c++",), "ninja": ("ninja",)}


@check(COMPILER_MISSING.id)
def run_time_compilers(snapshot: Snapshot) -> Iterator[Finding]:
    """The tools that Triton, FlashInfer, DeepSpeed and PyTorch's extensions run."""
    tools = snapshot.readiness.tools
    if tools is None:
        return
    users = compiler_users(snapshot)
    needed = dict.fromkeys(tool for user in users for tool in user.row.needs if tool in _LABELS)
    misnamed = [tool for tool in needed if _is_misnamed(tool, tools, snapshot)]
    for tool in misnamed:
        yield _wrong_variable(tool, _needing([tool], users), tools, snapshot)
    absent = {tool: fact for tool in needed if tool not in misnamed and (fact := _absence(tool, tools, snapshot))}
    if absent:
        yield _absent_tools(absent, _needing(list(absent), users), tools, snapshot)
    if nvcc_users := _needing(["nvcc"], users):
        yield from _absent_nvcc(nvcc_users, snapshot)


def _needing(tools: Sequence[str], users: Sequence[CompilerUser]) -> list[CompilerUser]:
    return [user for user in users if not set(tools).isdisjoint(user.row.needs)]


def _is_misnamed(tool: str, tools: RunTimeTools, snapshot: Snapshot) -> bool:
    """Triton runs the whole of CC as one program. Ninja gives CXX to a shell."""
    value = snapshot.shell.variables.get(_VARIABLES.get(tool, ""))
    if value is None:
        return False
    names = [value] if tool == "cc" else [value, *value.split()[:1]]
    return not any(name in tools.programs for name in names)


def _absence(tool: str, tools: RunTimeTools, snapshot: Snapshot) -> str | None:
    """The evidence that a tool is missing."""
    if tool == "Python.h":
        return None if tools.has_python_header else f"{tools.python_header} does not exist"
    is_named = _VARIABLES.get(tool) in snapshot.shell.variables
    if not is_named and not any(name in tools.programs for name in _USUAL_NAMES[tool]):
        unset = f", and {_VARIABLES[tool]} is not set" if tool in _VARIABLES else ""
        return f"no {' or '.join(_USUAL_NAMES[tool])} is on PATH{unset}"
    if tool == "cc" and not tools.has_c_headers:
        return "the compiler lacks the C library's headers: /usr/include/stdlib.h does not exist"
    return None


def _wrong_variable(tool: str, users: Sequence[CompilerUser], tools: RunTimeTools, snapshot: Snapshot) -> Finding:
    variable = _VARIABLES[tool]
    value = snapshot.shell.variables[variable]
    usual = next((tools.programs[name] for name in _USUAL_NAMES[tool] if name in tools.programs), None)
    if usual:
        remedy = Remedy("Name a compiler that is installed:", set_variable(variable, usual, snapshot.host.system))
    else:
        remedy = introduced(f"Unset {variable}.", _install_remedy([tool], tools, snapshot))
    return Finding(
        id=COMPILER_MISSING.id,
        severity=_severity(users, snapshot),
        summary=f"{_will_fail(users)}: {variable} names no compiler that can be run.",
        evidence=(f"{variable} is {value!r}, {where_set(variable, value, snapshot)}", "no program has that name"),
        remedy=remedy,
        packages=tuple(user.package.name for user in users),
    )


def _absent_tools(
    absent: dict[str, str], users: Sequence[CompilerUser], tools: RunTimeTools, snapshot: Snapshot
) -> Finding:
    return Finding(
        id=COMPILER_MISSING.id,
        severity=_severity(users, snapshot),
        summary=f"{_will_fail(users)} for lack of {listing((_LABELS[tool] for tool in absent), most=4)}.",
        evidence=tuple(absent.values()),
        remedy=_install_remedy(list(absent), tools, snapshot),
        packages=tuple(user.package.name for user in users),
        libraries=tuple(tool for tool in absent if tool != "Python.h" or tools.is_default_python),
    )


def _install_remedy(absent: Sequence[str], tools: RunTimeTools, snapshot: Snapshot) -> str:
    python = snapshot.environment.python
    advice = []
    if "Python.h" in absent and python.base_prefix != "/usr":
        advice.append(f"The Python in {python.base_prefix} came without its headers. Install it again, with them.")
        absent = [tool for tool in absent if tool != "Python.h"]
    packages = system_packages(absent, snapshot.host)
    if not tools.is_default_python:  # python3-dev holds the headers of another version
        packages = tuple(name.replace("python3-", f"python{release(python.version)}-") for name in packages)
    if command := system_install_command(packages, snapshot.host):
        advice.append(Remedy("Install the distribution's packages:", command))
    elif absent:
        advice.append(f"Install {listing(_LABELS[tool] for tool in absent)} with your distribution's package manager.")
    return Remedy(*advice)


def _absent_nvcc(users: Sequence[CompilerUser], snapshot: Snapshot) -> Iterator[Finding]:
    """An nvcc of the wrong release is `nvcc-mismatch`, and a CUDA_HOME with no toolkit is `toolkit-inconsistent`."""
    torch, found = cuda_torch(snapshot), extension_toolkit(snapshot)
    if torch is None or not snapshot.examined("toolkits") or (found and found[1].nvcc):
        return
    if snapshot.shell.variables.get("CUDA_HOME") and not any("CUDA_HOME" in kit.named_by for kit in snapshot.toolkits):
        return
    if found:
        fact = f"{found[1].root}, found through {found[0]}, has no bin/nvcc"
    else:
        fact = "CUDA_HOME is not set, no nvcc is on PATH, and /usr/local/cuda holds no toolkit"
    yield Finding(
        id=COMPILER_MISSING.id,
        severity=_severity(users, snapshot),
        summary=f"{_will_fail(users)} for lack of CUDA's compiler, nvcc.",
        evidence=(fact, f"{torch.label} is built for CUDA {torch.cuda}, and brings only CUDA's libraries"),
        remedy=_toolkit_remedy(torch, snapshot),
        packages=tuple(user.package.name for user in users),
        libraries=("nvcc",),
    )


@check(NVCC_MISMATCH.id)
def nvcc_for_extensions(snapshot: Snapshot) -> Iterator[Finding]:
    """The nvcc that PyTorch would build extensions with, against PyTorch's own CUDA."""
    torch, found = cuda_torch(snapshot), extension_toolkit(snapshot)
    if torch is None or not torch.cuda or found is None or not snapshot.driver.has_hardware:
        return
    named_by, toolkit = found
    if toolkit.nvcc in toolkit.versions and not _is_of_release(toolkit, torch):
        yield Finding(
            id=NVCC_MISMATCH.id,
            severity="warning",
            summary=f"{torch.label} runs, but cannot build CUDA extensions: it is for CUDA {torch.cuda}, "
            f"and nvcc is {release(toolkit.version)}.",
            evidence=(
                f"built for CUDA {torch.cuda}, says {torch.sources.get('cuda')}",
                f"{toolkit.nvcc}, found through {named_by}",
            ),
            remedy=_toolkit_remedy(torch, snapshot),
            culprit=torch.package,
        )


def _is_of_release(toolkit: Toolkit, torch: Stack) -> bool:
    return release(toolkit.version, 1) == release(torch.cuda, 1)


def _toolkit_remedy(torch: Stack, snapshot: Snapshot) -> str:
    for toolkit in snapshot.toolkits:
        if toolkit.nvcc and _is_of_release(toolkit, torch):
            cuda_home = set_variable("CUDA_HOME", toolkit.root, snapshot.host.system)
            return Remedy("Name the toolkit that is installed:", cuda_home)
    return f"Install the CUDA {torch.cuda} toolkit, and point CUDA_HOME at it."


def _will_fail(users: Sequence[CompilerUser]) -> str:
    packages, work = listing(user.package.label for user in users), ", and ".join(user.row.what for user in users)
    return f"{packages} {'is' if len(users) == 1 else 'are'} installed, but {work} will fail"


def _severity(users: Sequence[CompilerUser], snapshot: Snapshot) -> Severity:
    """Every user of PyTorch may call torch.compile. vLLM brings FlashInfer, and runs without it on most cards."""
    if is_imported("triton", snapshot) and any("cc" in user.row.needs for user in users) and not snapshot.host.image:
        return "error"
    dependencies = {pin.name for pin in all_pins(snapshot)}
    is_wanted = any(
        "nvcc" not in user.row.needs or user.row.module or user.package.name not in dependencies for user in users
    )
    return "warning" if is_wanted and not snapshot.host.image else "info"
