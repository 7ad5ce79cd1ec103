"""`doctor restore`: the plan that gives an environment exactly some other versions. It is applied as any repair is."""

import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from msgspec.structs import replace

from doctor.engine.diagnosis import diagnose
from doctor.engine.planning import Choice, Plan
from doctor.knowledge.builds import index_of
from doctor.model.actions import RESTORE, ChangePackages, Fix, Installer
from doctor.model.errors import DoctorError, InputError
from doctor.model.finding import Finding, errors
from doctor.model.history import moves_between
from doctor.model.log import Progress, log
from doctor.model.names import canonical
from doctor.model.secrets import without_credentials
from doctor.model.snapshot import Snapshot
from doctor.model.times import read_time
from doctor.model.versions import release
from doctor.packages.index.failures import IndexUnreachable
from doctor.packages.resolved import Artifact
from doctor.probes.collect import collect
from doctor.repair.actions.edits import edited_files, edits_in
from doctor.repair.actions.layout import layout_of
from doctor.repair.plans import RepairPlan
from doctor.rules.grouping import grouped
from doctor.rules.packages.replacing import obstacle
from doctor.rules.packages.requirements import installer_of
from doctor.rules.wording import listing
from doctor.snapshots.history.file import Contents, Copy
from doctor.snapshots.history.timeline import contents_of, versions_in, with_history
from doctor.snapshots.history.traces import CONDAS_OWN
from doctor.target import Target, this_machine

from .fetching import files_on_index, solver_of
from .points import RestorePoint, point_in_file, point_in_history

Path = str | os.PathLike[str]


class _Download(NamedTuple):
    requirement: str
    index_url: str = ""
    size: int | None = None


def plan_restore(
    python: Path | None = None,
    *,
    file: Path | None = None,
    to: datetime | str | None = None,
    keep: Sequence[str] = (),
    risky: bool = False,
    progress: Progress = log,
) -> RepairPlan:
    """Back to a snapshot or a lock, to a time, or else to before the last change. The environment is not changed.

    The packages in `keep` stay as they are. So do editable installs and, unless `risky`, packages with edited files.
    """
    if file is not None and to is not None:
        raise InputError("a file and --to name two different states; give one")
    moment, target = read_time(to) if isinstance(to, str) else to and to.astimezone(), this_machine()
    snapshot = with_history(target, collect(target, None if python is None else os.fspath(python)))
    findings, installed = diagnose(snapshot), contents_of(snapshot.environment)
    if file is None:
        point = point_in_history(target, snapshot, moment)
    else:
        point = point_in_file(target, snapshot, os.fspath(file))
    names = _differing(installed, point.contents, snapshot)
    if not names:
        return RepairPlan(snapshot=snapshot, findings=findings, plan=Plan(choices=()))
    progress("Looking for edited files, and for the versions to fetch")
    kept = dict(_kept(names, installed, point.contents, snapshot, keep=keep, keep_edits=not risky))
    changing = [name for name in names if name not in kept]
    fix = _fix(changing, point, snapshot, target)
    staying = (f"{name} stays as it is: {why}." for name, why in kept.items())
    fix = replace(fix, notes=(*point.notes, *staying, *fix.notes))
    is_possible = fix.actions and not fix.refused
    # These must really import afterwards.
    victims = [name for finding in errors(findings) for name in finding.victims]
    victims += [name for name in changing if name in snapshot.imports.roots]
    finding = Finding(
        id="environment-differs",
        severity="error" if fix.refused else "warning",
        summary=f"The environment differs from {point.title}: {listing(n.removeprefix(CONDAS_OWN) for n in names)}.",
        remedy="" if is_possible else " ".join(fix.notes),
        affects=tuple(dict.fromkeys(victims)) if is_possible else (),
    )
    if is_possible:
        choice = Choice(finding, fix, "", ())
    else:
        reason = f"It cannot be restored: {fix.refused}" if fix.refused else "All of that stays."
        choice = Choice(finding, None, reason, ())
    return RepairPlan(snapshot=snapshot, findings=(finding, *findings), plan=Plan(choices=(choice,)))


def _differing(installed: Contents, wanted: Contents, snapshot: Snapshot) -> list[str]:
    """Also the packages that stay, but whose files another has written over."""
    names = {name for name in {*installed, *wanted} if not _is_same(installed.get(name), wanted.get(name))}
    environment = snapshot.environment
    names.update(*(overlap.packages for overlap in environment.overlaps if names.intersection(overlap.packages)))
    return sorted(names & {*installed, *wanted})


def _is_same(installed: Copy | None, wanted: Copy | None) -> bool:
    """A lock tells neither the installer nor, as a rule, the source."""
    if installed is None or wanted is None or wanted.version not in ("", installed.version):
        return False
    sources = (wanted.source, without_credentials(wanted.source))
    return installed.source in sources or not (wanted.installer or wanted.source)


def _kept(
    names: Sequence[str],
    installed: Contents,
    wanted: Contents,
    snapshot: Snapshot,
    *,
    keep: Sequence[str],
    keep_edits: bool,
) -> Iterator[tuple[str, str]]:
    """The packages that stay although they differ, each with the reason."""
    bare = {name: canonical(name.removeprefix(CONDAS_OWN)) for name in names}
    if unknown := [name for name in keep if canonical(name) not in bare.values()]:
        raise InputError(f"--keep {unknown[0]}: this restore does not change a package of that name.")
    layout = layout_of(snapshot.environment.python.executable)
    has_edits = keep_edits and edits_in(layout, list(bare.values()))
    for name in names:
        if bare[name] in map(canonical, keep):
            yield name, "you asked for that"
        elif name in installed and installed[name].editable:
            yield name, "it is an editable install"
        elif name in wanted and wanted[name].editable:
            yield name, f"it was an editable install of {wanted[name].source}, which is yours to make again"
        elif has_edits and (edited := edits_in(layout, [bare[name]])):
            yield name, f"you edited {listing(edited)}; --risky replaces that too, and `doctor undo` brings it back"


