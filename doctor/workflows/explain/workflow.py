"""Explains one log: what it says, and whether this machine confirms it."""

import io
import os
from collections.abc import Mapping
from itertools import compress
from typing import BinaryIO

from msgspec import Struct

from doctor.engine.diagnosis import diagnose, did_not_finish
from doctor.engine.promises import with_users_conda
from doctor.knowledge.signatures import FAILED_ID
from doctor.model.errors import InputError
from doctor.model.finding import Finding
from doctor.model.reports import Report
from doctor.model.snapshot import Snapshot
from doctor.probes.python.saved_models import saved_models
from doctor.rules.messages import plugin_failures
from doctor.system import this_system
from doctor.target import Target, this_machine

from .confirmation import final_finding, same_fault_among, with_saved_models
from .exceptions import ExceptionFinder
from .reading import Log
from .scanning import scan
from .verdict import LogVerdict, verdicts

LogSource = os.PathLike[str] | str | BinaryIO


class Confirmation(Struct, frozen=True, kw_only=True):
    examined: bool = False
    python: str = ""  # "" where only the machine itself was examined
    confirmed: tuple[str, ...] = ()  # ids


class Explanation(Report, frozen=True, kw_only=True):
    confirmation: Confirmation = Confirmation()


def explain(log: LogSource, *, python: str | None = None, environ: Mapping[str, str] | None = None) -> Explanation:
    """The causes of a failure. `log` is a Path, the text itself as a str, or a file that is open for bytes.

    Raises InputError for a log that cannot be read or is no text, and for a wrong `python`.
    """
    found = read_log(log)
    worth_examining = python is not None or any(verdict.may_be_confirmed for verdict in found)
    snapshot = _examine(this_machine(environ), python) if worth_examining else None
    diagnosis = diagnose(snapshot) if snapshot else ()
    confirming = [same_fault_among(verdict, diagnosis) for verdict in found]
    host = snapshot.host if snapshot else None
    from_the_log = found
    if snapshot and any(verdict.may_load_an_estimator for verdict in found):
        models = saved_models(this_machine(environ))
        found = [with_saved_models(verdict, models, snapshot) for verdict in found]
    findings = [final_finding(verdict, other, host) for verdict, other in zip(found, confirming, strict=True)]
    findings = [with_users_conda(finding, snapshot) if snapshot else finding for finding in findings]
    is_confirmed = [other or old != new for other, old, new in zip(confirming, from_the_log, found, strict=True)]
    return Explanation(
        findings=(*findings, *map(did_not_finish, plugin_failures())),
        confirmation=Confirmation(
            examined=snapshot is not None,
            python=snapshot.environment.python.executable if snapshot else "",
            confirmed=tuple(compress((finding.id for finding in findings), is_confirmed)),
        ),
    )


def read_log(log: LogSource) -> list[LogVerdict]:
    """What the log alone says, with no look at this machine."""
    if isinstance(log, str):
        return _judge(Log(io.BytesIO(log.encode(errors="replace")), "the given text"))
    if not isinstance(log, os.PathLike):
        return _judge(Log(log, "the input"))
    try:
        with open(log, "rb") as file:
            return _judge(Log(file, os.fspath(log)))
    except OSError as error:
        raise InputError(f"cannot read the log {os.fspath(log)}: {error.strerror}") from error


def _judge(log: Log) -> list[LogVerdict]:
    finder = ExceptionFinder()
    matches = scan(finder.watch(log.pieces()))
    found = verdicts(matches, finder.exceptions(), log)
    if finder.last_heading and not found:
        summary = "The log has a traceback without an error at its end. It is cut off, or the program was interrupted."
        remedy = "Give the whole log, or the program's command after `doctor fix --`."
        evidence = (f"{log.place(finder.last_heading)}: the traceback begins",)
        finding = Finding(id=FAILED_ID, severity="info", summary=summary, evidence=evidence, remedy=remedy)
        return [LogVerdict(finding=finding)]
    return found


def _examine(target: Target, python: str | None) -> Snapshot | None:
    if not this_system.can_be_examined():
        return None
    from doctor.probes.collect import collect, collect_machine

    try:
        return collect(target, python)
    except InputError:
        if python is not None:
            raise
        return collect_machine(target)
