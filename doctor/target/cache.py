"""Keeps a probe's result for as long as every path and variable that the probe asked about is unchanged."""

import os
import stat
import sys
import threading
import time
import zlib
from _blake2 import blake2b  # hashlib's own, without the time that OpenSSL takes to load
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from typing import TypeVar, cast

import msgspec

from doctor import __version__
from doctor.model.log import log
from doctor.system import this_system
from doctor.system.forking import Steps, hand_back

from .files import FileSystem
from .machine import Target
from .patience import patiently
from .places import Place

# A file that changed this recently could change again within the same tick of its file system's clock.
SETTLING_SECONDS = 2.0
_MOST_ENTRIES = 200
_ALWAYS_CHANGING = ("/proc/", "/sys/", "/dev/")
Result = TypeVar("Result")
_Question = tuple[str, str]  # what was asked, and about which path or variable
_Answer = tuple[int, ...] | str  # a file's stamp, whose first number is the time of its last change; or a text


class _Entry(msgspec.Struct, array_like=True):
    key: bytes
    answers: list[tuple[_Question, _Answer]]
    result: msgspec.Raw


def cached(
    target: Target,
    name: str,
    inputs: object,
    kind: type[Result],
    probe: Callable[[Target], Result],
    keep: Callable[[Result], bool] = lambda result: True,
) -> Result:
    """What `probe` returns, from the cache if neither its inputs nor its files and variables have changed.

    Each `name`, such as "imports of /srv/venv", has one entry. `inputs` is all that the probe depends on apart from
    what it reads through the target that it is given.
    """
    directory = cache_directory(target, "probes")
    if directory is None:
        return probe(target)
    try:
        key = blake2b(
            msgspec.msgpack.encode([_own_code(), this_system.user_and_groups(), name, inputs], order="deterministic")
        ).digest()
    except UnicodeError:  # a file name that is not UTF-8
        return probe(target)
    path = os.path.join(directory, f"{zlib.crc32(name.encode()):08x}")
    watched = _WatchedTarget(target)
    with suppress(OSError, msgspec.DecodeError, UnicodeError, zlib.error):
        entry = msgspec.msgpack.decode(zlib.decompress(target.read_bytes(path)), type=_Entry)
        if entry.key == key and watched.still_gives(entry.answers):
            log(f"{name}: nothing has changed since {path} was written")
            return msgspec.msgpack.decode(entry.result, type=kind)
    settled = time.time_ns() - int(SETTLING_SECONDS * 1e9)
    result, answers = probe(watched), watched.answers
    if keep(result) and not target.unresponsive and all(_can_keep(*known, settled) for known in answers.items()):
        with suppress(OSError, UnicodeError, OverflowError):
            entry = _Entry(key, list(answers.items()), msgspec.Raw(msgspec.msgpack.encode(result)))
            # Compressed for the checksum, which shows any damage.
            store_among(target, path, zlib.compress(msgspec.msgpack.encode(entry), 1))
    return result


def on_another_core(target: Target, probe: Callable[[Target], Result]) -> Callable[[Steps], Result] | None:
    """Start a probe, which must pickle, in the parent of this fork. What it asks about counts for the cache, too."""
    if target.unresponsive or (reply := hand_back(partial(_watch, probe))) is None:
        return None
    own = target.answers if isinstance(target, _WatchedTarget) else {}

    def wait(meanwhile: Steps) -> Result:
        for step in takewhile(lambda _: reply.empty(), meanwhile):
            step()
        if not (found := reply.get()):
            return probe(target)
        for question, answer in found[1].items():
            own[question] = answer if own.get(question, answer) == answer else "it changed meanwhile"
        return found[0]

    return wait


def _watch(probe: Callable[[Target], Result], target: Target) -> tuple[Result, dict[_Question, _Answer]] | None:
    """None after a dead mount, which the fork must meet itself in order to report it."""
    watched = _WatchedTarget(target)
    facts = patiently(watched, lambda: probe(watched))
    return None if watched.unresponsive else (facts, watched.answers)


class _WatchedTarget(Target):
    """Another target's files and variables. It notes what is asked about them, and how things stood just before."""

    def __init__(self, target: Target) -> None:
        self._watcher = _WatchedFiles(target.files, target.environ)
        super().__init__(_WatchedVariables(self._watcher), target.stated)
        self.files, self.answers = cast(FileSystem, self._watcher), self._watcher.answers
        self.waiting, self.unresponsive = target.waiting, target.unresponsive  # so that a hang is still noticed

    def still_gives(self, answers: list[tuple[_Question, _Answer]]) -> bool:
        return all(self._ask(partial(self._watcher.answer, kind), path) == answer for (kind, path), answer in answers)