def _fix(names: Sequence[str], point: RestorePoint, snapshot: Snapshot, target: Target) -> Fix:
    installed, python = contents_of(snapshot.environment), snapshot.environment.python
    wanted = {name: point.contents[name] for name in names if name in point.contents}
    wheels = {name: copy for name, copy in wanted.items() if copy.installer != "conda"}
    downloads = _downloads(wheels, point, snapshot, target)
    leaving = {name: installed[name] for name in names if name in installed}

    def installer(name: str) -> Installer:
        named = wheels[name].installer if name in wheels else ""
        return "uv" if named == "uv" or (named != "pip" and installer_of(name, snapshot) == "uv") else "pip"

    removed = tuple(name for name, copy in leaving.items() if copy.installer != "conda" and name not in wanted)
    specs = {copy.conda_name: copy.source for copy in wanted.values() if copy.installer == "conda"}
    of_conda = tuple(c.conda_name for c in leaving.values() if c.installer == "conda" and c.conda_name not in specs)
    change = ChangePackages(python=python.executable, installer="pip")
    actions = [
        replace(change, installer=installer(next(iter(removed), "")), remove=removed),
        replace(change, installer="conda", install=tuple(specs.values()), remove=of_conda),
    ]
    for (by, index_url), some in grouped(downloads, lambda name: (installer(name), downloads[name].index_url)).items():
        requirements = tuple(downloads[name].requirement for name in some)
        actions.append(replace(change, installer=by, install=requirements, index_url=index_url))
    actions = [
        replace(action, overwrites=edited_files(action)) for action in actions if action.install or action.remove
    ]
    edited = [path for action in actions for path in action.overwrites]
    refused = obstacle((), snapshot)
    if lacking := [f"{name} {copy.source or copy.version}" for name, copy in wheels.items() if name not in downloads]:
        refused = f"{listing(lacking, 20)} cannot be fetched again. `--keep NAME` leaves a package as it is now."
    if (other := wanted.get(f"{CONDAS_OWN}python")) and release(other.version) != release(python.version):
        refused = f"that takes Python {other.version}, and so a new environment, which `doctor onboard` makes."
    moves = [
        str(move) for move in moves_between(versions_in(leaving), versions_in(wanted)) if move.before and move.after
    ]
    sizes = [download.size for download in downloads.values()]
    return Fix(
        method=RESTORE,
        tier="risky" if edited else "safe",
        title=f"Restore {point.title}",
        why=f"This moves {listing(moves, 20)}." if moves else "No other package changes its version.",
        actions=tuple(actions),
        notes=(f"This replaces files that you edited: {listing(edited, 20)}.",) if edited else (),
        download_bytes=None if specs or None in sizes else sum(filter(None, sizes)),
        refused=refused or "",
    )


def _downloads(wheels: Contents, point: RestorePoint, snapshot: Snapshot, target: Target) -> dict[str, _Download]:
    """Those that can be fetched. Code from a URL or a lock is never taken for an index's under the same name."""
    found = {name: _Download(f"{name} @ {copy.source}") for name, copy in wheels.items() if _is_at_hand(copy.source)}
    pins = [(name, copy.version) for name, copy in wheels.items() if not copy.source]
    for index_url in dict.fromkeys(["", *point.indexes, *(index_of(*pin) for pin in pins)]):
        asked = [pin for pin in pins if pin[0] not in found and index_url in ("", *point.indexes, index_of(*pin))]
        try:
            offered = files_on_index(solver_of(snapshot, target.environ, index_url), asked)
        except (IndexUnreachable, InputError):
            raise
        except DoctorError:  # uv cannot ask for this Python. The download tells, which also comes before any change.
            offered = {pin[0]: [] for pin in asked if index_of(*pin) == index_url}
        for name, files in offered.items():
            if name not in point.files or _has_locked_file(files, point.files[name]):
                size = max((file.size or 0 for file in files), default=0)
                found[name] = _Download(f"{name}=={wheels[name].version}", index_url, size or None)
    for name in wheels.keys() & point.files.keys() - found.keys():
        if url := point.files[name].url:
            digest = point.files[name].hashes.get("sha256")
            found[name] = _Download(
                f"{name} @ {url}{f'#sha256={digest}' if digest else ''}", size=point.files[name].size
            )
    return dict(sorted(found.items()))


def _has_locked_file(files: Sequence[Artifact], locked: Artifact) -> bool:
    """As far as both tell. A lock names no file for a repository or a directory."""
    same = [file for file in files if file.filename == locked.filename]
    if not same:
        return bool(locked.filename) and not (files and locked.url)
    return len({file.hashes.get("sha256") for file in (*same, locked)} - {None}) < 2


def _is_at_hand(url: str) -> bool:
    """A directory may hold other code by now, and part of an address is not kept where it may be a secret."""
    if url.startswith("file:"):
        return os.path.isfile(url2pathname(urlsplit(url).path))
    return "://" in url and "/.../" not in url and "***" not in url
