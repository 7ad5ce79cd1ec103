"""What a restore leads to: the environment at an earlier time, or what a snapshot or a lock holds."""

import re
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from doctor.model.errors import DoctorError, InputError
from doctor.model.history import DOCTOR
from doctor.model.snapshot import Snapshot
from doctor.model.versions import release
from doctor.packages.formats.conda_lock_file import read_conda_lock
from doctor.packages.formats.documents import LOCK_LIMIT_MB, parse_toml, read_document
from doctor.packages.formats.kinds import file_kind
from doctor.packages.formats.lock_files import read_wheel_lock
from doctor.packages.formats.requirements_file import RequirementsReader
from doctor.packages.platforms import Platform, platform_of
from doctor.packages.resolved import Artifact, Resolved
from doctor.probes.python.requested import SEEDS
from doctor.rules.wording import listing
from doctor.snapshots.file import load_snapshot
from doctor.snapshots.history.file import Contents, Copy
from doctor.snapshots.history.timeline import contents_of
from doctor.snapshots.history.traces import CONDAS_OWN
from doctor.target import Target

from .changes import history_of
from .earlier import contents_before

_SPEC = re.compile(r"\w[\w.=+!-]*")
_GUESSES = {
    "lock": "The doctor kept no history then, so these are as the project's lock had them",
    "estimate": "The doctor kept no history then, so these are estimated, by solving as of the earlier install's day",
}


class RestorePoint(Struct, frozen=True, kw_only=True):
    title: str  # follows "differs from"
    contents: Contents
    notes: tuple[str, ...] = ()
    files: dict[str, Artifact] = {}  # those that a lock names
    indexes: tuple[str, ...] = ()  # those that a requirements file names


def point_in_history(target: Target, snapshot: Snapshot, moment: datetime | None) -> RestorePoint:
    """By default, just before the last change that was not the doctor's own."""
    notes = history_of(target, snapshot).notes
    if moment:
        index = sum(note.time <= moment.timestamp() for note in notes)
    else:
        index = max((index for index, note in enumerate(notes) if note.installer != DOCTOR), default=0)
    earlier = contents_before(target, snapshot, notes, index, solve=True) if index else None
    if earlier is None or (earlier.guessed and SEEDS.issuperset(earlier.contents)):
        raise DoctorError(
            f"no {'state of that time' if moment else 'earlier state'} is known; `doctor changes` shows the history. "
            "`doctor restore FILE` takes a snapshot, a lock or an old `pip freeze`."
        )
    doubts = []
    for basis, text in _GUESSES.items():
        if names := [name for name, found in earlier.guessed.items() if found == basis]:
            doubts.append(f"{text}: {listing(sorted(names), 20)}.")
    # The journal keeps the title, and "today" would be wrong tomorrow.
    when = f"{moment or datetime.fromtimestamp(notes[index].time):%Y-%m-%d %H:%M}"
    title = f"the versions of {when}" if moment else f"the versions before the change of {when}"
    return RestorePoint(title=title, contents=earlier.contents, notes=tuple(doubts))


def point_in_file(target: Target, snapshot: Snapshot, path: str) -> RestorePoint:
    python, platform = snapshot.environment.python, platform_of(snapshot)
    text = read_document(path, LOCK_LIMIT_MB)
    if text.lstrip().startswith("{"):
        theirs = load_snapshot(path).environment
        other = release(theirs.python.version) != release(python.version)
        notes = (f"It was taken with Python {theirs.python.version}, and this is {python.version}.",) if other else ()
        point = RestorePoint(title=path, contents=contents_of(theirs), notes=notes)
    elif (kind := file_kind(path)) == "wheel lock":
        point = _of_lock(path, read_wheel_lock(parse_toml(text, path), path, platform).packages, snapshot)
    elif kind == "conda lock":
        point = _of_lock(path, tuple(read_conda_lock(path, platform)), snapshot)
    elif kind == "requirements":
        point = _of_freeze(path, platform, target)
    else:
        raise InputError(f"{path} is no snapshot, lock or `pip freeze`, so it gives no exact versions.")
    if not point.contents:
        raise InputError(f"{path} lists no packages.")
    if odd := [c.source for c in point.contents.values() if c.installer == "conda" and not _SPEC.fullmatch(c.source)]:
        raise InputError(f"{path} is damaged: {odd[0][:80]!r} is no conda package.")
    return replace(point, contents=_fitted(point.contents, snapshot))


def _of_lock(path: str, packages: tuple[Resolved, ...], snapshot: Snapshot) -> RestorePoint:
    names = {record.name: record.provides[0] for record in snapshot.environment.conda_packages if record.provides}
    contents, files = {}, {}
    for package in packages:
        if package.conda_name and package.file:
            build = package.file.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]
            spec = f"{package.conda_name}={package.version}={build}"
            contents[names.get(package.conda_name, CONDAS_OWN + package.conda_name)] = Copy(
                package.version, "conda", spec
            )
        else:
            contents[package.name] = Copy(package.version)
            files[package.name] = package.file or Artifact()
    if snapshot.environment.python.kind != "conda" and any(package.conda_name for package in packages):
        raise InputError(f"{path} locks a conda environment, and this is none. `doctor onboard` makes one from it.")
    return RestorePoint(title=path, contents=contents, files=files)


def _of_freeze(path: str, platform: Platform, target: Target) -> RestorePoint:
    specification = RequirementsReader(target.environ).read_file(path)
    wanted = [entry for entry in specification.wanted if platform.meets(entry.marker)]
    if loose := [entry for entry in wanted if not (entry.version or entry.requirement.url)]:
        raise InputError(f"{loose[0].place}: {loose[0].name} has no exact version, as a lock or a `pip freeze` gives.")
    contents = {entry.name: Copy(entry.version or "", source=entry.requirement.url or "") for entry in wanted}
    trees = (tree for tree in specification.source_trees if tree.name)
    contents |= {str(tree.name): Copy("", source=tree.text) for tree in trees}
    return RestorePoint(title=path, contents=contents, indexes=specification.index_urls)


def _fitted(contents: Contents, snapshot: Snapshot) -> Contents:
    """A file may come from another kind of environment, and need not name the tools that every environment has."""
    installed = contents_of(snapshot.environment)
    if snapshot.environment.python.kind != "conda":
        contents = {
            name: Copy(copy.version) if copy.installer == "conda" else copy
            for name, copy in contents.items()
            if not name.startswith(CONDAS_OWN)
        }
    knows_conda = any(copy.installer == "conda" for copy in contents.values())
    for name, copy in installed.items():
        named = contents.get(name)
        stays_condas = copy.installer == "conda" and not knows_conda
        if stays_condas and named and named.version not in ("", copy.version):
            contents[name] = Copy(named.version, "conda", f"{copy.conda_name}=={named.version}")
        elif stays_condas or (name in SEEDS and named is None):
            contents[name] = copy
    return contents
