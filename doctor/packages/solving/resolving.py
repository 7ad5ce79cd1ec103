"""Finds what pip would install for a specification, source archives included, and builds none of them.

Left to itself, uv either builds a source archive to learn its dependencies, or passes over it in silence and takes
older versions that no real install would get. So each archive that stands in its way is allowed by name, with the
dependencies that are read from the archive's files.
"""

import html
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Literal
from urllib.parse import urljoin

from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from doctor.model.names import required_name
from doctor.packages.index.files import IndexFiles
from doctor.packages.index.settings import IndexSettings, read_index_settings
from doctor.packages.index.source_archives import SourceFacts, read_source_archive
from doctor.packages.platforms import Platform
from doctor.packages.resolved import Artifact, Resolved, resolve_files
from doctor.packages.specification import Specification
from doctor.rules.packages.requirements import allows

from .solver import Held, NoSolution, SolveRequest
from .uv import UvSolver

_MOST_ROUNDS = 30
_NAMES_AT_ONCE = 25


def resolve(
    specification: Specification,
    platform: Platform,
    environ: Mapping[str, str],
    *,
    installed: Iterable[Resolved] = (),
    preferences: Iterable[str] = (),
    as_of: datetime | None = None,
) -> list[Resolved]:
    """The packages that would be added. Those `installed`, and `preferences`, hold wherever the requirements allow."""
    if not specification.wanted:
        return []
    versions, held = {}, []
    for package in filter(_is_seen_by_pip, installed):
        entry = specification.asking_for(package.name)
        if re.fullmatch(r"\d+(\.\d+)*", package.version):
            versions[package.name] = package.version
        elif not entry or (
            allows(entry.requirement.specifier, package.version) and (package.version or not entry.is_pinned)
        ):
            held.append(Held(package.name, version=""))  # the index need not have this build, and any limit passes
    preferred = dict(pin.split("==", 1) for pin in preferences) | versions
    request = SolveRequest(
        requirements=tuple(entry.text for entry in specification.wanted),
        constraints=tuple(entry.text for entry in specification.constraints),
        overrides=tuple(entry.text for entry in specification.overrides),
        held=tuple(held),
        preferences=tuple(f"{name}=={version}" for name, version in preferred.items()),
        platform=platform,
        as_of=as_of,
        prereleases=specification.prereleases,
        with_dependencies=specification.with_dependencies,
    )
    solver = replace(solver_for(specification, platform, environ), installed=versions)
    return _Resolution(specification, platform, solver, request).packages()


def look_up(
    specification: Specification,
    platform: Platform,
    environ: Mapping[str, str],
    *,
    as_of: datetime | None = None,
    resolution: Literal["highest", "lowest"] = "highest",
) -> dict[str, Resolved]:
    """Each line's own release, by name, with no regard to dependencies. A line that the index cannot meet has none."""
    lines = tuple(entry.text for entry in specification.wanted if not entry.requirement.url)
    request = SolveRequest(requirements=lines, platform=platform, as_of=as_of, resolution=resolution)
    return _releases(solver_for(specification, platform, environ), request)


def _releases(solver: UvSolver, request: SolveRequest) -> dict[str, Resolved]:
    # With metadata at hand for every name, uv may choose source archives, and builds none.
    solver = replace(solver, sources={}, mended=dict.fromkeys(map(required_name, request.requirements), ()))
    try:
        found = solver.files(request, "--only-binary", ":none:").items()
        return {name: resolve_files(name, version, files, request.platform) for (name, version), files in found}
    except NoSolution as failure:
        lacking = re.findall(r"you require ([\w.-]+)", failure.reason)
        rest = sorted(solver.mended.keys() - lacking)
        if len(rest) == len(solver.mended):
            raise
    # uv names one lacking release in each run, so the next runs are kept short.
    releases: dict[str, Resolved] = {}
    for names in (rest[start : start + _NAMES_AT_ONCE] for start in range(0, len(rest), _NAMES_AT_ONCE)):
        lines = tuple(line for line in request.requirements if required_name(line) in names)
        releases |= _releases(solver, replace(request, requirements=lines))
    return releases


def solve_with_archives(solver: UvSolver, request: SolveRequest, platform: Platform) -> list[Resolved]:
    """As `solver.solve`, but with the source archives that stand in its way."""
    request = replace(request, platform=platform)
    return _Resolution(Specification(), platform, solver, request).packages()


