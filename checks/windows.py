"""What only Windows has: Visual C++ with its runtime, OpenMP's DLLs, and CUDA_PATH."""

from collections.abc import Iterator

from doctor.model import paths
from doctor.model.commands import powershell, powershell_text
from doctor.model.finding import Finding, Kind
from doctor.model.remedy import Remedy
from doctor.model.snapshot import Snapshot
from doctor.model.toolkit import Toolkit
from doctor.model.versions import release
from doctor.model.windows import OpenMpCopy
from doctor.plugins import check
from doctor.rules.libraries.dll_remedies import cxx_runtime_remedy
from doctor.rules.packages.requirements import all_pins
from doctor.rules.wording import listing

from .toolkit import TOOLKIT_INCONSISTENT

CXX_RUNTIME_TOO_OLD = Kind(
    id="cxx-runtime-too-old",
    title="The Visual C++ runtime is older than a package needs",
    link="libraries",
    explanation="Code from Visual C++ 14.40 and later makes its locks in a way that an older msvcp140.dll crashes on. "
    'Python then ends without a message, or says "a dynamic link library (DLL) initialization routine failed" '
    "(WinError 1114). The package's imports show whether it was built that way. Source: the changelog of Microsoft's "
    "STL for Visual Studio 2022 17.10.",
    example="onnxruntime-gpu 1.22.0 will crash: the Visual C++ runtime, msvcp140.dll 14.29.30139.0, is older than the "
    "Visual C++ 14.40 of the build.",
    cure="Install the latest Visual C++ Redistributable, or update the old copy that lies beside python.exe.",
)
OPENMP_CONFLICT = Kind(
    id="openmp-conflict",
    title="Two packages each bring their own OpenMP runtime",
    link="libraries",
    explanation="Intel's and LLVM's OpenMP runtimes end a process that starts two of them, with \"OMP: Error #15\". "
    "Windows loads a second file of the same name when it is asked for by its path, as PyTorch asks for its own. "
    "Each package works alone, so this is a warning.",
    example='A program that uses torch and intel-openmp together can end with "OMP: Error #15": each brings its own '
    "copy of OpenMP.",
    cure="Take both packages from one source, so that they share a runtime.",
)
MSVC_UNSUPPORTED = Kind(
    id="msvc-unsupported",
    title="nvcc refuses the installed Visual C++",
    link="toolkit",
    explanation="Each toolkit accepts a range of Visual C++ toolsets, which stands in its `crt/host_config.h`. An "
    'update of Visual Studio can leave that range, and nvcc then stops with "unsupported Microsoft Visual Studio '
    'version". What is built already still runs.',
    example="CUDA code will not build: the nvcc of CUDA 12.1 refuses Visual C++ (MSVC) 14.40.",
    cure="Build in a prompt for an older toolset, or install a newer toolkit.",
)


@check(CXX_RUNTIME_TOO_OLD.id)
def old_cxx_runtime(snapshot: Snapshot) -> Iterator[Finding]:
    """The msvcp140.dll that would load is too old for the toolset that built a framework."""
    uses = snapshot.windows.outdated_runtimes
    if not uses:
        return
    first = uses[0]  # all get the same file
    labels = [snapshot.environment.label(use.package) for use in uses]
    evidence = [f"{use.path} was built with Visual C++ {use.toolset}" for use in uses]
    evidence.append(f"{first.runtime} is version {first.runtime_version}")
    yield Finding(
        id=CXX_RUNTIME_TOO_OLD.id,
        severity="error",
        summary=f"{listing(labels)} will crash: the Visual C++ runtime, msvcp140.dll {first.runtime_version}, "
        f"is older than the Visual C++ {first.toolset} of the build.",
        evidence=tuple(evidence),
        remedy=cxx_runtime_remedy(snapshot, loaded=first.runtime),
        packages=tuple(use.package for use in uses),
        libraries=("msvcp140.dll",),
        paths=(first.runtime,),
    )


@check(OPENMP_CONFLICT.id)
def two_openmp_runtimes(snapshot: Snapshot) -> Iterator[Finding]:
    """The environment holds two copies of the OpenMP runtime, which a process may not both start."""
    copies = [copy for copy in snapshot.windows.openmp_copies if not _serves_only_another_copys_package(copy, snapshot)]
    if len(copies) < 2:
        return
    is_allowed = snapshot.shell.variables.get("KMP_DUPLICATE_LIB_OK", "").lower() in ("1", "true")
    owners = listing(copy.package or paths.dirname(copy.path) for copy in copies)
    outcome = (
        "runs two OpenMP runtimes, as KMP_DUPLICATE_LIB_OK allows" if is_allowed else 'can end with "OMP: Error #15"'
    )
    yield Finding(
        id=OPENMP_CONFLICT.id,
        severity="info" if is_allowed else "warning",
        summary=f"A program that uses {owners} together {outcome}: each brings its own copy of OpenMP.",
        evidence=tuple(f"{copy.path} belongs to {copy.package or 'no package'}" for copy in copies),
        remedy="Take these packages from one source, all from conda-forge or all from PyPI, so that they share one "
        "runtime. The usual cause is conda's NumPy, which uses MKL, beside a PyTorch wheel: PyPI's NumPy has no such "
        "runtime. KMP_DUPLICATE_LIB_OK=TRUE silences the error, but Intel warns that results may then be wrong.",
        packages=tuple(dict.fromkeys(copy.package for copy in copies if copy.package)),
        paths=tuple(copy.path for copy in copies),
    )