class _WatchedFiles:
    def __init__(self, files: FileSystem, environ: Mapping[str, str]) -> None:
        self._files, self.environ = files, environ
        self.answers: dict[_Question, _Answer] = {}

    def answer(self, question: str, path: str) -> _Answer:
        if question == "variables":  # the one of this name, or all; as a digest, since a value may be a secret
            return blake2b(ascii(self.environ.get(path) if path else sorted(self.environ.items())).encode()).hexdigest()
        try:
            if question == "real path":
                return self._files.real_path(path)
            status = self._files.stat(path, follow=question != "link")
        except OSError as error:
            return f"error {error.errno}"
        identity = status.st_mode, status.st_ino, status.st_uid, status.st_gid
        if question != "content" and stat.S_ISDIR(status.st_mode):
            return 0, *identity  # only a listing depends on what a directory holds
        return max(status.st_ctime_ns, status.st_mtime_ns), status.st_mtime_ns, status.st_size, *identity

    def asked(self, question: str, path: str) -> str:
        if (question, path) not in self.answers:
            self.answers[question, path] = self.answer(question, path)
        return path

    def stat(self, path: str, follow: bool) -> os.stat_result:
        return self._files.stat(self.asked("status" if follow else "link", path), follow)

    def names(self, path: str) -> list[str]:
        return self._files.names(self.asked("content", path))

    def read_link(self, path: str) -> str:
        return self._files.read_link(self.asked("link", path))

    def real_path(self, path: str) -> str:
        return self._files.real_path(self.asked("real path", path))

    def may(self, path: str, mode: int) -> bool:
        return self._files.may(self.asked("content", path), mode)

    def locate(self, path: str) -> Place:
        return self._files.locate(self.asked("status", path))


class _WatchedVariables(Mapping[str, str]):
    def __init__(self, watcher: _WatchedFiles) -> None:
        self._watcher = watcher

    def __getitem__(self, name: str) -> str:
        return self._watcher.environ[self._watcher.asked("variables", name)]

    def __iter__(self) -> Iterator[str]:
        self._watcher.asked("variables", "")
        return iter(self._watcher.environ)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _can_keep(question: _Question, answer: _Answer, settled: int) -> bool:
    return not question[1].startswith(_ALWAYS_CHANGING) and (isinstance(answer, str) or answer[0] < settled)


def cache_directory(target: Target, name: str) -> str | None:
    """None for an image, and where the place is another user's."""
    environ = target.environ
    base = environ.get("XDG_CACHE_HOME") or target.os.cache_directory(environ, environ.get("HOME", ""))
    if target.image or environ.get("DOCTOR_NO_CACHE") or not os.path.isabs(base):
        return None
    directory = os.path.join(base, "workstation-doctor", name)
    return directory if is_own_place(target, directory) else None


def is_own_place(target: Target, path: str) -> bool:
    """Whether it, or what it would be made in, is this user's. Under `sudo -E` the home is not."""
    while not target.exists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return target.exists(path) and target.stat(path).st_uid == this_system.user_and_groups()[0]


@cache
def _own_code() -> int:
    """Changes with the doctor's own code and tables. An installer makes their directory anew; a checkout is edited."""
    own = os.path.dirname(os.path.dirname(__file__))
    stamps = [sys.version, __version__, str(os.stat(own).st_ctime_ns)]
    directories = [] if os.path.dirname(own).endswith("-packages") else [own]
    for directory in directories:  # grows on the way
        entries = [entry for entry in os.scandir(directory) if entry.name != "__pycache__"]
        directories += [entry.path for entry in entries if entry.is_dir()]
        stamps += [f"{entry.name} {entry.stat().st_mtime_ns}" for entry in entries if entry.is_file()]
    return zlib.crc32(ascii(sorted(stamps)).encode())


def store_among(target: Target, path: str, content: bytes) -> None:
    """Write a whole file or none, in a private directory that keeps only its latest files."""
    directory = os.path.dirname(path)
    os.makedirs(directory, mode=0o700, exist_ok=True)
    unfinished = f"{path}.{os.getpid()}.{threading.get_ident()}"
    with open(unfinished, "wb") as file:
        file.write(content)
    os.replace(unfinished, path)
    entries = target.glob(directory, "*")
    if len(entries) > _MOST_ENTRIES:
        for old in sorted(entries, key=os.path.getmtime)[:-_MOST_ENTRIES]:
            os.remove(old)