def as_written(specification: Specification, platform: Platform, installed: Iterable[Resolved]) -> tuple[Resolved, ...]:
    """What can be told with no index: the packages whose lines give their version, or whose index their build."""
    packages = {package.name: package for package in installed}
    for entry in specification.wanted:
        requirement = entry.requirement
        if not platform.meets(entry.marker):
            continue
        own = [i.url for i in specification.package_indexes if i.package == entry.name and platform.meets(i.marker)]
        index = next(filter(None, (*own, specification.index_url, *specification.extra_index_urls)), None)
        if requirement.url:
            file = Artifact(url=requirement.url)
            packages[entry.name] = Resolved(name=entry.name, version=file.wheel_version, file=file)
        elif entry.version:
            packages[entry.name] = Resolved(name=entry.name, version=entry.version, index=index)
        else:
            index = next(iter(own), specification.index_url)
            packages.setdefault(entry.name, Resolved(name=entry.name, version="", index=index))
    return tuple(packages.values())


def solver_for(specification: Specification, platform: Platform, environ: Mapping[str, str]) -> UvSolver:
    indexes = {index.package: index.url for index in specification.package_indexes if platform.meets(index.marker)}
    return UvSolver(settings=index_settings_for(specification, environ), environ=environ, package_indexes=indexes)


def index_settings_for(
    specification: Specification, environ: Mapping[str, str], project: str | None = None
) -> IndexSettings:
    """The user's settings, with the options of the file on top, as pip combines them."""
    settings = read_index_settings(environ, project=project or specification.folder)
    links = (link if "://" in link else os.path.abspath(link) for link in settings.find_links)
    return replace(
        settings,
        index_url=specification.index_url or settings.index_url,
        # An index that a requirements file names takes the place of all that pip was given.
        extra_index_urls=specification.extra_index_urls
        + (() if specification.index_url else settings.extra_index_urls),
        find_links=(*specification.find_links, *links),
        trusted_hosts=specification.trusted_hosts + settings.trusted_hosts,
        no_index=specification.no_index or settings.no_index,
    )


def index_files_for(specification: Specification, environ: Mapping[str, str]) -> IndexFiles:
    return IndexFiles(index_settings_for(specification, environ), environ)


def _is_seen_by_pip(package: Resolved) -> bool:
    """conda has libraries with the names of Python packages, such as its graphviz."""
    return not package.conda_name or package.requires is None or "python" in package.requires


