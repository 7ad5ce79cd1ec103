"""The installed packages, as `pip freeze` would list them, and the native files that each one owns."""

import os
import re
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import msgspec

from doctor.model.environment import CondaPackage, Damage, Environment, Interpreter, Package
from doctor.model.names import canonical
from doctor.model.secrets import without_credentials
from doctor.rules.grouping import grouped
from doctor.target import Target

from .outermost import outermost_modules
from .records import Listed, changed_at, closed_place, headers, metadata_in, name_and_version, read_record, record_rows

_NATIVE_NAME = re.compile(r"\.(so(\.\d+)*|dll|pyd)$", re.IGNORECASE)
_METADATA_IN_CONDA_LIST = re.compile(rb'site-packages/([^/"]+\.(?:dist|egg)-info)[/"]')
Fact = TypeVar("Fact")


class Installed(msgspec.Struct):
    """A package with its file list, which is too long for a snapshot."""

    package: Package
    record: str = ""
    natives: dict[str, Listed] = {}  # by absolute path
    modules: list[str] = []  # the outermost ones


class Inventory(msgspec.Struct, dict=True):
    target: Target
    python: Interpreter
    installed: list[Installed] = []
    unreadable: list[Damage] = []
    conda: list[CondaPackage] = []
    owners: dict[str, str] = {}  # native file -> package
    declared: tuple[str, ...] = ()  # by the project; they count as requested even if the project itself is installed

    def once(self, key: str, read: Callable[[], Fact]) -> Fact:
        """What was read ahead is not read again."""
        if key not in vars(self):
            vars(self)[key] = read()
        return cast(Fact, vars(self)[key])

    @property
    def environment(self) -> Environment:
        return Environment(self.python, tuple(entry.package for entry in self.installed), tuple(self.conda))

    def active(self) -> Iterator[Installed]:
        return (entry for entry in self.installed if not entry.package.shadowed)

    def conda_owner(self, path: str) -> str:
        """Searches every file list of conda's, so it is for files that are already known to be at fault."""
        if not self.conda or not path.startswith(self.python.prefix):
            return ""
        import json

        listed = json.dumps(os.path.relpath(path, self.python.prefix).replace(os.sep, "/")).encode()
        return next((package.name for package in self.conda if listed in self.conda_record(package)), "")

    def conda_record(self, package: CondaPackage) -> bytes:
        name = f"{package.name}-{package.version}-{package.build}.json"
        return self.target.read_bytes(os.path.join(self.python.prefix, "conda-meta", name))


def probe_packages(target: Target, python: Interpreter) -> Inventory:
    inventory = Inventory(target, python)
    conda_names: dict[str, str] = {}  # by metadata directory. An INSTALLER file may be absent, or say pip.
    for entry in target.list_directory(f"{python.prefix}/conda-meta") if python.prefix else ():
        if entry.endswith(".json") and entry.count("-") >= 2:
            name, version, build = entry.removesuffix(".json").rsplit("-", 2)
            record = inventory.conda_record(CondaPackage(name, version, build))
            listed = sorted(map(os.fsdecode, set(_METADATA_IN_CONDA_LIST.findall(record))))
            conda_names |= dict.fromkeys(listed, name)
            provides = tuple(name_and_version(metadata)[0] for metadata in listed)
            inventory.conda.append(CondaPackage(name, version, build, provides))
    seen: set[str] = set()
    for site in {target.real_path(site): site for site in python.path}.values():
        for metadata in _latest_first(target, metadata_in(target, site)):
            conda_name = conda_names.get(os.path.basename(metadata), "") if site.startswith(python.prefix) else ""
            if installed := _read_package(target, metadata, conda_name, seen):
                seen.add(installed.package.name)
                inventory.installed.append(installed)
            else:
                closed = tuple(filter(None, [closed_place(target, os.path.join(metadata, "METADATA"))]))
                name = name_and_version(metadata)[0]
                inventory.unreadable.append(Damage(name, unreadable_metadata=metadata, unreadable=closed))
    inventory.owners = {path: entry.package.name for entry in inventory.installed for path in entry.natives}
    return inventory


