"""Reads the dependencies of a pyproject.toml: the standard's, with uv's sources, and Poetry's own table."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import TypeVar

from msgspec import Struct, convert, field
from msgspec.structs import replace

from doctor.model.errors import InputError
from doctor.model.names import canonical, required_name
from doctor.model.versions import numbers
from doctor.packages.specification import FileLine, PackageIndex, Specification, parse_wanted, python_constraint

from .documents import line_number, parse_toml, read_document, shaped
from .requirements_file import MOST_FILES, RequirementsReader, beside

_Entry = TypeVar("_Entry")


class _Project(Struct, rename="kebab"):
    name: str = ""
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[str, tuple[str, ...]] = {}
    requires_python: str | None = None
    dynamic: tuple[str, ...] = ()


class _Origin(Struct):
    """An entry of [tool.uv.sources], or the long form of one of Poetry's dependencies."""

    index: str | None = None
    source: str | None = None
    git: str | None = None
    path: str | None = None
    url: str | None = None
    workspace: bool = False
    marker: str | None = None
    markers: str | None = None
    extra: str | None = None
    version: str = "*"
    python: str = "*"
    platform: str | None = None
    extras: tuple[str, ...] = ()
    optional: bool = False

    @property
    def location(self) -> str | None:
        return f"git+{self.git}" if self.git else self.path or self.url or ("." if self.workspace else None)


class _Index(Struct):
    name: str = ""
    url: str | None = None
    explicit: bool = False
    default: bool = False
    priority: str | None = None


class _Uv(Struct, rename="kebab"):
    sources: dict[str, _Origin | tuple[_Origin, ...]] = {}
    index: tuple[_Index, ...] = ()
    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    constraint_dependencies: tuple[str, ...] = ()
    override_dependencies: tuple[str, ...] = ()


class _Poetry(Struct):
    dependencies: dict[str, str | _Origin | tuple[_Origin, ...]] = {}
    source: tuple[_Index, ...] = ()
    extras: dict[str, tuple[str, ...]] = {}


class _Files(Struct):
    file: str | tuple[str, ...] = ()


class _Dynamic(Struct, rename="kebab"):
    optional_dependencies: dict[str, _Files] = {}
    dependencies: _Files = field(default_factory=_Files)


class _Setuptools(Struct):
    dynamic: _Dynamic = field(default_factory=_Dynamic)


class _Tools(Struct):
    uv: _Uv = field(default_factory=_Uv)
    poetry: _Poetry = field(default_factory=_Poetry)
    setuptools: _Setuptools = field(default_factory=_Setuptools)


class _Pyproject(Struct):
    project: _Project | None = None
    tool: _Tools = field(default_factory=_Tools)


def read_pyproject(path: str, environ: Mapping[str, str], extras: Collection[str] = ()) -> Specification:
    """What an install of the project needs with these extras, and with no group."""
    text = read_document(path)
    document = shaped(parse_toml(text, path), _Pyproject, path, "a pyproject.toml")
    project, uv, poetry = document.project or _Project(), document.tool.uv, document.tool.poetry
    dynamic = document.tool.setuptools.dynamic
    files = _all_names(dynamic.dependencies.file)
    if not (poetry.dependencies or files) and (document.project is None or "dependencies" in project.dynamic):
        raise InputError(
            f"{path} does not list its dependencies, and only a build could tell them. "
            f"Name a requirements file in {os.path.dirname(path) or 'this directory'} instead."
        )

    def place(requirement: str) -> FileLine:
        name = re.split(r"[^\w.-]", requirement)[0]
        pattern = rf"""(["']{re.escape(requirement)}["']|^{re.escape(name)}\s*=)"""
        return FileLine(path, line_number(text, pattern))

    chosen = set(map(canonical, extras))
    entries = poetry.dependencies | uv.sources
    origins = {
        canonical(name): tuple(o for o in _all(entry) if not o.extra or canonical(o.extra) in chosen)
        for name, entry in entries.items()
    }
    files += tuple(
        name for entry in _of_extras(dynamic.optional_dependencies, chosen) for name in _all_names(entry.file)
    )
    lines = [*(project.dependencies or _poetry_requirements(poetry, chosen)), *_optional_lines(project, chosen, path)]
    lines = [_relocated(line, origins) for line in lines]
    reader = RequirementsReader(environ)
    specification = reader.read_lines((line, place(line)) for line in lines)
    for name in files:
        specification += reader.read_file(beside(name, FileLine(path)))
    indexes = (*uv.index, *poetry.source)
    specification += Specification(
        constraints=tuple(parse_wanted(line, place(line)) for line in uv.constraint_dependencies),
        overrides=tuple(parse_wanted(line, place(line)) for line in uv.override_dependencies),
        index_url=next((i.url for i in indexes if i.default or i.priority == "default"), uv.index_url),
        extra_index_urls=(*(i.url for i in indexes if i.url and _is_searched(i)), *uv.extra_index_url),
        package_indexes=tuple(_package_indexes(origins, indexes)),
        extras_left_out=tuple(project.optional_dependencies or poetry.extras),
    )
    python = poetry.dependencies.get("python")
    requires_python = project.requires_python or (poetry_constraint(python) if isinstance(python, str) else None)
    return replace(specification, requires_python=python_constraint(requires_python, path))


