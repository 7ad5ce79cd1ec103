"""Solves with uv, as a throwaway project. uv is told to take wheels only, so no package's code runs."""

import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from doctor.model.errors import DoctorError, InputError
from doctor.model.names import canonical, required_name
from doctor.model.secrets import without_credentials
from doctor.packages.formats.pylock import files_in, parse_pylock
from doctor.packages.index.failures import UNREACHABLE, IndexUnreachable, network_failure
from doctor.packages.index.settings import IndexSettings, merged
from doctor.packages.resolved import Artifact, Resolved, resolve_files
from doctor.packages.specification import FileLine, parse_wanted
from doctor.system.programs import ToolError, ToolTimeout, run_tool

from .solver import Held, NoSolution, SolveRequest

_TIMEOUT = 300.0
_SOLVED_LINE = re.compile(r"(?m)^(?P<pin>\w.*?) *(?:# via (?P<parents>.*))?$")


class UvSolver(Struct, frozen=True, kw_only=True):
    """It keeps no state, so threads may share one."""

    settings: IndexSettings
    environ: Mapping[str, str]
    python: str = sys.executable  # the interpreter to solve for, where a request names no platform
    package_indexes: dict[str, str] = {}  # the one index that each of these packages must come from
    # Source archives that may be chosen, each with its dependencies. uv builds nothing for which it has these.
    sources: dict[str, tuple[str, ...]] = {}
    mended: dict[str, tuple[str, ...]] = {}  # by "name==version", the dependencies of wheels that uv refuses to read
    installed: dict[str, str] = {}  # versions that are there already, and so need nothing more if they are chosen
    listed: frozenset[str] = frozenset()  # the packages whose pages uv has just fetched, and need not fetch again
    scratch: str | None = None
    timeout: float = _TIMEOUT  # of each run of uv

    def solve(self, request: SolveRequest) -> list[Resolved]:
        if not (request.with_dependencies or request.preferences or request.held):  # then one run tells all
            return [resolve_files(*release, found, request.platform) for release, found in self.files(request).items()]
        chosen = self.choose(request)
        files = self.files_of([package for package in chosen if not package.file], request)
        return [
            resolve_files(p.name, p.version, [p.file] if p.file else files[p.name], request.platform, p.requires)
            for p in chosen
        ]

    def choose(self, request: SolveRequest) -> list[Resolved]:
        """The solution's versions and dependencies. Only a package that is given by its URL has its file."""
        if offline := self._offline(request):
            with suppress(IndexUnreachable):
                chosen = offline.choose(request)
                # It passes over a release whose metadata is not in the cache, so it may only confirm a wish.
                if {package.pin for package in chosen} <= {*request.requirements, *request.preferences}:
                    return chosen
        lines = _SOLVED_LINE.findall(self._compile(request, "--annotation-style", "line"))
        parents = {Requirement(pin): via.split(", ") for pin, via in lines}
        held = {package.name for package in request.held}
        packages = []
        for pin in parents:
            name, file = canonical(pin.name), Artifact(url=pin.url) if pin.url else None
            version = file.wheel_version if file else next(iter(pin.specifier)).version
            requires = tuple(canonical(other.name) for other, via in parents.items() if name in via)
            packages.append(Resolved(name=name, version=version, file=file, requires=requires))
        return [package for package in packages if package.name not in held]

    def files_of(self, chosen: Sequence[Resolved], request: SolveRequest) -> dict[str, list[Artifact]]:
        """By name, the files of the releases that were chosen for the request."""
        pins = tuple(f"{package.name}==={package.version}" for package in chosen)
        exact = SolveRequest(requirements=pins, platform=request.platform, as_of=request.as_of)
        found = replace(self, listed=frozenset(package.name for package in chosen)).files(exact)
        return {name: files for (name, _), files in found.items()}

    def files(self, request: SolveRequest, *flags: str) -> dict[tuple[str, str], list[Artifact]]:
        """By name and version, the suitable files of what the request names, without its dependencies."""
        if not request.requirements:
            return {}
        if offline := self._offline(request):
            with suppress(IndexUnreachable):
                return offline.files(request, *flags)
        text = self._compile(replace(request, with_dependencies=False), "--format", "pylock.toml", *flags)
        packages = parse_pylock(msgspec.toml.decode(text), "uv's answer").packages
        return {(p.name, str(p.version or "")): list(map(_with_local_facts, files_in(p))) for p in packages}

    def _offline(self, request: SolveRequest) -> "UvSolver | None":
        """A solver that asks only uv's cache, if that holds the pages. Most mirrors would send each of them anew."""
        is_cached = self.listed and self.listed.issuperset(map(required_name, request.requirements))
        if not (is_cached and self.settings.has_one_server):
            return None
        return replace(self, environ={**self.environ, "UV_OFFLINE": "1"}, listed=frozenset())

    def _compile(self, request: SolveRequest, *flags: str) -> str:
        arguments = ["pip", "compile", "--only-binary", ":all:", "--no-header", "--python", self.python, *flags]
        arguments += ["--resolution", request.resolution]
        settings = self.settings
        if request.platform:
            arguments += ["--python-version", request.platform.python]
            arguments += [] if "--universal" in flags else ["--python-platform", request.platform.uv_name]
        if request.prereleases:
            arguments += ["--prerelease", "allow"]
        if not request.with_dependencies:
            arguments.append("--no-deps")
        if request.as_of:
            arguments += ["--exclude-newer", request.as_of.astimezone().isoformat()]
            settings = replace(settings, find_links=())  # uv would take these files, which have no dates, for any day
        try:
            with tempfile.TemporaryDirectory(prefix="doctor-solve-", dir=self.scratch) as directory:
                arguments += self._write_inputs(request, Path(directory))
                return run_uv(arguments, settings, self.environ, timeout=self.timeout)
        except OSError as error:
            raise DoctorError(f"the requirements could not be solved: {error.strerror or error}.") from None

    def _write_inputs(self, request: SolveRequest, directory: Path) -> list[str]:
        """The arguments that name the files."""
        # In a requirements file, another kind of line could be an option, and choose another index.
        for line in (*request.requirements, *request.constraints, *request.overrides, *request.preferences):
            parse_wanted(line, FileLine("the solver's input"))
        stand_ins = {package: _stand_in(package, directory) for package in request.held}
        demanding = [wheel for package, wheel in stand_ins.items() if wheel and package.requires]
        project = directory / "pyproject.toml"
        project.write_bytes(msgspec.toml.encode(self._project([*request.requirements, *demanding])))
        lists = {
            "constraints": [*request.constraints, *filter(None, stand_ins.values())],
            "overrides": request.overrides,
            "excludes": [package.name for package, wheel in stand_ins.items() if not wheel],
            "output-file": request.preferences,  # uv prefers what an earlier output holds
        }
        (config := directory / "settings.toml").write_bytes(msgspec.toml.encode(self._config()))
        arguments = [str(project), "--config-file", str(config)]
        for option, lines in lists.items():
            if lines:
                (directory / f"{option}.txt").write_text("\n".join(lines), encoding="utf-8")
                arguments += [f"--{option}", str(directory / f"{option}.txt")]
        return arguments

    def _config(self) -> object:
        known = self.sources | self.mended | {f"{name}=={version}": () for name, version in self.installed.items()}
        # Both stand in one file, so that uv cannot be allowed an archive without having its metadata.
        metadata = [_metadata(release, needs) for release, needs in known.items()]
        own = {"dependency-metadata": metadata, "pip": {"no-binary": list(self.sources)}}
        return merged(own, msgspec.toml.decode(self.settings.uv_config))

    def _project(self, requirements: Iterable[str]) -> dict[str, object]:
        names = {url: f"index-{number}" for number, url in enumerate(dict.fromkeys(self.package_indexes.values()))}
        settings = {
            "index": [{"name": name, "url": url, "explicit": True} for url, name in names.items()],
            "sources": {package: {"index": names[url]} for package, url in self.package_indexes.items()},
        }
        project = {"name": "your-requirements", "version": "0", "dependencies": requirements}
        return {"project": project, "tool": {"uv": settings}}


