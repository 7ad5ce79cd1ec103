"""What a project asks pip for, whichever file it says it in."""

import os
import re
from pathlib import Path

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from doctor.model.errors import InputError
from doctor.model.names import canonical


class FileLine(Struct, frozen=True):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class Wanted(Struct, frozen=True, kw_only=True):
    """One requirement that the user wrote."""

    text: str  # PEP 508
    name: str  # canonical
    place: FileLine
    hashes: tuple[str, ...] = ()  # "sha256:..."

    @property
    def requirement(self) -> Requirement:
        return Requirement(self.text)

    @property
    def marker(self) -> str | None:
        marker = self.requirement.marker
        return str(marker) if marker else None

    @property
    def version(self) -> str | None:
        """The one version that it allows, such as "2.9.1+cu126"."""
        exact = (part.version for part in self.requirement.specifier if part.operator in ("==", "==="))
        return next((version for version in exact if "*" not in version), None)

    @property
    def is_pinned(self) -> bool:
        return any(part.operator in ("==", "===") for part in self.requirement.specifier)


class SourceTree(Struct, frozen=True):
    """A directory, repository or archive that would have to be built to tell what it needs."""

    text: str
    name: str | None
    place: FileLine
    directory: str | None = None  # where it is on this machine
    has_known_dependencies: bool = False
    extras: tuple[str, ...] = ()
    marker: str | None = None
    dead_path: str | None = None  # where it should be, if no archive and no project is there

    @property
    def line(self) -> str:
        """For a requirements file in any directory. A directory is installed as editable."""
        if self.directory:
            extras = ",".join(self.extras)
            return f"-e {Path(self.directory).absolute().as_uri()}{f'[{extras}]' if extras else ''}"
        return self.text if "://" in self.text else Path(self.place.file).absolute().parent.joinpath(self.text).as_uri()


class PackageIndex(Struct, frozen=True):
    """The one index that a package must come from."""

    package: str
    url: str
    marker: str | None = None


class Specification(Struct, frozen=True, kw_only=True):
    wanted: tuple[Wanted, ...] = ()
    constraints: tuple[Wanted, ...] = ()
    overrides: tuple[Wanted, ...] = ()
    source_trees: tuple[SourceTree, ...] = ()
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    package_indexes: tuple[PackageIndex, ...] = ()
    find_links: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    no_index: bool = False
    prereleases: bool = False
    with_dependencies: bool = True
    mend_metadata: bool = False  # read old wheels as the installers of their day did; today's refuse some
    requires_python: str | None = None
    extras_left_out: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()  # included files and arguments that are not at hand

    def __add__(self, other: "Specification") -> "Specification":
        return Specification(
            wanted=self.wanted + other.wanted,
            constraints=self.constraints + other.constraints,
            overrides=self.overrides + other.overrides,
            source_trees=self.source_trees + other.source_trees,
            index_url=other.index_url or self.index_url,
            extra_index_urls=self.extra_index_urls + other.extra_index_urls,
            package_indexes=self.package_indexes + other.package_indexes,
            find_links=self.find_links + other.find_links,
            trusted_hosts=self.trusted_hosts + other.trusted_hosts,
            no_index=self.no_index or other.no_index,
            prereleases=self.prereleases or other.prereleases,
            with_dependencies=self.with_dependencies and other.with_dependencies,
            mend_metadata=self.mend_metadata or other.mend_metadata,
            requires_python=self.requires_python or other.requires_python,
            extras_left_out=self.extras_left_out + other.extras_left_out,
            unread=self.unread + other.unread,
        )

    @property
    def index_urls(self) -> tuple[str, ...]:
        urls = (self.index_url, *self.extra_index_urls, *(index.url for index in self.package_indexes))
        return tuple(dict.fromkeys(filter(None, urls)))

    @property
    def lines(self) -> tuple[Wanted | SourceTree, ...]:
        return (*self.wanted, *self.source_trees)

    @property
    def folder(self) -> str | None:
        """Of the first file that it was read from."""
        files = (line.place.file for line in self.lines if os.path.isfile(line.place.file))
        return next((os.path.dirname(os.path.abspath(file)) for file in files), None)

    @property
    def to_build(self) -> tuple[str, ...]:
        return tuple(tree.line for tree in self.source_trees)

    def asking_for(self, name: str) -> Wanted | None:
        return next((entry for entry in (*self.wanted, *self.constraints) if entry.name == name), None)


def python_constraint(text: str | None, path: str) -> str | None:
    try:
        return text if text and SpecifierSet(text) else None
    except InvalidSpecifier:
        raise InputError(f"{path}: {text!r:.80} is not a constraint on Python's version.") from None


def parse_wanted(text: str, place: FileLine, hashes: tuple[str, ...] = ()) -> Wanted:
    try:
        name = Requirement(text).name
    except InvalidRequirement:
        is_condas = re.fullmatch(r"[\w.-]+=[\w.*]+(=\S+)?", text)
        advice = "That is conda's way to write it; pip takes" if is_condas else "Write it as"
        raise InputError(f"{place}: {text[:200]!r} is not a requirement. {advice} `name==version`.") from None
    return Wanted(text=text, name=canonical(name), place=place, hashes=hashes)
