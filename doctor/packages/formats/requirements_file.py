"""Reads what pip takes: a requirements.txt, the pip lines of an environment.yml, or the arguments of `pip install`.

Source: https://pip.pypa.io/en/stable/reference/requirements-file-format/
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from msgspec.structs import replace

from doctor.model.errors import InputError
from doctor.model.names import canonical
from doctor.model.secrets import hide_variables_of
from doctor.packages.docker.dockerfile import Heredoc
from doctor.packages.specification import FileLine, SourceTree, Specification, parse_wanted

from .documents import read_document
from .pip_options import FILE_OPTIONS, INSTALL_OPTIONS, UV_OPTIONS, parse_options

MOST_FILES = 100
MOST_LINES = 5000
_SWITCHES = {
    "--no-index": Specification(no_index=True),
    "--pre": Specification(prereleases=True),
    "--no-deps": Specification(with_dependencies=False),
}
_LOCATION = re.compile(
    r"(?:(?P<name>[\w.-]+(?:\[[^\]]*\])?)\s*@\s*)?(?P<location>\S+?(?:\[[^\[\]]*\])?)(?P<marker>\s+;.*|; .*)?"
)
_LOOKS_LIKE_LOCATION = re.compile(r"[\w+]+://|file:|[.~]|[^;=<>]*[/\\]|[^;=<>]*\.(whl|zip|tar\.gz)$")


class RequirementsReader:
    """`locate` gives what a path in an image was copied from, or None if that is not at hand.

    `directory` is where pip would run.
    """

    def __init__(
        self,
        environ: Mapping[str, str],
        locate: Callable[[str], str | Heredoc | None] | None = None,
        directory: str | None = None,
    ) -> None:
        self._environ, self._locate, self._directory = environ, locate, directory
        self._open_files: list[str] = []
        self._files_read = self._lines_read = 0

    def read_file(self, path: str) -> Specification:
        real_path = os.path.realpath(path)
        if real_path in self._open_files:
            raise InputError(f"{path} includes itself, through -r or -c.")
        self._files_read += 1
        if self._files_read > MOST_FILES:
            raise InputError(f"{path}: the limit is {MOST_FILES} included files.")
        self._open_files.append(real_path)
        specification = self.read_text(read_document(path), path)
        self._open_files.pop()
        return specification

    def read_text(self, text: str, path: str, first_line: int = 1) -> Specification:
        return self.read_lines((line, FileLine(path, first_line + offset)) for offset, line in _logical_lines(text))

    def read_lines(self, lines: Iterable[tuple[str, FileLine]]) -> Specification:
        specification = Specification()
        for line, place in lines:
            self._lines_read += 1
            if self._lines_read > MOST_LINES:
                raise InputError(f"{place.file}: the limit is {MOST_LINES:,} requirements.")
            read = self._read_line(line, place)
            specification = (replace(specification, extra_index_urls=()) if read.index_url else specification) + read
        return specification

    def read_arguments(
        self, words: Sequence[str], place_of: Callable[[str], FileLine], *, is_uv: bool = False
    ) -> Specification:
        """What follows `pip install` or `uv pip install` on a command line."""
        specification = Specification()
        for option, value in parse_options(words, UV_OPTIONS if is_uv else INSTALL_OPTIONS):
            place = place_of(value or option)
            if re.search(r"\$|\*.*\.whl|/\*", value):  # only the build could tell what it stands for
                specification += Specification(unread=(f"{value} ({place})",))
            elif option:
                specification += self._read_option(option, value, place)
            else:
                specification += self._read_requirement(value, place)
        return specification

    def _path_of(self, location: str, place: FileLine) -> str | None:
        """pip looks for a package where it runs. If none is there, the file is meant for a run beside or above it."""
        if location.startswith("file:"):
            location = url2pathname(urlsplit(location).path)
        if re.search(r"://|[${]|^git\+", location):
            return None
        if self._locate:
            return source if isinstance(source := self._locate(location), str) else None
        if not self._open_files:
            return beside(location, place)
        folder = os.path.dirname(self._open_files[0])
        folders = filter(None, (self._directory, folder, os.path.dirname(folder)))
        paths = [beside(location, FileLine(os.path.join(folder, ""))) for folder in folders]
        return next(filter(_is_installable, paths), paths[0])

    def _source_of(self, name: str, place: FileLine) -> str | Heredoc | None:
        return self._locate(name) if self._locate and not self._open_files else beside(name, place)

    def _read_line(self, line: str, place: FileLine) -> Specification:
        hide_variables_of(line, self._environ)
        line = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: self._environ.get(found[1], found[0]), line)
        requirement, *rest = re.split(r"(?:^|\s)(?=--?[a-zA-Z])", line, maxsplit=1)
        try:
            # A backslash is part of a Windows path here, not an escape.
            options = list(parse_options(shlex.split("".join(rest).replace("\\", "\\\\")), FILE_OPTIONS))
        except ValueError as error:
            raise InputError(f"{place}: {error}.") from None
        for option, value in options:
            if option and FILE_OPTIONS.isdisjoint((option, f"{option}=")):
                raise InputError(f"{place}: {option[:40]} is not an option of a requirements file.")
            if not value and f"{option}=" in FILE_OPTIONS:
                raise InputError(f"{place}: {option} needs a value.")
        if requirement.strip():
            hashes = tuple(value for option, value in options if option == "--hash")
            return self._read_requirement(requirement.strip(), place, hashes)
        return sum((self._read_option(option, value, place) for option, value in options), Specification())

    def _read_option(self, option: str, value: str, place: FileLine) -> Specification:
        match option:
            case "--requirement" | "--constraint" if value:
                return self._include(option, value, place)
            case "--editable":
                return self._read_requirement(value, place, is_editable=True)
            case "--index-url":
                return Specification(index_url=value)
            case "--extra-index-url":
                return Specification(extra_index_urls=(value,))
            case "--trusted-host":
                return Specification(trusted_hosts=(value,))
            case "--find-links" if "://" in value:
                return Specification(find_links=(value,))
            case "--find-links" if value:
                paths = (self._source_of(value, place), self._path_of(value, place))
                found = [os.path.abspath(path) for path in paths if isinstance(path, str) and os.path.exists(path)]
                return Specification(find_links=tuple(found[:1]))
        return _SWITCHES.get(option, Specification())

    def _include(self, option: str, name: str, place: FileLine) -> Specification:
        source = None if "://" in name else self._source_of(name, place)
        if source is None:
            return Specification(unread=(f"{name} ({place})",))
        if isinstance(source, Heredoc):
            included = RequirementsReader(self._environ, self._locate).read_text(
                source.text, place.file, source.first_line
            )
        elif os.path.exists(source):
            included = self.read_file(source)
        else:
            raise InputError(f"{place}: {option} names {source}, which does not exist.")
        if option == "--requirement":
            return included
        # Its index options count, and what it includes with -r is installed.
        own = tuple(entry for entry in included.wanted if isinstance(source, Heredoc) or entry.place.file == source)
        wanted = tuple(entry for entry in included.wanted if entry not in own)
        return replace(included, wanted=wanted, constraints=own + included.constraints, source_trees=())

    def _read_requirement(
        self, text: str, place: FileLine, hashes: tuple[str, ...] = (), *, is_editable: bool = False
    ) -> Specification:
        found = _LOCATION.fullmatch(text if "://" in text else text.replace(";", " ;", 1)) or (
            is_editable and re.fullmatch("(?P<name>)(?P<location>.*)(?P<marker>)", text)
        )
        if not found or not (is_editable or found["name"] or _LOOKS_LIKE_LOCATION.match(text)):
            return Specification(wanted=(parse_wanted(text, place, hashes),))
        written, marker = found["location"], (found["marker"] or "").lstrip(" \t;")
        location = re.sub(r"\[[^\]]*\]$", "", written)
        name, _, extras = (found["name"] or f"{_name_in(location) or ''}{written.removeprefix(location)}").partition(
            "["
        )
        path = self._path_of(location, place)
        url = Path(path).absolute().as_uri() if path and "://" not in location else location
        if location.partition("#")[0].endswith(".whl") and "://" in url:
            line = f"{name}{extras and f'[{extras}'} @ {url}{marker and f' ; {marker}'}"
            return Specification(wanted=(parse_wanted(line, place, hashes),))
        tree = SourceTree(
            text=written,
            name=canonical(name) or None,
            place=place,
            directory=os.path.normpath(path) if path and os.path.isdir(path) else None,
            extras=tuple(re.findall(r"[\w.-]+", extras)),
            marker=parse_wanted(f"name ; {marker}", place).marker if marker else None,
            dead_path=os.path.abspath(path) if path and not (self._locate or _is_installable(path)) else None,
        )
        return Specification(source_trees=(tree,))


def _is_installable(path: str) -> bool:
    return any(map(os.path.isfile, (path, os.path.join(path, "setup.py"), os.path.join(path, "pyproject.toml"))))


def beside(name: str, place: FileLine) -> str:
    """The path, where it is relative to the file that names it."""
    return os.path.join(os.path.dirname(place.file), os.path.expanduser(name.replace("\\", "/")))


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its offset, continued lines joined, without comments and without empty lines."""
    start, parts = 0, []
    for offset, line in enumerate([*text.split("\n"), ""]):
        is_continued = line.rstrip().endswith("\\") and not line.lstrip().startswith("#")
        parts.append(line.rstrip().removesuffix("\\") if is_continued else f" {line}")
        if not is_continued:
            if joined := re.sub(r"(^|\s)#.*", "", "".join(parts)).strip():
                yield start, joined
            start, parts = offset + 1, []


def _name_in(location: str) -> str | None:
    """The package that a URL or path holds, as far as its spelling tells."""
    if egg := re.search(r"[#&]egg=([\w.-]+)", location):
        return canonical(egg[1])
    last = unquote(location.partition("#")[0].rstrip("/").rpartition("/")[2])
    if last.endswith(".whl"):
        return canonical(last.partition("-")[0])
    repository = re.match(r"git\+\w+://(?:[^/]*/)+?([\w.-]+?)(?:\.git)?/?(?:[@#]|$)", location)
    return canonical(repository[1]) if repository else None