def _latest_first(target: Target, directories: list[str]) -> Iterator[str]:
    """Of two installs of one package in one place, the later has written over the other."""
    for copies in grouped(directories, lambda metadata: name_and_version(metadata)[0]).values():
        yield from sorted(copies, key=lambda metadata: -changed_at(target, metadata)) if copies[1:] else copies


def _read_package(target: Target, metadata: str, conda_name: str, seen: set[str]) -> Installed | None:
    fields, site = headers(target, metadata), os.path.dirname(metadata)
    if not (fields.get("name") and fields.get("version")):
        return None
    name = canonical(fields["name"][0])
    record = read_record(target, metadata)
    natives = _listed_natives(target, site, record) if record else _natives_on_disk(target, metadata)
    source = _direct_url(target, metadata)
    package = Package(
        name=name,
        version=fields["version"][0],
        location=site,
        metadata=metadata,
        installer="conda" if conda_name else target.read_text(f"{metadata}/INSTALLER").strip(),
        origin=without_credentials(source.url),
        requires=tuple(map(without_credentials, fields.get("requires-dist") or _egg_requirements(target, metadata))),
        requires_python=fields.get("requires-python", [""])[0],
        tags=tuple(fields.get("tag", ())),
        native_bytes=sum(listed.size or 0 for listed in natives.values()),
        shadowed=name in seen,
        conda_name=conda_name,
        editable=source.dir_info.editable,
        requested=target.exists(f"{metadata}/REQUESTED"),
        reference=without_credentials(source.reference) or None,
    )
    return Installed(package, record, natives, outermost_modules(target, package, record))


def _listed_natives(target: Target, site: str, record: str) -> dict[str, Listed]:
    rows = (row for suffix in target.os.native_suffixes for row in record_rows(record, suffix))
    return {os.path.normpath(os.path.join(site, path)): listed for path, listed in rows if _NATIVE_NAME.search(path)}


def _natives_on_disk(target: Target, metadata: str) -> dict[str, Listed]:
    """`setup.py develop`, conda and distributions often leave no file list."""
    patterns = [
        pattern
        for module in target.read_text(f"{metadata}/top_level.txt").split()
        for suffix in target.os.native_suffixes
        for pattern in (f"{module}.*{suffix[1:]}", f"{module}/*{suffix}", f"{module}/lib/*{suffix}")
    ]
    return {path: Listed("", None) for pattern in patterns for path in target.glob(os.path.dirname(metadata), pattern)}


def _egg_requirements(target: Target, metadata: str) -> list[str]:
    """The lines of requires.txt, where a heading "[extra:marker]" applies to the lines below it."""
    requirements, condition = [], ""
    for line in filter(None, map(str.strip, target.read_text(f"{metadata}/requires.txt").splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            condition = " and ".join(filter(None, [marker and f"({marker})", extra and f'extra == "{extra}"']))
        else:
            requirements.append(f"{line} ; {condition}" if condition else line)
    return requirements


class _DirectoryInfo(msgspec.Struct, frozen=True):
    editable: bool = False


class _Commit(msgspec.Struct):
    vcs: str = "git"
    commit_id: str = ""


class _DirectUrl(msgspec.Struct):
    url: str = ""
    dir_info: _DirectoryInfo = _DirectoryInfo()
    vcs_info: _Commit | None = None
    subdirectory: str = ""

    @property
    def reference(self) -> str:
        inside = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"{self.vcs_info.vcs}+{self.url}@{self.vcs_info.commit_id}{inside}" if self.vcs_info else ""


def _direct_url(target: Target, metadata: str) -> _DirectUrl:
    try:
        return msgspec.json.decode(target.read_text(f"{metadata}/direct_url.json") or "{}", type=_DirectUrl)
    except (msgspec.DecodeError, RecursionError):
        return _DirectUrl()
