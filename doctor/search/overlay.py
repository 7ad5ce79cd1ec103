"""Other versions of some packages, to lay over an environment. The environment is not touched."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from threading import Lock

from msgspec import Struct

from doctor.model.errors import DoctorError
from doctor.model.snapshot import Snapshot
from doctor.packages.index.failures import IndexUnreachable, network_failure
from doctor.packages.index.settings import IndexSettings
from doctor.packages.installers import InstallerError
from doctor.packages.resolved import Resolved
from doctor.packages.solving.uv import uv_failure, uv_program
from doctor.probes.python.records import listed_files
from doctor.system.programs import run_program
from doctor.system.sandbox import Layer, Sandbox
from doctor.system.scratch import Scratch, bytes_in
from doctor.target import this_machine
from doctor.target.files import HostFiles

from .budget import OutOfTime, Spending
from .choosing.resolver import Changes
from .conda import CondaFiles

_FIRST_DATE = 10**9
_UNPACKED_AT_ONCE = 4
SEEN_VARIABLE = "WORKSTATION_DOCTOR_SEEN"  # names a file that a Python makes once it has the search path
# Python runs no .pth file on PYTHONPATH by itself. The hook then makes way for the sitecustomize that it hides.
_HOOK = """import os, site, sys
for path in {directories!a}:
    site.addsitedir(path)
if os.environ.get({variable!a}):
    open(os.environ[{variable!a}], "w").close()
sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
hook = sys.modules.pop(__name__)
try:
    import sitecustomize
except ImportError:
    sys.modules[__name__] = hook