def _serves_only_another_copys_package(copy: OpenMpCopy, snapshot: Snapshot) -> bool:
    """PyTorch 2.3 has its own runtime and also requires MKL, which requires a second that then never loads."""
    others = {other.package for other in snapshot.windows.openmp_copies if other != copy}
    users = {pin.by.name for pin in all_pins(snapshot) if pin.name == copy.package}
    users = {pin.by.name for pin in all_pins(snapshot) if pin.name in users} or users
    return bool(users) and users <= others


@check(TOOLKIT_INCONSISTENT.id)
def cuda_path_against_path(snapshot: Snapshot) -> Iterator[Finding]:
    """On Windows, CUDA_PATH names no toolkit, or another one than the first on PATH."""
    variable = snapshot.shell.variables.get(snapshot.host.os.toolkit_variable or "")
    if not variable or snapshot.failed("toolkits"):
        return
    named, on_path = _named_by("CUDA_PATH", snapshot), _named_by("PATH", snapshot)
    evidence = [f"CUDA_PATH is {variable}"]
    if on_path:
        evidence.append(f"the first nvcc on PATH is {on_path.nvcc}")
    if named is None:
        summary = "CUDA_PATH names a directory that holds no toolkit, so CUDA extensions will not build."
    elif on_path and on_path.kind != "conda" and release(on_path.version) != release(named.version):
        summary = (
            f"CUDA_PATH names CUDA {release(named.version)}, but PATH leads to {release(on_path.version)}, "
            "so a build may use one release and then load the other's DLLs."
        )
    else:
        return
    wanted = on_path or next((toolkit for toolkit in snapshot.toolkits if toolkit.nvcc), None)
    remedy = "Remove CUDA_PATH in Windows' settings for environment variables, or install a toolkit there."
    if wanted:
        remedy = Remedy(
            "Make both name the release that you want. This sets CUDA_PATH for your account, in new terminals:",
            powershell(f"[Environment]::SetEnvironmentVariable('CUDA_PATH', {powershell_text(wanted.root)}, 'User')"),
        )
    yield Finding(
        id=TOOLKIT_INCONSISTENT.id,
        severity="warning",
        summary=summary,
        evidence=tuple(evidence),
        remedy=remedy,
        paths=(variable,),
    )


@check(MSVC_UNSUPPORTED.id)
def refused_msvc(snapshot: Snapshot) -> Iterator[Finding]:
    """The nvcc that a build would take refuses the Visual C++ toolset that it would take."""
    toolsets = snapshot.windows.toolsets
    toolkit = next(filter(None, (_named_by(name, snapshot) for name in ("CUDA_HOME", "CUDA_PATH", "PATH"))), None)
    limits = next((entry for entry in snapshot.windows.msvc_limits if toolkit and entry.nvcc == toolkit.nvcc), None)
    if toolkit is None or limits is None or not toolsets:
        return
    accepted = [toolset for toolset in toolsets if limits.oldest <= toolset.msc_ver <= limits.newest]
    if toolsets[0] in accepted:
        return
    newest = f"14.{limits.newest - 1900}"
    remedy = (
        f"In the Visual Studio Installer, add an MSVC toolset that it accepts, {newest} at the newest. "
        "Or install a CUDA toolkit that accepts yours. nvcc's -allow-unsupported-compiler only hides the check."
    )
    if accepted:
        remedy = (
            f"Toolset {accepted[0].version} is installed, and would do. "
            f"Build in a prompt that you open with `vcvars64.bat -vcvars_ver={release(accepted[0].version)}`."
        )
    yield Finding(
        id=MSVC_UNSUPPORTED.id,
        severity="warning",
        summary=f"CUDA code will not build: the nvcc of CUDA {release(toolkit.version)} refuses "
        f"Visual C++ (MSVC) {release(toolsets[0].version)}.",
        evidence=(
            f"{limits.header} accepts _MSC_VER {limits.oldest} to {limits.newest}",
            f"{toolsets[0].compiler} has _MSC_VER {toolsets[0].msc_ver}",
        ),
        remedy=remedy,
        paths=(toolkit.nvcc, toolsets[0].compiler),
    )


def _named_by(name: str, snapshot: Snapshot) -> Toolkit | None:
    return next((toolkit for toolkit in snapshot.toolkits if name in toolkit.named_by), None)
