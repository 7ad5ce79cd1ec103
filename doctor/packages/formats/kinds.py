"""Tells which kind of project file a path is: by what it holds, and else by its name."""

import os
import re
from collections.abc import Mapping
from typing import Literal

from doctor.model.errors import InputError
from doctor.packages.specification import Specification

from .documents import LOCK_LIMIT_MB, read_document
from .pyproject_file import read_pyproject, with_local_projects
from .requirements_file import RequirementsReader

FileKind = Literal["requirements", "pyproject", "wheel lock", "environment", "conda lock", "dockerfile", "compose"]
_BY_CONTENT: tuple[tuple[FileKind, str], ...] = (
    ("wheel lock", r"^(lock-version *=|\[\[package\]\]|\[metadata\])"),
    ("pyproject", r"^\[(project|build-system|tool\.)"),
    ("conda lock", r"^package *:"),
    ("compose", r"^services *:"),
    ("environment", r"^(dependencies|channels) *:"),
    ("dockerfile", r"^ *FROM +[^\s=<>]"),
)
_BY_NAME: tuple[tuple[FileKind, str], ...] = (
    ("wheel lock", r"(uv|poetry)\.lock|pylock.*\.toml"),
    ("pyproject", r".*\.toml"),
    ("conda lock", r".*conda-lock\.ya?ml"),
    ("compose", r".*compose.*\.ya?ml"),
    ("environment", r".*\.ya?ml"),
    ("dockerfile", r".*(docker|container)file.*"),
)
_NOT_READ = r"setup\.(py|cfg)|pipfile(\.lock)?|pixi\.(toml|lock)|pdm\.lock"


def file_kind(path: str) -> FileKind:
    if os.path.isdir(path):
        raise InputError(f"{path} is a directory. Name a file in it, such as requirements.txt or pyproject.toml.")
    name, text = os.path.basename(path).lower(), read_document(path, LOCK_LIMIT_MB)
    if re.fullmatch(_NOT_READ, name):
        raise InputError(f"the doctor does not read {name}. Export its dependencies to a requirements.txt.")
    by_content = (kind for kind, pattern in _BY_CONTENT if re.search(pattern, text, re.MULTILINE | re.IGNORECASE))
    by_name = (kind for kind, pattern in _BY_NAME if re.fullmatch(pattern, name))
    return next(by_content, None) or next(by_name, "requirements")


def read_specification(path: str, environ: Mapping[str, str], directory: str | None = None) -> Specification:
    """Of a requirements file or a pyproject.toml. `directory` is where pip would run."""
    is_pyproject = file_kind(path) == "pyproject"
    reader = RequirementsReader(environ, directory=directory)
    specification = read_pyproject(path, environ) if is_pyproject else reader.read_file(path)
    if not (is_pyproject or specification.wanted or specification.source_trees):
        raise InputError(f"{path} lists no requirements.")
    return with_local_projects(specification, environ)
