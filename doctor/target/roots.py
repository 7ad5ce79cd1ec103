"""Another Linux file system as a target. Nothing in it is ever run."""

import os
import re
from collections.abc import Mapping, Sequence
from subprocess import CompletedProcess

from doctor.model.errors import InputError
from doctor.system.programs import TIMEOUT, ToolError

from .files import DirectoryFiles, RootedFiles
from .machine import Target
from .patience import cached_property

# What a container engine sets where the image does not.
_DEFAULT_VARIABLES = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}
_LIBC_PATTERNS = ("lib/*-linux-gnu/libc.so.6", "usr/lib/*-linux-gnu/libc.so.6", "lib64/libc.so.6", "usr/lib*/libc.so.6")
_PROCESSORS = {62: "x86_64", 183: "aarch64"}  # by ELF's e_machine


class ForeignRoot(Target):
    """Its files and variables are its own. Its hardware and driver are those of `host`, as when a container starts."""

    can_run = False

    def __init__(
        self, image: str, files: RootedFiles, host: Target, variables: Mapping[str, str], working_directory: str = "/"
    ) -> None:
        super().__init__({**_DEFAULT_VARIABLES, **variables}, host.stated)
        self.image, self.files, self.host = image, files, host
        self._working_directory = working_directory

    @cached_property
    def _libc(self) -> bytes:
        files = (self.read_bytes(path) for pattern in _LIBC_PATTERNS for path in self.glob("/", pattern))
        return next((content for content in files if _processor_of(content)), b"")

    @property
    def processor(self) -> str:
        return _processor_of(self._libc) or self.host.processor

    @property
    def glibc(self) -> str:
        banner = re.search(rb"GNU C Library [^\n]{0,100} release version (\d+\.\d+)", self._libc)
        return banner[1].decode() if banner else ""

    def working_directory(self) -> str:
        return self._working_directory

    def run(
        self,
        argv: Sequence[str],
        *,
        timeout: float = TIMEOUT,
        environ: Mapping[str, str] | None = None,
        cwd: str | None = None,
    ) -> CompletedProcess[str]:
        raise ToolError(f"{argv[0]} was not run, because nothing in {self.image} ever is")


def open_root(directory: str, host: Target) -> Target:
    if not os.path.isdir(directory) or not os.access(directory, os.R_OK | os.X_OK):
        raise InputError(f"--root {directory} is not a directory that you may read.")
    return ForeignRoot(directory, DirectoryFiles(directory), host, {})


def _processor_of(elf: bytes) -> str:
    return _PROCESSORS.get(int.from_bytes(elf[18:20], "little"), "")