def with_local_projects(specification: Specification, environ: Mapping[str, str]) -> Specification:
    """A line such as `-e .[gpu]` also brings the dependencies that its directory's pyproject.toml lists."""
    trees = []
    for tree in specification.source_trees:
        if tree.directory:
            with suppress(InputError):
                project = read_pyproject(os.path.join(tree.directory, "pyproject.toml"), environ, tree.extras)
                wanted = tuple(replace(entry, text=_under(tree.marker, entry.text)) for entry in project.wanted)
                specification += replace(project, wanted=wanted, extras_left_out=())
                tree = replace(tree, has_known_dependencies=True)
                trees += [replace(inner, dead_path=None) for inner in project.source_trees]  # pip ignores uv's sources
        trees.append(tree)
    return replace(specification, source_trees=tuple(trees))


def _of_extras(table: Mapping[str, _Entry], extras: Collection[str]) -> list[_Entry]:
    return [entry for extra, entry in table.items() if canonical(extra) in extras]


def _optional_lines(project: _Project, extras: Collection[str], path: str) -> Iterator[str]:
    """An extra may name others, as in `all = ["project[gpu]"]`."""
    pending: list[tuple[str, str | None]] = [(extra, None) for extra in sorted(extras)]
    for extra, marker in islice(pending, MOST_FILES):  # extras may name each other in a circle
        for line in chain(*_of_extras(project.optional_dependencies, [canonical(extra)])):
            if required_name(line) != canonical(project.name):
                yield _under(marker, line)
                continue
            own = parse_wanted(_under(marker, line), FileLine(path))
            pending += [pair for name in sorted(own.requirement.extras) if (pair := (name, own.marker)) not in pending]


def _under(marker: str | None, line: str) -> str:
    requirement, _, own = line.partition(";")
    return f"{requirement} ; {f'({own}) and ({marker})' if own else marker}" if marker else line


def _all(entry: str | _Origin | tuple[_Origin, ...]) -> tuple[_Origin, ...]:
    if isinstance(entry, str):
        return (_Origin(version=entry),)
    return entry if isinstance(entry, tuple) else (entry,)


def _all_names(files: str | tuple[str, ...]) -> tuple[str, ...]:
    return (files,) if isinstance(files, str) else files


def _is_searched(index: _Index) -> bool:
    return not (index.explicit or index.default or index.priority in ("explicit", "default"))


def _relocated(line: str, origins: Mapping[str, tuple[_Origin, ...]]) -> str:
    """A package that comes from a repository or a path must not be looked up on the index by its name."""
    name = required_name(line)
    location = next(filter(None, (origin.location for origin in origins.get(name, ()))), None)
    extras = re.match(r"[\w. -]*(\[.*?\])", line)
    return _under(line.partition(";")[2], f"{name}{extras[1] if extras else ''} @ {location}") if location else line


def _package_indexes(origins: Mapping[str, tuple[_Origin, ...]], indexes: tuple[_Index, ...]) -> Iterator[PackageIndex]:
    urls = {index.name: index.url for index in indexes}
    for name, entries in origins.items():
        for origin in entries:
            if url := urls.get(origin.index or origin.source or ""):
                yield PackageIndex(name, url, origin.marker or _poetry_marker(origin) or None)


def _poetry_requirements(poetry: _Poetry, chosen: Collection[str]) -> Iterator[str]:
    optional = set(map(canonical, chain(*_of_extras(poetry.extras, chosen))))
    for name, entry in poetry.dependencies.items():
        for origin in _all(entry):
            if name != "python" and (not origin.optional or canonical(name) in optional):
                extras = f"[{','.join(origin.extras)}]" if origin.extras else ""
                marker = _poetry_marker(origin)
                yield f"{name}{extras}{poetry_constraint(origin.version)}{f' ; {marker}' if marker else ''}"


def poetry_marker(entry: Mapping[str, object]) -> str:
    """Where the long form of one of Poetry's dependencies applies, as a marker."""
    return _poetry_marker(convert(entry, _Origin))


def _poetry_marker(origin: _Origin) -> str:
    limits = re.findall(r"([<>=!~]+)([^,]+)", poetry_constraint(origin.python))
    parts = [f"python_full_version {operator} '{version}'" for operator, version in limits]
    parts += filter(None, [origin.platform and f"sys_platform == '{origin.platform}'", origin.markers])
    return " and ".join(f"({part})" for part in parts)


def poetry_constraint(constraint: str) -> str:
    """Poetry's "^1.2" as ">=1.2,<2". Alternatives have no such form, and count as no constraint.

    Source: https://python-poetry.org/docs/dependency-specification/
    """
    if "|" in constraint:
        return ""
    limits = []
    for operator, version in re.findall(r"([<>=!~^]*)\s*(\d[^\s,]*)", constraint):
        parts = numbers(version)
        if operator in ("^", "~") and parts:
            first_nonzero = next((index for index, part in enumerate(parts) if part), len(parts) - 1)
            raised = first_nonzero if operator == "^" else min(1, len(parts) - 1)
            limits += [f">={version}", "<" + ".".join(map(str, (*parts[:raised], parts[raised] + 1)))]
        else:
            limits.append(f"{'==' if operator in ('', '=') else operator}{version}")
    return ",".join(limits)
