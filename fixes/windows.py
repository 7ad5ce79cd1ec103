"""Cures for DLLs: searching the directory that holds them, NVIDIA's wheels, or the release that no longer needs one."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from doctor.knowledge.builds import companion_for
from doctor.knowledge.dlls import is_cxx_runtime
from doctor.knowledge.frameworks import frameworks
from doctor.knowledge.nvidia.libraries import is_dll
from doctor.model import paths
from doctor.model.actions import Fix, WriteFile
from doctor.model.finding import Finding
from doctor.model.loading import Need, Stack
from doctor.model.snapshot import Snapshot
from doctor.plugins import fixer
from doctor.rules.libraries.causes import right_copy, unmet_libraries
from doctor.rules.libraries.dll_remedies import nvidia_wheels, published_without
from doctor.rules.libraries.preloading import short_key, site_of
from doctor.rules.packages.remedies import package_cure
from doctor.rules.wording import listing

_METHOD = "dll-directory"
# Runs from a .pth file, on Python 3.6 and newer. Python's imports search the added directories, and the loads that a
# DLL makes by itself search PATH.
_HOOK = """\
import glob, os
for directory in [found for pattern in {patterns!a} for found in glob.glob(pattern)]:
    if directory not in os.environ.get("PATH", "").split(";"):
        os.environ["PATH"] = os.environ.get("PATH", "") + ";" + directory
    if hasattr(os, "add_dll_directory"):
        os.add_dll_directory(directory)
"""
_IN_NVIDIAS_WHEELS = ("nvidia/*/bin", "nvidia/*/bin/x86_64")


@fixer("library-missing")
def search_the_directory(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    stack, needs = _dlls_of(finding, snapshot)
    copies = [copy for copy in map(right_copy, needs) if copy]
    # Another program's private copy of the Visual C++ runtime may go, or be too old, at any time.
    if stack is None or len(copies) < len(needs) or any(is_cxx_runtime(need.name) for need in needs):
        return
    files = [path for copy in copies for path in (copy.library.path, *copy.companions)]
    directories = list(dict.fromkeys(map(paths.dirname, files)))
    yield Fix(
        method=_METHOD,
        tier="safe",
        title=f"Make this environment search {listing(directories)} for DLLs",
        why=f"The DLLs there are just what {stack.label} was built for, and Windows' own settings stay as they are.",
        actions=(_hook(stack, [_literal(directory) for directory in directories], snapshot),),
    )


@fixer("library-missing", "cuda-mismatch", "cudnn-mismatch")
def install_nvidias_wheels(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    stack, needs = _dlls_of(finding, snapshot)
    if stack is None or any(need.library or right_copy(need) for need in needs):
        return
    if wheels := nvidia_wheels(stack, needs):
        why = f"They hold the DLLs that {stack.label} was built for. A .pth file makes this environment search them."
        install = package_cure(wheels, why, snapshot, with_dependencies=True)
        site = _literal(snapshot.environment.python.site_packages)
        hook = _hook(stack, [paths.join(site, pattern) for pattern in _IN_NVIDIAS_WHEELS], snapshot)
        title = f"Install {listing(wheels)}, and make this environment search their DLLs"
        yield replace(install, method=_METHOD, title=title, actions=(*install.actions, hook))


@fixer("library-missing")
def move_to_the_mended_release(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    stack, needs = _dlls_of(finding, snapshot)
    if stack is None or not (faulty := published_without(stack, needs)):
        return
    version = stack.version.replace(faulty.version, faulty.mended_in)  # a label such as +cu124 stays
    installed = filter(snapshot.environment.package, frameworks()[stack.framework].companions)
    companions = filter(None, (companion_for(name, stack.package, version) for name in installed))
    yield package_cure(
        [f"{stack.package}=={version}", *(companion.requirement for companion in companions)],
        f"{stack.label} was published without {faulty.lacks}, and the next patch release does not need it.",
        snapshot,
        risks=[f"This changes the version of {stack.package}; your code may behave differently."],
    )


def _dlls_of(finding: Finding, snapshot: Snapshot) -> tuple[Stack | None, list[Need]]:
    """The stack and the DLLs that it cannot do without, where the finding is about DLLs."""
    stack, needs = unmet_libraries(finding, snapshot)
    urgent = [need for need in needs if is_dll(need.name) and need.when != "optional"]
    return stack if urgent else None, urgent


def _hook(stack: Stack, patterns: Sequence[str], snapshot: Snapshot) -> WriteFile:
    path = paths.join(site_of(stack, snapshot), f"doctor-dll-directories-{short_key(patterns)}.pth")
    code = _HOOK.format(patterns=list(patterns))
    header = "# Written by `doctor fix`, and removed by `doctor undo`."
    return WriteFile(path, f"{header}\nimport os; exec({code!a}, {{}})\n")


def _literal(directory: str) -> str:
    """A pattern that matches only this directory. Of glob's special characters, Windows allows just brackets."""
    return directory.replace("[", "[[]")