class _Resolution:
    def __init__(
        self, specification: Specification, platform: Platform, solver: UvSolver, request: SolveRequest
    ) -> None:
        self._specification, self._platform, self._solver, self._request = specification, platform, solver, request
        self._files = IndexFiles(solver.settings, solver.environ)
        self._archives: dict[str, SourceFacts | None] = {}  # by pin; None where it has a wheel
        self._has_wheel: set[str] = set()

    def packages(self) -> list[Resolved]:
        if self._specification.mend_metadata:  # else a preferred release without a wheel is passed over
            self._learn([pin for pin in self._request.preferences if required_name(pin) not in self._solver.installed])
        choices = self._settle_on_newest() if self._request.as_of else self._settle()
        while self._allow_what_holds_back(choices):
            choices = self._settle()
        return self._with_files([c for c in choices if self._solver.installed.get(c.name) != c.version])

    def _choose(self, *more: str) -> list[Resolved]:
        return self._solver.choose(replace(self._request, requirements=(*self._request.requirements, *more)))

    def _choose_alone(self, requirements: Iterable[str], sources: Iterable[str]) -> list[Resolved]:
        """The releases that these get with no regard to dependencies, where only `sources` come as archives."""
        request = replace(self._request, requirements=tuple(requirements), preferences=(), with_dependencies=False)
        return replace(self._solver, sources=dict.fromkeys(sources, ())).choose(request)

    def _settle_on_newest(self) -> list[Resolved]:
        """Old days have many source archives. Held to the newest releases, uv names each and tries no others."""
        plain = tuple(entry.text for entry in self._specification.wanted if not entry.requirement.url)
        newest = _releases(self._solver, replace(self._request, requirements=plain, preferences=(), held=()))
        self._learn([package.pin for package in newest.values() if package.is_source])
        while True:
            try:
                return self._settle([package.pin for package in newest.values()])
            except NoSolution as conflict:
                if not newest:
                    raise
                limited = newest.keys() & re.findall(r"depends on ([\w.-]+)", conflict.reason)
                newest = {name: package for name, package in newest.items() if limited and name not in limited}

    def _settle(self, pins: Sequence[str] = ()) -> list[Resolved]:
        """Solve again until the dependencies of every source archive in the answer are part of it."""
        for _ in range(_MOST_ROUNDS):
            before = self._solver
            try:
                choices = self._choose(*pins)
            except NoSolution as failure:
                if self._overcome(failure):
                    continue
                raise
            self._learn([choice.pin for choice in choices if choice.name in before.sources])
            if self._solver == before:
                return choices
        raise NoSolution(f"  No answer after {_MOST_ROUNDS} rounds over the sources of {', '.join(before.sources)}.")

    def _overcome(self, failure: NoSolution) -> bool:
        """Allow the source archives, and mend the metadata, that stood in the way. False if there were none."""
        solver = self._solver
        sources = {name: () for name in failure.source_only if name not in (*solver.sources, *self._has_wheel)}
        mended = {}
        for pin in failure.refused if self._specification.mend_metadata else ():
            alone = replace(self._request, requirements=(pin,), preferences=(), held=(), with_dependencies=False)
            (package,) = solver.solve(alone)
            if package.file and (requirements := read_source_archive(package.file, self._files).requirements):
                mended[pin] = requirements
        self._solver = replace(solver, sources=solver.sources | sources, mended=solver.mended | mended)
        return self._solver != solver

    def _learn(self, pins: Sequence[str]) -> None:
        """Allow those of the releases that have only a source archive, with what it needs."""
        unread = tuple(pin.replace("==", "===") for pin in pins if pin not in self._archives)
        request = SolveRequest(requirements=unread, platform=self._platform, as_of=self._request.as_of)
        archives = {p.pin: p.file for p in _releases(self._solver, request).values() if p.is_source and p.file}
        with ThreadPoolExecutor(8) as pool:
            facts = pool.map(lambda file: read_source_archive(file, self._files), archives.values())
            self._archives |= dict(zip(archives, facts, strict=True))
        sources = dict(self._solver.sources)
        for pin in pins:
            name = required_name(pin)
            if archive := self._archives.setdefault(pin, None):
                sources[name] = archive.requirements or ()
            elif sources.pop(name, None) is not None:  # another release of it stood in the way, and this has a wheel
                self._has_wheel.add(name)
        self._solver = replace(self._solver, sources=sources)

    def _allow_what_holds_back(self, choices: Sequence[Resolved]) -> bool:
        """Allow the archives for whose sake an older version of a package that the user named was taken."""
        preferred = {pin.partition("==")[0] for pin in self._request.preferences}
        chosen = {c.name: c.version for c in choices if c.name not in preferred and not c.file}
        free = [
            entry.text
            for entry in self._specification.wanted
            if chosen.get(entry.name) and not entry.is_pinned and entry.name not in self._solver.sources
        ]
        if not free:
            return False
        newer = self._choose_alone(free, self._solver.sources)
        with suppress(NoSolution):  # the newest release may have no wheel, or no source archive
            newer += self._choose_alone(free, sources=chosen)
        before = self._solver
        for pin in {c.pin for c in newer if Version(c.version) > Version(chosen[c.name])}:
            for _ in range(_MOST_ROUNDS):
                try:
                    self._choose(pin)
                    break
                except NoSolution as failure:
                    if not self._overcome(failure):
                        break
        return self._solver != before

    def _with_files(self, added: Sequence[Resolved]) -> list[Resolved]:
        # uv would download a wheel whole to write its hash, where a link gives none.
        files = {choice.name: [choice.file] for choice in added if choice.file}
        files |= _linked_wheels(self._specification.find_links, added, self._platform, self._files)
        files |= self._solver.files_of([choice for choice in added if choice.name not in files], self._request)
        packages = []
        for choice in added:
            allowed = self._as_hashed(choice.name, files[choice.name])
            package = resolve_files(choice.name, choice.version, allowed, self._platform, choice.requires)
            if archive := self._archives.get(package.pin):
                known = None if archive.requirements is None else package.requires
                package = replace(package, languages=archive.languages, requires=known, modules=archive.modules)
            packages.append(package)
        return packages

    def _as_hashed(self, name: str, files: list[Artifact]) -> list[Artifact]:
        """pip takes only a file whose hash the requirement lists, if it lists any."""
        entry = self._specification.asking_for(name)
        if not entry or not any(text.startswith("sha256:") for text in entry.hashes):
            return files
        if allowed := [f for f in files if "sha256" not in f.hashes or f"sha256:{f.hashes['sha256']}" in entry.hashes]:
            return allowed
        raise NoSolution(
            f"  {entry.place} lists no hash of {files[0].filename}, which is the file for {self._platform.label}."
        )


def _linked_wheels(
    pages: Iterable[str], choices: Sequence[Resolved], platform: Platform, files: IndexFiles
) -> dict[str, list[Artifact]]:
    versions = {choice.name: choice.version for choice in choices}
    found: dict[str, list[Artifact]] = {}
    for page in pages:
        text = (files.download(page) or b"").decode(errors="replace") if page.startswith("http") else ""
        for link in re.findall(r"""href=["']([^"'#]+\.whl)["']""", text):
            file = Artifact(url=urljoin(page, html.unescape(link)))
            with suppress(InvalidWheelFilename):
                name, version, *_ = parse_wheel_filename(file.filename)
                if versions.get(name) == str(version) and platform.accepts(file.filename):
                    found.setdefault(name, []).append(file)
    return found
