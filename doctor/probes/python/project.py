"""Finds a project's environment, and the project whose files say what an environment should hold."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from doctor.model.environment import Interpreter
from doctor.model.names import canonical
from doctor.model.project import Project, ProjectTool
from doctor.target import Target

_VENV_NAMES = (".venv", "venv", "env", ".env")
_CONDA_FILES = ("environment.yml", "environment.yaml")
_PROJECT_FILES = ("pyproject.toml", "pixi.toml", "requirements.txt", *_CONDA_FILES)
_CONDA_HOMES = ("micromamba", ".local/share/mamba", ".conda", "miniforge3", "mambaforge", "miniconda3", "anaconda3")
# Both tools write these two lines together. A TOML parser would take longer than the rest of a diagnosis.
_LOCKED = r'(?m)^\[\[package\]\]\nname = "([^"\n]+)"\nversion = "([^"\n]+)"'
_CONDA_NAME = r"""(?m)^name *: *["']?([\w.+-]+)"""
_LOCK_LIMIT = 64 << 20
_LOCAL_PACKAGE = r'(?m)^source = \{ (?:editable|virtual) = "([^"\n]+)"'
# Where a pyproject.toml or a pixi.toml lists packages.
_DEPENDENCIES = (
    r"/project/dependencies|/(project/optional-dependencies|dependency-groups)/[^/]+"
    r"|/tool/uv/(dev|constraint|override)-dependencies|/tool/poetry/(dev-|group/[^/]+/)?dependencies"
    r"|(/tool/pixi)?(/feature/[^/]+)?/(pypi-)?dependencies"
)
# The name that starts a requirement, or an item of an environment.yml.
_NAME = r"(?m)^[ \t]*(?:- +[\"']?)?(?:[\w/-]+::)?(\w[\w.-]*)(?![\w.:/+-])"
_INCLUDED = r"(?m)^[ \t-]*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)"


def find_environment(target: Target, directory: str) -> str | None:
    """The prefix of the environment of the project that `directory` lies in."""
    for project in _enclosing(target, directory):
        for prefix in _environments_of(target, project):
            if target.exists(os.path.join(prefix, "pyvenv.cfg")) or target.exists(os.path.join(prefix, "conda-meta")):
                return prefix
    return None


def probe_project(target: Target, python: Interpreter, directory: str) -> Project | None:
    """The project that this environment belongs to: the one that it lies in, or else the one around `directory`."""
    if not python.prefix or python.kind == "system":
        return None
    prefix = target.real_path(python.prefix)
    holder = os.path.dirname(python.prefix).removesuffix(os.path.join(os.sep, ".pixi", "envs"))
    for project in dict.fromkeys([holder, *_enclosing(target, directory)]):
        is_its_own = prefix in map(target.real_path, _environments_of(target, project))
        if (is_its_own or project == holder) and (found := _describe(target, python, project, is_its_own)):
            return found
    return None


def locked_versions(target: Target, lock: str) -> dict[str, tuple[str, ...]]:
    """The versions of each package in a uv.lock or a poetry.lock."""
    return versions_in_lock(target.read_text(lock, _LOCK_LIMIT))


def versions_in_lock(text: str) -> dict[str, tuple[str, ...]]:
    versions: dict[str, tuple[str, ...]] = {}
    for name, version in re.findall(_LOCKED, text):
        versions[canonical(name)] = (*versions.get(canonical(name), ()), version)
    return versions


def member_files(target: Target, lock: str) -> list[str]:
    """The pyproject.toml beside a lock, and then those of the workspace's members that lie below it."""
    members = re.findall(_LOCAL_PACKAGE, target.read_text(lock, _LOCK_LIMIT))
    inside = [member for member in members if not (member.startswith("..") or os.path.isabs(member))]
    paths = (os.path.join(os.path.dirname(lock), member, "pyproject.toml") for member in (".", *inside))
    return list(filter(target.is_file, dict.fromkeys(map(os.path.normpath, paths))))


def declarations(table: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any, int | str]]:
    """Each package that a project's TOML names: its name, the list or table that holds it, and its key there."""
    for key, value in table.items():
        is_list_of_packages = re.fullmatch(_DEPENDENCIES, f"{path}/{key}")
        if is_list_of_packages and isinstance(value, list):
            names = (re.match(_NAME, line) if isinstance(line, str) else None for line in value)
            yield from ((canonical(name[1]), value, index) for index, name in enumerate(names) if name)
        elif is_list_of_packages and isinstance(value, Mapping):
            yield from ((canonical(name), value, name) for name in value)
        elif isinstance(value, Mapping):
            yield from declarations(value, f"{path}/{key}")


def _declared(target: Target, files: list[str]) -> tuple[str, ...]:
    names: set[str] = set()
    for path in files:  # it grows by the files that these include
        text = target.read_text(path)
        if path.endswith(".toml"):
            with suppress(msgspec.DecodeError):  # the project's own tool will say so
                names.update(name for name, _, _ in declarations(msgspec.toml.decode(text)))
        else:
            names.update(map(canonical, re.findall(_NAME, text)))
            included = (
                target.real_path(os.path.join(os.path.dirname(path), name)) for name in re.findall(_INCLUDED, text)
            )
            files += [other for other in included if other not in files]
    return tuple(sorted(names))


