"""Puts a second core to work. A thread cannot, and a new interpreter takes longer to start than the work itself.

A fork does work that only reads, and may hand parts of it back to its parent. Both talk in pickles, over pipes.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock, Thread, active_count
from typing import Any, BinaryIO, NoReturn, TypeVar, cast

from doctor.model import log
from doctor.model.errors import DoctorError

Result = TypeVar("Result")
is_allowed = False  # only the command sets it, since a program that calls the API has locks and hooks of its own
_parent: "_Parent | None" = None  # in a fork


def in_a_fork(work: Callable[[], Result], meanwhile: Callable[[], object], context: object) -> Result | None:
    """What `work` returns, or its DoctorError. None where there can be no fork, or it fails: then do the work here.

    This process does `meanwhile`, and then calls what the fork hands back, with `context`.
    """
    is_safe = is_allowed and active_count() == 1 and not log.listeners
    if sys.platform != "linux" or not is_safe or len(os.sched_getaffinity(0)) < 2:
        return None

    (from_fork, to_parent), (from_parent, to_fork) = _pipe(), _pipe()
    with suppress(OSError, EOFError, pickle.UnpicklingError), from_fork, to_fork:
        with from_parent, to_parent:
            if not (fork := os.fork()):
                to_fork.close()
                _Parent(from_parent, to_parent).answer(work)
        Thread(target=_reap, args=(fork,), daemon=True).start()  # after a dead mount, it may never end
        meanwhile()
        while callable(message := pickle.load(from_fork)):
            _send(message(context), to_fork)
        if isinstance(message, DoctorError):
            raise message
        return cast(Result, message)
    return None


def hand_back(work: Callable[[Any], Result]) -> Callable[[], Result] | None:
    """In a fork: start this work in the parent, and return what waits for its result. Elsewhere None."""
    return _parent.ask(work) if _parent else None


class _Parent:
    def __init__(self, replies: BinaryIO, messages: BinaryIO) -> None:
        self._replies, self._messages, self._lock = replies, messages, Lock()
        self._awaited: list[SimpleQueue[Any]] = []

    def answer(self, work: Callable[[], object]) -> NoReturn:
        global _parent
        _parent = self
        try:
            Thread(target=self._listen, daemon=True).start()
            try:
                result = work()
            except DoctorError as error:
                result = error
            sys.stdout.flush()  # what a plugin has printed
            with self._lock:
                _send(result, self._messages)
        finally:
            os._exit(0)

    def ask(self, work: Callable[[Any], Result]) -> Callable[[], Result]:
        reply: SimpleQueue[Result] = SimpleQueue()
        with self._lock:
            self._awaited.append(reply)
            _send(work, self._messages)
        return reply.get

    def _listen(self) -> NoReturn:
        """The fork ends with its parent, even if that is killed."""
        try:
            while True:
                reply = pickle.load(self._replies)
                self._awaited.pop(0).put(reply)
        finally:
            os._exit(0)


def _reap(fork: int) -> None:
    with suppress(ChildProcessError):  # where SIGCHLD is ignored
        os.waitpid(fork, 0)


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    out, into = os.pipe()
    return open(out, "rb"), open(into, "wb")


def _send(message: object, pipe: BinaryIO) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
