"""Directories that an installer fills in place, because conda writes the prefix's own path into its files.

Only what the journal stamped is ever deleted. After a kill there are no stamps, so files are set aside or left.
"""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from doctor.probes.python.conda_records import conda_files, conda_records
from doctor.probes.python.records import listed_files, metadata_in
from doctor.target import this_machine

from . import files
from .journal import Filled, Filling, Repair

_HEARTBEAT = 0.2
_LAST_WRITES = 1.0  # seconds for which an installer may go on after the doctor's last heartbeat
_SITES = ("lib/python*/site-packages", "Lib/site-packages")
# What conda, venv and uv write beside the files of packages.
_SCAFFOLDING = (
    *("conda-meta/*", "bin/python*", "Scripts/python*", "*/_virtualenv.p*"),
    *("bin/[Aa]ctivate*", "Scripts/[Aa]ctivate*", "*/deactivate.bat", "*/pydoc.bat"),
)


def fill(repair: Repair, directory: str, names: Iterable[str], install: Callable[[], None]) -> None:
    """Let `install` write packages, and these names, into an empty directory. Then stamp what it wrote."""
    filling = Filling(folder=directory, names=tuple(sorted(names)))
    repair.append(filling)
    try:
        with _heartbeat(_marker(repair, filling)):
            install()
    except BaseException:
        with suppress(OSError):  # on a full disk there are no stamps, as after a kill
            _seal(repair, filling)
        raise
    _seal(repair, filling)


def empty(repair: Repair, filling: Filling, ours: Collection[str]) -> dict[str, str]:
    """Take away what the installer wrote, and the paths in `ours`. Returns the user's paths, each with a reason.

    An environment that the user has worked in stays whole.
    """
    directory, marker = filling.folder, _marker(repair, filling)
    if not files.is_directory(directory) or not os.listdir(directory):
        return {}
    if filled := repair.filled(directory):
        files.remove(marker)
        return _delete_stamped(repair, filled, ours)
    if not os.path.exists(marker):
        return {directory: "it is not the directory that the doctor began to fill"}
    last_write = os.stat(marker).st_mtime + _LAST_WRITES
    if later := [path for path in _files_in(directory) if _changed_at(path) > last_write and path != marker]:
        return dict.fromkeys(later, "written after the doctor was stopped, so the half-made environment stays")
    _set_aside(repair, directory, filling.names)
    files.remove(marker)
    return {os.path.join(directory, name): "the doctor did not put it there" for name in os.listdir(directory)}


def _marker(repair: Repair, filling: Filling) -> str:
    """While it is there, the directory is the one being filled. Its time is the doctor's last sign of life."""
    return os.path.join(filling.folder, f".doctor-{repair.id}.filling")


@contextmanager
def _heartbeat(marker: str) -> Iterator[None]:
    stopped = threading.Event()

    def beat() -> None:
        while not stopped.wait(_HEARTBEAT):
            with suppress(OSError):
                os.utime(marker)

    Path(marker).touch()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _seal(repair: Repair, filling: Filling) -> None:
    directory, listed = filling.folder, _listed_by_packages(filling.folder)
    stamps, unlisted = {}, []
    for path in _files_in(directory):
        name = os.path.relpath(path, directory)
        if path in listed or name in filling.names or any(fnmatch(name, pattern) for pattern in _SCAFFOLDING):
            stamps[name] = _stamp(path)
        elif Path(name).parts[0] in filling.names:
            stamps[name] = _stamp(path)
            unlisted.append(name)
    repair.append(Filled(folder=directory, stamps=stamps, unlisted=tuple(unlisted)))
    files.remove(_marker(repair, filling))


def _listed_by_packages(prefix: str) -> set[str]:
    target = this_machine()
    listed = {path for record in conda_records(target, prefix).values() for path in conda_files(prefix, record)}
    for site in (site for pattern in _SITES for site in target.glob(prefix, pattern)):
        for metadata in metadata_in(target, site):
            listed.update(listed_files(target, metadata))
    return listed


def _delete_stamped(repair: Repair, filled: Filled, ours: Collection[str]) -> dict[str, str]:
    directory = filled.folder
    changed = [
        path
        for path in _files_in(directory)
        if path not in ours and filled.stamps.get(os.path.relpath(path, directory)) != _stamp(path)
    ]
    if changed:
        return dict.fromkeys(changed, "new or changed since the install, so the environment stays")
    _set_aside(repair, directory, filled.unlisted)
    for path in files.walk(directory):
        files.remove(path)
    return {}


def _set_aside(repair: Repair, directory: str, names: Iterable[str]) -> None:
    present = [name for name in names if os.path.lexists(os.path.join(directory, name))]
    if not present:
        return
    os.makedirs(repair.set_aside, exist_ok=True)
    # A new place for each try, since a move between file systems can be cut short.
    place = tempfile.mkdtemp(prefix=f"{os.path.basename(directory)}-", dir=repair.set_aside)
    for name in present:
        os.makedirs(os.path.dirname(os.path.join(place, name)), exist_ok=True)
        shutil.move(os.path.join(directory, name), os.path.join(place, name))


def _files_in(directory: str) -> list[str]:
    """Links too, but no bytecode, which any import writes."""
    paths = (path for path in files.walk(directory) if not files.is_directory(path))
    return [path for path in paths if not files.is_bytecode(os.path.relpath(path, directory))]


def _stamp(path: str) -> str:
    """Size and time stand in for a hash, since an environment has gigabytes."""
    status = os.lstat(path)
    return f"{status.st_size} {status.st_mtime_ns}"


def _changed_at(path: str) -> float:
    status = os.lstat(path)
    return max(status.st_mtime, status.st_ctime)  # a file that was moved here keeps its mtime
