"""Reads a conda-lock.yml, and adds pip's packages to one."""

import re
from collections.abc import Sequence
from pathlib import Path

import yaml
from msgspec import Struct

from doctor.model.errors import InputError
from doctor.model.names import canonical
from doctor.packages.platforms import Platform
from doctor.packages.resolved import PIP_NAMES, Artifact, Resolved, resolve_files

from .documents import LOCK_LIMIT_MB, parse_yaml, read_document, shaped

CONDA_LOCK = "conda-lock.yml"
_FORMAT = 1


class _Locked(Struct):
    name: str
    version: str
    manager: str
    platform: str
    url: str
    dependencies: dict[str, str] = {}
    hash: dict[str, str | None] = {}
    category: str = "main"


class _CondaLock(Struct):
    version: int
    package: tuple[_Locked, ...]


def read_conda_lock(path: str, platform: Platform) -> list[Resolved]:
    """The packages for one platform, conda's first."""
    fields = parse_yaml(read_document(path, LOCK_LIMIT_MB), path, "a conda-lock.yml")
    lock = shaped(fields, _CondaLock, path, "a whole conda-lock.yml")
    if lock.version != _FORMAT:
        raise InputError(f"{path} has conda-lock's format {lock.version}, and this doctor reads {_FORMAT}.")
    entries = [entry for entry in lock.package if entry.platform == platform.conda_name]
    if not entries:
        others = ", ".join(sorted({entry.platform for entry in lock.package})) or "no platform"
        raise InputError(f"{path} was locked for {others}, and this machine is {platform.conda_name}.")
    installed = {(entry.manager, entry.name): entry for entry in entries if entry.category in ("main", "dev")}
    return [_resolved(entry, platform) for _, entry in sorted(installed.items())]


def _resolved(entry: _Locked, platform: Platform) -> Resolved:
    digest = entry.hash.get("sha256")
    file = Artifact(url=entry.url, hashes={"sha256": digest} if digest else {})
    if entry.manager != "conda":
        requires = map(canonical, entry.dependencies)
        return resolve_files(canonical(entry.name), entry.version, [file], platform, requires)
    glibc = re.search(r">= ?(\d+\.\d+)", entry.dependencies.get("__glibc", ""))
    return Resolved(
        name=pip_name(entry.name),
        version=entry.version,
        file=file,
        requires=tuple(map(pip_name, entry.dependencies)),
        conda_name=entry.name,
        glibc=glibc[1] if glibc else None,
    )


def pip_name(conda_name: str) -> str:
    return PIP_NAMES.get(conda_name, canonical(conda_name))


def add_pip_packages(path: str, packages: Sequence[Resolved], platform: Platform) -> None:
    """Write them into the lock as conda-lock would have, so that `conda-lock install` reads it too."""
    document = yaml.safe_load(Path(path).read_text(encoding="utf-8"))
    names = {package.name for package in packages}
    for package in packages:
        if package.file:
            digest = package.file.hashes.get("sha256")
            entry = {"name": package.name, "version": package.version, "manager": "pip"}
            details = {
                "platform": platform.conda_name,
                "dependencies": {name: "*" for name in package.requires or () if name in names},
                "url": package.file.url,
                "hash": {"sha256": digest} if digest else {},
                "category": "main",
                "optional": False,
            }
            document["package"].append({**entry, **details})
    Path(path).write_text(yaml.safe_dump(document, sort_keys=False), encoding="utf-8")
