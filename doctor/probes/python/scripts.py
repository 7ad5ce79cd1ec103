"""Reads the scripts and notebooks that the user names."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from doctor.model.errors import InputError
from doctor.model.imports import ImportStep
from doctor.target import Target

_LARGEST = {".ipynb": 256 << 20, ".py": 16 << 20, ".pyw": 16 << 20, "": 16 << 20}
_CELL_OF_PYTHON = r"\s*(?!%%)\S|\s*%%(?:time|capture)\b"
_MAGIC = r"(?m)^([ \t]*)(?:[\w, ]+= *)?[%!].*"
_INSTALLS = r"(?m)^\s*[%!].*\b(?:pip3?|conda|mamba|uv)\b.*\b(?:install|add)\b"


class Script(NamedTuple):
    path: str
    code: bytes
    cells: tuple[tuple[int, int], ...] = ()  # of a notebook: the number of each code cell, and the lines before it
    installs: bool = False  # it installs packages itself, so nobody knows what it will find

    def placed(self, step: ImportStep) -> ImportStep:
        """A step in a notebook, with its line counted within its cell."""
        earlier = [cell for cell in self.cells if cell[1] < step.line]
        if step.path != self.path or not earlier:
            return step
        return replace(step, cell=earlier[-1][0], line=step.line - earlier[-1][1])


class _Cell(msgspec.Struct):
    cell_type: str
    source: list[str] | str = ""


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def read_scripts(target: Target, names: Sequence[str]) -> list[Script]:
    """Raises InputError. Beside an image, a script may be one of its files or one of this machine's."""
    return [
        _read(target if target.exists(target.absolute(name)) else target.host, name) for name in dict.fromkeys(names)
    ]


def _read(target: Target, name: str) -> Script:
    path, suffix = target.absolute(name), os.path.splitext(name)[1].lower()
    if not target.exists(path):
        raise InputError(f"{name} does not exist.")
    if not target.is_file(path) or suffix not in _LARGEST:
        raise InputError(f"{name} is not a Python script or a notebook. To name an environment, use --python.")
    if not target.may(path, os.R_OK):
        raise InputError(f"you may not read {name}.")
    if (target.size(path) or 0) > _LARGEST[suffix]:
        raise InputError(f"{name} is larger than {_LARGEST[suffix] >> 20} MB, which is the limit.")
    content = target.read_bytes(path, _LARGEST[suffix])
    if b"\0" in content:
        raise InputError(f"{name} is binary or saved as UTF-16, so Python cannot run it. Save it as UTF-8.")
    if suffix != ".ipynb":
        return Script(path, content)
    try:
        return notebook_script(path, content)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{name} is not a notebook that Jupyter could open: {error}") from None


def notebook_script(path: str, content: bytes) -> Script:
    notebook = msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=_Notebook)
    lines: list[str] = []
    cells, installs = [], False
    for number, cell in enumerate(notebook.cells, 1):
        text = "".join(cell.source).replace("\r\n", "\n").replace("\r", "\n")
        if cell.cell_type == "code":
            installs = installs or bool(re.search(_INSTALLS, text))
            if re.match(_CELL_OF_PYTHON, text):
                cells.append((number, len(lines)))
                lines += re.sub(_MAGIC, r"\1pass", text).split("\n")
    return Script(path, "\n".join(lines).encode(), tuple(cells), installs)