"""


class NotAvailable(Exception):
    """A candidate cannot be tried. The text says why."""


class Overlay(Struct, frozen=True, kw_only=True):
    """One set of package changes, in two forms."""

    layers: tuple[Layer, ...] = ()  # for a sandbox
    search_path: tuple[str, ...] = ()  # for PYTHONPATH, which can remove no package, and which a launcher may replace
    removed: frozenset[str] = frozenset()  # the files and folders that go, for a diagnosis

    def on_search_path(self, environ: Mapping[str, str]) -> dict[str, str]:
        path = os.pathsep.join(filter(None, [*self.search_path, environ.get("PYTHONPATH")]))
        return {**environ, "PYTHONPATH": path} if self.search_path else dict(environ)


INSTALLED = Overlay()


class FilesWithout(HostFiles):
    """Shared libraries can still be opened, since others find them by their place and not by the search path."""

    def __init__(self, removed: frozenset[str]) -> None:
        self._removed, self._below = removed, tuple(path + os.sep for path in removed)

    def stat(self, path: str, follow: bool) -> os.stat_result:
        if (path in self._removed or path.startswith(self._below)) and ".so" not in os.path.basename(path):
            raise FileNotFoundError(path)
        return super().stat(path, follow)

    def names(self, path: str) -> list[str]:
        return [name for name in super().names(path) if os.path.join(path, name) not in self._removed]


class Overlays:
    """Each release is unpacked once, into a directory of its own. Threads may share it."""

    def __init__(
        self,
        snapshot: Snapshot,
        environ: Mapping[str, str],
        settings_for: Callable[[Iterable[str]], IndexSettings],
        scratch: Scratch,
        spending: Spending,
        conda_files: Callable[[Changes], CondaFiles] = lambda changes: CondaFiles(),
        sandbox: Sandbox | None = None,
    ) -> None:
        self._conda_files, self._sandbox = conda_files, sandbox
        self._environment, self._python, self._environ = snapshot.environment, snapshot.environment.python, environ
        self._settings_for, self._scratch, self._spending = settings_for, scratch, spending
        self._unpacked: dict[str, str] = {}
        self._lock, self._dates = Lock(), count(_FIRST_DATE)

    def of(self, changes: Changes, removed: Collection[str] = ()) -> Overlay:
        """The environment with these versions, and without the packages named in `removed`. Raises NotAvailable."""
        with self._lock:
            directories = self._directories_of(changes)
            conda = self._unpack_conda(tuple(package for package in changes if package.conda_name))
        site = self._python.site_packages
        directories += conda.below(site)
        layers = self._layers(directories, {*removed, *(package.name for package in changes)}, conda)
        gone = [name for layer in layers if layer.over == os.path.realpath(site) for name in layer.hidden]
        return Overlay(
            layers=layers,
            search_path=(*directories, self._hook_for(directories)) if directories else (),
            removed=frozenset(os.path.join(site, name) for name in gone),
        )

    def _layers(self, directories: list[str], replaced: Collection[str], conda: CondaFiles) -> tuple[Layer, ...]:
        site, scripts = self._python.site_packages, os.path.dirname(self._python.executable)
        sources = {site: directories, scripts: [path for d in directories if os.path.isdir(path := f"{d}/bin")]}
        if conda.tree:
            sources |= {conda.prefix: [conda.tree], scripts: sources[scripts] + conda.below(scripts)}
        old = [package for name in replaced if (package := self._environment.package(name))]
        files = {
            path for package in old for path in (package.metadata, *listed_files(this_machine(), package.metadata))
        }
        files |= conda.removed
        ancestors = {str(parent) for folder in set(map(os.path.dirname, files)) for parent in Path(folder, "-").parents}
        layers = (
            Layer(
                over=os.path.realpath(place),
                sources=tuple(sources.get(place, ())),
                hidden=tuple(os.path.relpath(path, place) for path in _uninstalled(place, files, ancestors)),
            )
            for place in sorted({*sources, *(package.location for package in old)})
        )
        return tuple(layer for layer in layers if layer.sources or layer.hidden)

    def _directories_of(self, changes: Changes) -> list[str]:
        needed = sum(package.size or 0 for package in changes if package.pin not in self._unpacked)
        if needed > self._spending.bytes_left:
            raise NotAvailable(f"its {needed / 1e6:,.0f} MB are more than the budget has left to download")
        with ThreadPoolExecutor(_UNPACKED_AT_ONCE) as pool:
            return list(pool.map(self._directory_of, (package for package in changes if not package.conda_name)))

    def _unpack_conda(self, changes: Changes) -> CondaFiles:
        try:
            files = self._conda_files(changes)
        except InstallerError as error:
            raise (IndexUnreachable if network_failure(error.output) else NotAvailable)(str(error)) from None
        if files.tree and files.tree not in self._unpacked:
            _date_sources(files.tree, next(self._dates))
            self._unpacked[files.tree] = files.tree
        return files

    def _directory_of(self, package: Resolved) -> str:
        if package.pin not in self._unpacked:
            directory = self._scratch.path(f"{package.name}-{package.version}", "site-packages")
            self._unpack(package, directory)
            _date_sources(directory, next(self._dates))
            self._spending.bytes_left -= package.size or bytes_in(directory) // 2  # it packs to about half
            self._unpacked[package.pin] = directory
        return self._unpacked[package.pin]

    def _unpack(self, package: Resolved, directory: str) -> None:
        settings = self._settings_for([package.name])
        argv = [uv_program(), "pip", "install", "--python", self._python.executable, "--target", directory]
        argv += ["--no-deps", f"{package.name}==={package.version}", *settings.uv_arguments()]
        environ = settings.uv_environ(self._environ)
        sandbox = self._sandbox if package.is_source else None  # a build runs the package's code
        os.makedirs(directory, exist_ok=True)
        # What uv has in its cache needs no question to the index.
        cached = [["--no-build", "--offline"]] if settings.has_one_server else []
        for flags in [["--link-mode=copy"]] if sandbox else [*cached, ["--no-build"]]:
            words = [*argv, *flags]
            with sandbox.enclosing(words, writable=[directory]) if sandbox else nullcontext(words) as command:
                limit = self._spending.seconds_left()
                ending = run_program(command, environ=environ, limit=limit, cwd=settings.directory)
            if ending.status == 0:
                return
        if ending.status is None:
            raise OutOfTime
        error: DoctorError = uv_failure(ending.stderr)
        if isinstance(error, IndexUnreachable) or "No space left on device" in ending.stderr:
            raise error
        raise NotAvailable(f"{package.pin} cannot be unpacked: {str(error).splitlines()[-1].strip()}")

    def _hook_for(self, directories: list[str]) -> str:
        folder = tempfile.mkdtemp(prefix="hook-", dir=self._scratch.path())
        Path(folder, "sitecustomize.py").write_text(_HOOK.format(directories=directories, variable=SEEN_VARIABLE))
        return folder


def _uninstalled(directory: str, files: Collection[str], ancestors: Collection[str]) -> list[str]:
    """What goes with these files. An emptied folder goes whole, or it would import as a namespace package."""
    gone: list[str] = []
    for path in _entries(directory) if directory in ancestors and os.path.isdir(directory) else ():
        if path in files:
            gone.append(path)
        elif below := _uninstalled(path, files, ancestors):
            gone += [path] if set(below).issuperset(_entries(path)) else below
    return gone


def _entries(directory: str) -> list[str]:
    return [os.path.join(directory, name) for name in os.listdir(directory) if name != "__pycache__"]


def _date_sources(directory: str, date: int) -> None:
    """Trials share the bytecode of lone modules, and Python tells two versions apart only by size and date."""
    for path in list(Path(directory).glob("*.py")):
        if path.is_file():
            copy = shutil.copy(path, f"{path}.new")  # the file itself may be a hard link into uv's cache
            os.utime(copy, (date, date))
            os.replace(copy, path)
