"""Compares files with the hashes that their installers recorded."""

import base64
import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from doctor.target import Target

from .conda_records import CondaRecord, conda_digests
from .records import Listed, listed_files

_LARGEST_HASHED = 32 << 20  # a larger file is judged by its size


class Original(NamedTuple):
    """A file as its installer left it."""

    sha256: str | None
    size: int | None = None


def wheel_originals(target: Target, metadata: str) -> dict[str, Original]:
    return {path: Original(_hexadecimal(row), row.size) for path, row in listed_files(target, metadata).items()}


def conda_originals(prefix: str, record: CondaRecord) -> dict[str, Original]:
    return {path: Original(digest) for path, digest in conda_digests(prefix, record).items()}


def differs(target: Target, path: str, original: Original) -> bool:
    """False for a file that has no recorded hash, is gone or cannot be read."""
    if original.sha256 is None or not target.is_file(path) or not target.may(path, os.R_OK):
        return False
    size = target.size(path) or 0
    if original.size not in (None, size):
        return True
    if size > _LARGEST_HASHED:
        return False
    return hashlib.sha256(target.read_bytes(path, _LARGEST_HASHED)).hexdigest() != original.sha256


def nobodys_copies(target: Target, paths: list[str], lists: Iterable[Mapping[str, Original]]) -> list[str]:
    """Without the files that are just as another package lists them."""
    for listed in lists if paths else ():
        hashed = {path for path in paths if path in listed and listed[path].sha256}
        paths = [path for path in paths if path not in hashed or differs(target, path, listed[path])]
    return paths


def _hexadecimal(listed: Listed) -> str | None:
    algorithm, _, digest = listed.digest.partition("=")
    try:
        return base64.urlsafe_b64decode(f"{digest}==").hex() if algorithm == "sha256" else None
    except ValueError:
        return None
