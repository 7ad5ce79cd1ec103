"""What a CUDA compiler says of itself: its real root, its architectures and the host compilers that it accepts."""

import os
import re

from doctor.model.toolchain import Nvcc
from doctor.system.programs import ToolError
from doctor.target import Target
from doctor.target.cache import cached

_REFUSAL = r"[^\n]*\s+#error[^\n]*unsupported"
_GCC_LIMIT = r"#if +__GNUC__ > (\d+)(?:[^\n]*?__GNUC_MINOR__ > (\d+))?" + _REFUSAL
_CLANG_LIMIT = r"#if +\(?__clang_major__ >(=?) (\d+)" + _REFUSAL


def probe_nvcc(target: Target, found_at: str) -> Nvcc:
    """Raises ToolError if it does not answer."""
    # nvcc looks for its toolkit beside the name that it was called by, so it fails through a link.
    program = target.real_path(found_at)
    if os.path.basename(program) != "nvcc":
        program = found_at
    version = nvcc_version(target, program)
    dry_run = target.run([program, "--dryrun", "-E", "-x", "cu", os.devnull]).stderr
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)", dry_run, re.MULTILINE))
    path = target.real_path(os.path.join(settings["_HERE_"], "nvcc")) if "_HERE_" in settings else program
    real_paths = tuple(dict.fromkeys((path, target.real_path(found_at))))
    root = os.path.dirname(os.path.dirname(path))
    header = _host_config(target, *re.findall(r'"-I([^"]+)"', settings.get("INCLUDES", "")), f"{root}/include")
    if not header and (header := _host_config(target, os.path.join(os.path.dirname(program), "../include"))):
        # Debian spreads the toolkit over /usr, and only its wrapper knows the way.
        path, root = program, os.path.dirname(os.path.dirname(program))
    usage = target.run([program, "--help"]).stdout
    return Nvcc(
        path=path,
        version=version,
        root=root,
        # --help, because --list-gpu-code came only with CUDA 11.
        architectures=_listed(r"'sm_(\d+)'", " ".join(re.findall(r"Allowed values[^.]*", usage))),
        standards=_listed(r"'c\+\+(\d\d)'", usage),
        newest_hosts=parse_host_limits(target.read_text(header)),
        host_config=header,
        real_paths=real_paths,
    )


def nvcc_version(target: Target, program: str) -> str:
    """Raises ToolError if it does not answer."""

    def ask(seen: Target) -> str:
        seen.stat(program)
        return _ask_version(target, program)

    is_binary = target.read_bytes(program, 4) == b"\x7fELF"  # a script may run another nvcc each time
    return cached(target, f"the version of {program}", None, str, ask) if is_binary else _ask_version(target, program)


def _ask_version(target: Target, program: str) -> str:
    answer = target.once(program, lambda: target.run([program, "--version"]))
    if version := re.search(r"release [\d.]+, V([\d.]+)", answer.stdout):
        return version[1]
    raise ToolError(f"{program} --version names no release: {answer.stderr.strip()[:200]}".removesuffix(": "))


def parse_host_limits(host_config: str) -> dict[str, str]:
    limits = {}
    if gcc := re.search(_GCC_LIMIT, host_config):
        limits["gcc"] = ".".join(filter(None, gcc.groups()))
    if clang := re.search(_CLANG_LIMIT, host_config):
        limits["clang"] = str(int(clang[2]) - len(clang[1]))
    return limits


def _host_config(target: Target, *directories: str) -> str:
    # Before CUDA 9 it lay outside crt/.
    paths = (
        os.path.join(directory, name) for directory in directories for name in ("crt/host_config.h", "host_config.h")
    )
    return next((target.real_path(path) for path in paths if target.is_file(path)), "")


def _listed(pattern: str, text: str) -> tuple[int, ...]:
    return tuple(sorted({int(number) for number in re.findall(pattern, text)}))