def _enclosing(target: Target, directory: str) -> Iterator[str]:
    """The directory, and then the nearest project around it, and any uv workspace that this is a member of."""
    directory = target.absolute(directory)
    yield directory
    marks: tuple[str, ...] = ("uv.lock",) if _has_any(target, directory, _PROJECT_FILES) else _PROJECT_FILES
    while directory != (directory := os.path.dirname(directory)):
        if _has_any(target, directory, marks):
            yield directory
            marks = ("uv.lock",)


def _has_any(target: Target, directory: str, names: tuple[str, ...]) -> bool:
    return any(target.is_file(os.path.join(directory, name)) for name in names)


def _environments_of(target: Target, project: str) -> Iterator[str]:
    """Where its environment may be, the likeliest place first."""
    if target.is_file(os.path.join(project, "pyproject.toml")):
        if moved := target.environ.get("UV_PROJECT_ENVIRONMENT"):
            yield os.path.join(project, moved)
        yield os.path.join(project, ".venv")
        yield from _poetry_environments(target, project)
    yield os.path.join(project, ".pixi", "envs", "default")
    yield from target.glob(project, ".pixi/envs/*")
    yield from (os.path.join(project, name) for name in _VENV_NAMES)
    for file in _CONDA_FILES:
        if named := re.search(_CONDA_NAME, target.read_text(os.path.join(project, file))):
            yield from _conda_environments(target, named[1])


def _poetry_environments(target: Target, project: str) -> list[str]:
    """Poetry names each for a hash of the project's path, as `generate_env_name` in its env_manager.py does."""
    if not target.is_file(os.path.join(project, "poetry.lock")):
        return []
    import base64
    import hashlib

    digest = hashlib.sha256(os.fsencode(os.path.normcase(target.real_path(project)))).digest()
    code = base64.urlsafe_b64encode(digest).decode()[:8]
    place = _poetry_place(target)
    environments = target.glob(place, f"*-{code}-py*")
    chosen = re.search(rf'-{code}"?\]\s+minor = "([\d.]+)"', target.read_text(os.path.join(place, "envs.toml")))
    return sorted(environments, key=lambda path: not (chosen and path.endswith(f"-py{chosen[1]}")))


def _poetry_place(target: Target) -> str:
    environ, home = target.environ, target.home
    config = target.os.config_directory(environ, home)
    cache = os.path.join(
        target.os.cache_directory(environ, home), "pypoetry" if target.os.is_unix else r"pypoetry\Cache"
    )
    text = target.read_text(os.path.join(environ.get("POETRY_CONFIG_DIR") or f"{config}/pypoetry", "config.toml"))
    settings = dict(re.findall(r'(?m)^(cache-dir|path) = "(.*)"', text))
    cache = environ.get("POETRY_CACHE_DIR") or settings.get("cache-dir") or cache
    place = environ.get("POETRY_VIRTUALENVS_PATH") or settings.get("path") or os.path.join("{cache-dir}", "virtualenvs")
    return re.sub("^~", lambda _: home, place.replace("{cache-dir}", cache))


def _conda_environments(target: Target, name: str) -> Iterator[str]:
    environ, home = target.environ, target.home
    for variable in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS"):
        yield from (os.path.join(place, name) for place in environ.get(variable, "").split(os.pathsep) if place)
    roots = [environ.get("MAMBA_ROOT_PREFIX"), os.path.dirname(os.path.dirname(environ.get("CONDA_EXE", "")))]
    roots += [*(os.path.join(home, root) for root in _CONDA_HOMES), "/opt/conda"]
    yield from (os.path.join(root, "envs", name) for root in roots if root)
    registered = target.read_text(os.path.join(home, ".conda", "environments.txt")).splitlines()
    yield from (prefix for prefix in map(str.strip, registered) if os.path.basename(prefix) == name)


def _describe(target: Target, python: Interpreter, project: str, is_its_own: bool) -> Project | None:
    """`is_its_own` is False for an environment that only lies in the project's directory."""

    def first(tool: ProjectTool, *names: str) -> Project | None:
        paths = filter(target.is_file, (os.path.join(project, name) for name in names))
        return next((Project(tool=tool, file=path, declared=_declared(target, [path])) for path in paths), None)

    if f"{os.sep}.pixi{os.sep}" in python.prefix:
        return first("pixi", "pixi.toml", "pyproject.toml")
    if python.kind == "conda":
        return first("conda", *_CONDA_FILES) or first("pip", "requirements.txt")
    pyproject = os.path.join(project, "pyproject.toml")
    tools: tuple[ProjectTool, ...] = ("uv", "poetry") if python.kind == "uv" else ("poetry", "uv")
    for tool in tools if is_its_own and target.is_file(pyproject) else ():
        if target.is_file(lock := os.path.join(project, f"{tool}.lock")):
            has_tool = tool == "uv" or target.which(tool) or target.which(tool, [f"{target.home}/.local/bin"])
            locked, declared = locked_versions(target, lock), _declared(target, member_files(target, lock))
            return Project(tool=tool, file=pyproject, tool_missing=not has_tool, locked=locked, declared=declared)
    return first("pip", "requirements.txt")
