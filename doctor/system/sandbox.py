"""Lets a program see the machine's files, and throws away what it writes to them."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

import msgspec
from msgspec import Struct

from doctor.model.errors import DoctorError

from .janitor_child import delete
from .programs import ToolError, run_tool
from .scratch import Scratch, bytes_in

_CHILD = str(Path(__file__).with_name("sandbox_child.py"))
_SETUP_LIMIT = 60.0
_MOST_GENERATIONS = 100  # of a model cache; an overlay takes 500 layers


class NoSandbox(DoctorError):
    """This machine allows none. The text says why."""


class Layer(Struct, frozen=True, kw_only=True):
    """Other files in one directory."""

    over: str  # a real path
    sources: tuple[str, ...] = ()  # directories whose files appear in it; the first wins
    hidden: tuple[str, ...] = ()  # relative paths of its own files and folders
    upper: str | None = None  # of a cache: a name for the folder that takes the writes
    is_shared: bool = False  # its one source takes the directory's place, and keeps what is written there


class Sandbox:
    """Each program starts from the same files, but for downloaded models. Several may run at once."""

    def __init__(self, scratch: Scratch, environ: Mapping[str, str]) -> None:
        """Raises NoSandbox."""
        if sys.platform != "linux":
            raise NoSandbox("only Linux has one")
        self._directory = os.path.realpath(scratch.path("sandbox"))
        self.shared = os.path.realpath(scratch.path("shared"))  # all programs, and the doctor, see the writes here
        os.makedirs(self._directory, exist_ok=True)
        os.makedirs(self.shared, exist_ok=True)
        self._downloads: dict[str, list[str]] = {cache: [] for cache in _model_caches(environ)}
        # NFS and a container's own overlay cannot take an overlay's writes. A small part of the memory can.
        for self._in_memory in (False, True):
            try:
                with self.enclosing(["/bin/sh", "-c", ":"]) as argv:
                    if (result := run_tool(argv, timeout=_SETUP_LIMIT)).returncode == 0:
                        return
                reason = result.stderr.strip().rpartition("\n")[2] or f"its test ended with status {result.returncode}"
            except ToolError as error:
                reason = str(error)
        raise NoSandbox(reason)

    @contextmanager
    def enclosing(
        self, argv: Sequence[str], layers: Sequence[Layer] = (), writable: Sequence[str] = ()
    ) -> Iterator[list[str]]:
        """The command that runs `argv` in the sandbox, once. Raises ToolError afterwards if `argv` never started.

        What it writes to the directories in `writable` stays.
        """
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        caches = [
            Layer(over=cache, sources=tuple(generations), upper=f"cache{number}")
            for number, (cache, generations) in enumerate(self._downloads.items())
        ]
        shared = [self.shared, *map(os.path.realpath, writable)]
        request = {"layers": [*caches, *layers], "shared": shared, "in_memory": self._in_memory}
        try:
            (directory / "request.json").write_bytes(msgspec.json.encode(request))
            (directory / "error").touch()
            yield [sys.executable, "-I", "-S", _CHILD, str(directory), *argv]
            if error := (directory / "error").read_text(encoding="utf-8"):
                raise ToolError(error)
            for cache in caches:
                self._keep_downloads(str(directory / str(cache.upper)), self._downloads[cache.over])
        finally:
            # The next run need not wait for the disk. The scratch directory's janitor deletes what is left.
            Thread(target=delete, args=[str(directory)], daemon=True).start()

    def _keep_downloads(self, written: str, generations: list[str]) -> None:
        """What one run wrote to a cache becomes a layer of the later runs."""
        if bytes_in(written) and len(generations) < _MOST_GENERATIONS:
            with suppress(OSError):
                kept = tempfile.mkdtemp(dir=self._directory)
                os.rename(written, kept)
                generations.insert(0, kept)


def _model_caches(environ: Mapping[str, str]) -> list[str]:
    """Where Hugging Face, PyTorch and Keras keep downloads. Their other caches hold results, which no run may skip."""
    home = environ.get("HOME") or os.path.expanduser("~")
    cache = environ.get("XDG_CACHE_HOME") or f"{home}/.cache"
    keras = environ.get("KERAS_HOME") or f"{home}/.keras"
    caches = (
        environ.get("HF_HUB_CACHE") or f"{environ.get('HF_HOME') or f'{cache}/huggingface'}/hub",
        f"{environ.get('TORCH_HOME') or f'{cache}/torch'}/hub",
        f"{keras}/models",
        f"{keras}/datasets",
    )
    return [os.path.realpath(os.path.expanduser(path)) for path in caches]
