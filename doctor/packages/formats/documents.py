"""Reads the text, YAML and TOML files of a project, and says what is wrong with one that cannot be read."""

import json
import re
from typing import TypeVar

import msgspec
import yaml

from doctor.model.errors import InputError

WRITTEN_LIMIT_MB = 1  # for files that people write
LOCK_LIMIT_MB = 20
Shape = TypeVar("Shape")
_OTHER_SYSTEMS_LINE = r"(?m)^[^#\n]*#[ \t]*\[(?:{})\].*"
_OTHER_SYSTEMS = {"linux": "win|win64|osx|arm64|not linux|not unix", "windows": "linux|linux64|unix|osx|arm64|not win"}


def read_document(path: str, limit_mb: int = WRITTEN_LIMIT_MB) -> str:
    """The text, with every line ending in a line feed."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit_mb * 10**6 + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path!r} is not the name of a file.") from error
    if len(data) > limit_mb * 10**6:
        raise InputError(f"{path} is too large: the limit for such a file is {limit_mb} MB.")
    text = data.decode(json.detect_encoding(data), errors="replace")  # PowerShell's `>` writes UTF-16
    if "\0" in text:
        raise InputError(f"{path} is not a text file.")
    return re.sub(r"\r\n?", "\n", text)


def without_other_systems(text: str, system: str) -> str:
    """Blank the lines of a conda file that a selector such as `# [win]` or `sel(win):` keeps for another system."""
    text = re.sub(r"(?m)^([ \t]*- +)sel\((\w+)\) *: +([^#\n]+).*", r"\1\3  # [\2]", text)
    return re.sub(_OTHER_SYSTEMS_LINE.format(_OTHER_SYSTEMS[system]), "", text)


def parse_yaml(text: str, path: str, what: str) -> dict[str, object]:
    """The top-level keys, in lower case."""
    try:
        document = yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line} is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} is not {what}: {'it is empty' if document is None else 'it has no keys at its top'}.")
    return {str(key).lower(): value for key, value in document.items()}


def parse_toml(text: str, path: str) -> dict[str, object]:
    try:
        return dict(msgspec.toml.decode(text))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def shaped(document: object, shape: type[Shape], path: str, what: str) -> Shape:
    try:
        return msgspec.convert(document, shape)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{path} is not {what}: {error}.") from error


def line_number(text: str, pattern: str) -> int | None:
    """The first line, comments aside, in which `pattern` is found. YAML and TOML readers keep no line numbers."""
    found = re.search(rf"(?im)^[^#\n]*?{pattern}", text)
    return text.count("\n", 0, found.start()) + 1 if found else None
