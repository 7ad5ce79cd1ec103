"""A second core, for work that only reads. A thread cannot use one, and a new interpreter starts too slowly."""

import _pickle as pickle  # without the half that is written in Python, which is slow to import
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from select import select
from threading import Lock, Thread, active_count
from typing import Any, BinaryIO, NoReturn, TypeVar, cast

from doctor.model import log
from doctor.model.errors import DoctorError

Result = TypeVar("Result")
Steps = Iterable[Callable[[], object]]  # they fill a wait, and are left undone when it ends
is_allowed = False  # only the command sets it, since a program that calls the API has locks and hooks of its own
_to_parent: BinaryIO | None = None  # in a fork
_awaited: list[SimpleQueue[Any]] = []  # the parent answers in the order in which it was asked
_sending = Lock()


def in_a_fork(work: Callable[[], Result], meanwhile: Steps, context: object) -> Result | None:
    """What `work` returns, or its DoctorError. None where there can be no fork, or it fails: then do the work here.

    This process calls what the fork hands back, with `context`.
    """
    is_safe = is_allowed and active_count() == 1 and not log.listeners
    if sys.platform != "linux" or not is_safe or len(os.sched_getaffinity(0)) < 2:
        return None
    up, down = os.pipe(), os.pipe()
    with suppress(OSError, EOFError, pickle.UnpicklingError), open(up[0], "rb") as asked, open(down[1], "wb") as told:
        with open(down[0], "rb") as from_parent, open(up[1], "wb") as to_parent:
            if not (fork := os.fork()):
                told.close()
                _live_as_fork(work, from_parent, to_parent)
        Thread(target=_reap, args=(fork,), daemon=True).start()  # after a dead mount, it may never end
        steps = deque(meanwhile)
        while callable(message := _next_message(asked, steps)):
            _send(message(context), told)
        if isinstance(message, DoctorError):
            raise message
        return cast(Result, message)
    return None


def _next_message(pipe: BinaryIO, steps: deque[Callable[[], object]]) -> object:
    while steps and not select([pipe], [], [], 0)[0]:
        steps.popleft()()
    return pickle.load(pipe)


def hand_back(work: Callable[[Any], Result]) -> SimpleQueue[Result] | None:
    """In a fork: start this work, which must pickle, in the parent. Returns where its result will arrive."""
    if _to_parent is None:
        return None
    with _sending:
        _awaited.append(reply := SimpleQueue[Result]())
        _send(work, _to_parent)
    return reply


def _live_as_fork(work: Callable[[], object], from_parent: BinaryIO, to_parent: BinaryIO) -> NoReturn:
    global _to_parent
    _to_parent = to_parent
    try:
        (listener := Thread(target=_listen, args=(from_parent,), daemon=True)).start()
        try:
            result = work()
        except DoctorError as error:
            result = error
        sys.stdout.flush()  # what a plugin has printed
        _send(result, to_parent)
        listener.join()  # the parent may have a last answer to send, which must not meet a closed pipe
    finally:
        os._exit(0)


def _listen(from_parent: BinaryIO) -> NoReturn:
    try:
        while True:
            reply = pickle.load(from_parent)
            _awaited.pop(0).put(reply)
    finally:  # the fork ends with its parent, even if that is killed
        os._exit(0)


def _reap(fork: int) -> None:
    with suppress(ChildProcessError):  # where SIGCHLD is ignored
        os.waitpid(fork, 0)


def _send(message: object, pipe: BinaryIO) -> None:
    pipe.write(pickle.dumps(message))  # in one piece, whichever thread sends
    pipe.flush()