def _metadata(release: str, requirements: Sequence[str]) -> dict[str, object]:
    """Of "name==version", or of every release of "name"."""
    extras = sorted(set(re.findall(r"""extra *== *["']([\w.-]+)""", " ".join(requirements))))
    identity = dict(zip(("name", "version"), release.split("=="), strict=False))
    return {**identity, "requires-dist": requirements, "provides-extras": extras}


def _stand_in(package: Held, directory: Path) -> str | None:
    """A requirement for a wheel that holds nothing but metadata. None where the version is none that a wheel has."""
    try:
        version = Version(package.version)
    except InvalidVersion:
        return None
    stem = f"{package.name.replace('-', '_')}-{version}"
    lines = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in package.requires]
    path = directory / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
    return f"{package.name} @ {path.as_uri()}"


def _with_local_facts(file: Artifact) -> Artifact:
    """A file on this machine gets a URL, which holds in any directory, and its size."""
    url = Path(file.path).absolute().as_uri() if file.path else file.url
    path = url2pathname(urlsplit(url).path) if url and url.startswith("file:") else None
    if path is None or not os.path.isfile(path):
        return file
    return replace(file, url=url, path=None, size=os.path.getsize(path))


def uv_program() -> str:
    """The uv that the doctor depends on."""
    from uv import find_uv_bin

    try:
        return find_uv_bin()
    except FileNotFoundError:
        raise DoctorError("the doctor's own copy of uv is missing. Install the doctor again.") from None


def run_uv(
    arguments: Sequence[str], settings: IndexSettings, environ: Mapping[str, str], *, timeout: float = _TIMEOUT
) -> str:
    """The standard output of `uv ARGUMENTS`, run in the settings' directory. A failure is raised as `solve` does."""
    argv = [uv_program(), *arguments, *settings.uv_arguments()]
    try:
        result = run_tool(argv, timeout=timeout, environ=settings.uv_environ(environ), cwd=settings.directory)
    except ToolTimeout:
        raise IndexUnreachable(f"uv found no answer within {timeout:g} s. Check the network and proxy.") from None
    except ToolError as error:
        raise DoctorError(f"{error}.") from None
    if result.returncode:
        raise uv_failure(result.stderr)
    return result.stdout


def uv_failure(stderr: str) -> DoctorError:
    """The error that a failed run of uv amounts to."""
    lines = [line for line in without_credentials(stderr).splitlines() if line and not line.startswith("warning:")]
    said = "\n".join(f"  {line.strip()}" for line in lines).replace("your-requirements depends on", "you require")
    if "No space left on device" in stderr:
        return DoctorError(f"the disk is full.\n{said}")
    if network_failure(said):
        return IndexUnreachable(f"{UNREACHABLE}.\n{said}")
    if "No solution found" in said:
        refused = map("==".join, re.findall(r"Metadata for `([^`]+)` \(v(\S+)\) could not be parsed", said))
        return NoSolution(said, tuple(re.findall(r"Wheels are required for `([^`]+)`", said)), tuple(refused))
    if re.search(r"Couldn't parse requirement|Unexpected '.*', expected|invalid value", said):
        return InputError(f"uv does not understand the requirements.\n{said}")
    return DoctorError(f"uv failed.\n{said}")
