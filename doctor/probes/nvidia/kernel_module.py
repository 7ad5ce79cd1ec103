"""The `nvidia` kernel module: the one that runs, and the ones on disk."""

import os
import re
from contextlib import suppress

from msgspec.structs import replace

from doctor.model.gpu import KernelModule
from doctor.system.programs import ToolError
from doctor.target import Target

_MODULES = "/lib/modules"
_MODPROBE_DIRECTORIES = ("/etc/modprobe.d", "/run/modprobe.d", "/lib/modprobe.d")
# Debian renames the file after its package: nvidia-current.ko, nvidia-tesla-470.ko.
_MODULE_FILE = r"(?m)^((?:\S*/)?nvidia(?:-current|-tesla|-legacy|-open|[-_]?\d+(?:xx)?)*\.ko[.\w]*):"
# A bare `blacklist nvidia` is no obstacle: it stops only loading by alias, and some packages ship it.
_BLOCKING_LINE = r"\s*(alias\s+nvidia\s+off|install\s+nvidia\s+(/usr)?/bin/(false|true))\s*$"


def loaded_module(target: Target) -> KernelModule:
    banner = target.read_text("/proc/driver/nvidia/version").partition("\n")[0]
    in_banner = re.search(r"\s(\d{3,}(\.\d+)+)\s", banner)
    version = target.read_text("/sys/module/nvidia/version").strip() or (in_banner[1] if in_banner else "")
    return KernelModule(loaded=bool(version or banner), version=version, open_source="Open Kernel Module" in banner)


def with_installed_files(target: Target, module: KernelModule) -> KernelModule:
    """Adds what the next boot would load. That costs a scan and a subprocess, so it is for sick machines."""
    running = target.kernel
    path = _module_file(target, running)
    module = replace(module, path=path, installed_version=_version_of(target, path) if path else "")
    if module.loaded:
        return module
    others = tuple(
        kernel for kernel in target.list_directory(_MODULES) if kernel != running and _module_file(target, kernel)
    )
    return replace(module, other_kernels=others, blocked_by=_blocking_line(target))


def _module_file(target: Target, kernel: str) -> str:
    directory = os.path.join(_MODULES, kernel)
    listed = re.findall(_MODULE_FILE, target.read_text(os.path.join(directory, "modules.dep")))
    # A module that was built but that depmod has not listed yet lies in one of the out-of-tree directories.
    for place in ("updates/dkms", "extra", "extra/nvidia", "extramodules", "updates", "kernel/drivers/video"):
        names = target.list_directory(f"{directory}/{place}")
        listed += [f"{place}/{name}" for name in names if re.match(_MODULE_FILE, f"{name}:")]
    return next(filter(target.is_file, (os.path.join(directory, name) for name in listed)), "")


def _version_of(target: Target, path: str) -> str:
    for modinfo in filter(target.is_file, ("/usr/sbin/modinfo", "/sbin/modinfo", "/usr/bin/modinfo")):
        with suppress(ToolError):
            return target.run([modinfo, "-F", "version", path]).stdout.strip()
    return ""


def _blocking_line(target: Target) -> str:
    for word in target.read_text("/proc/cmdline").split():
        option, _, modules = word.partition("=")
        if option == "module_blacklist" and "nvidia" in modules.split(","):
            return f"the kernel's command line: {word}"
    for directory in _MODPROBE_DIRECTORIES:
        for name in target.list_directory(directory):
            lines = target.read_text(f"{directory}/{name}").splitlines() if name.endswith(".conf") else []
            for number, line in enumerate(lines, 1):
                if re.match(_BLOCKING_LINE, line):
                    return f"{directory}/{name}:{number}: {line.strip()}"
    return ""
