"""Descriptions of how frameworks and other compiled packages load their code. docs/plugins.md explains the fields."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from doctor.model.loading import When
from doctor.model.snapshot import Failure
from doctor.model.versions import numbers
from doctor.plugins import load_plugins

from .tables import load_table

_PLACEHOLDER = re.compile(r"\{([\w|]+)(?::(digits|major))?\}")


class Versioned(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    since: str = ""
    before: str = ""

    def applies_to(self, version: str) -> bool:
        return numbers(version) >= numbers(self.since) and not (
            self.before and numbers(version) >= numbers(self.before)
        )


class Fact(Struct, frozen=True):
    """Each named group of `pattern` is a fact. The first value found for a name stands."""

    file: str
    pattern: str


class Preload(Struct, frozen=True):
    """The framework loads, from NVIDIA's wheels, the libraries that this Python file names, in that order."""

    file: str
    only_if: str = ""  # a pattern that the file must hold
    borrows: str = ""  # files of another package that serve as well, whatever the Python file says


class _Binding(Versioned, frozen=True, kw_only=True):
    """By keyword only, so that a step's other fields keep their places."""

    lazy: bool = False  # with RTLD_LAZY, a function that nothing defines fails only when it is called


class LoadStep(_Binding, frozen=True):
    system: Literal["linux", "windows", "any"] = "linux"
    only_if: str = ""  # a fact that must be known
    unless: str = ""  # a fact that must not be known
    unless_file: str = ""  # a file that makes the step needless
    add_directory: str = ""  # to those that Windows' loader searches
    load: str = ""
    choose: tuple[str, ...] = ()  # of the files of the first pattern that has any, the newest that loads
    required: bool = False  # it is a fault if `choose` matches no file
    dlopen: tuple[str, ...] = ()  # library names; {a|b} is the fact a, or else b
    preload: Preload | None = None
    caller: str = ""
    when: When = "import"
    share: bool = False
    falls_back_on_path: bool = False  # where Python's search for DLLs fails, it tries Windows' standard one
    rescue: Preload | None = None  # tried where the load fails
    rescue_note: str = ""
    finder: str = ""  # if the framework requires this package, it also looks in wheels and toolkits


class Undeclared(Versioned, frozen=True):
    requires: str  # {name} is a fact
    only_if: str = ""  # a fact that the installed files must show
    beside: str = ""  # a file that must be installed
    unless: dict[str, str] = {}  # variables, each with the value that lifts the limit


class Framework(Struct, frozen=True, forbid_unknown_fields=True):
    label: str
    packages: tuple[str, ...]  # alternatives that fill the same directory, GPU builds first
    module: str
    steps: tuple[LoadStep, ...]
    facts: tuple[Fact, ...] = ()
    parts: tuple[str, ...] = ()  # other packages that hold its native code
    exports: tuple[str, ...] = ()  # how the names of the libraries that its extensions link to begin
    companions: tuple[str, ...] = ()  # packages that fail where their pin on it, or its pin on them, is broken
    undeclared: tuple[Undeclared, ...] = ()
    key: str = ""  # what snapshots call it; by default the heading in the table, or a plugin's `module`
    always_cuda: bool = False
    after: str = ""  # the key of a framework that is imported first, where it is installed
    without_system_libraries: dict[str, str] = {}  # for each of `packages`, its build that needs none
    declares_all_limits: Versioned | None = None  # the releases that import whenever their constraints are met
    fails_on_leftovers: Versioned | None = None  # the releases that fail on what a newer wheel left behind


@cache
def frameworks() -> dict[str, Framework]:
    """By key. A plugin's description replaces a built-in one of the same key."""
    from_plugins = {framework.key or framework.module: framework for framework in described_by_plugins()}
    described = load_table("frameworks", dict[str, Framework]) | from_plugins
    return {key: replace(framework, key=key) for key, framework in described.items()}


def described_by_plugins() -> list[Framework]:
    return _from_plugins()[0]


def failed_descriptions() -> list[Failure]:
    """The plugins whose descriptions could not be loaded."""
    return _from_plugins()[1]


@cache
def _from_plugins() -> tuple[list[Framework], list[Failure]]:
    return load_plugins("doctor.frameworks", Framework)


@cache
def described_packages() -> dict[str, Framework]:
    """Packages that are no frameworks, but whose Python code chooses or opens libraries."""
    return load_table("compiled_packages", dict[str, Framework])


def description_of(package: str) -> Framework | None:
    descriptions = (*frameworks().values(), *described_packages().values())
    return next((description for description in descriptions if matches(package, description.packages)), None)


def fill_in(template: str, facts: Mapping[str, str], environ: Mapping[str, str]) -> str | None:
    """The template with its placeholders replaced, or None where one has no value. Capitals name a variable."""
    text = template
    for placeholder in _PLACEHOLDER.finditer(template):
        values = (environ.get(name) if name.isupper() else facts.get(name) for name in placeholder[1].split("|"))
        value = next(filter(None, values), None)
        if value is None:
            return None
        forms = {None: value, "digits": value.replace(".", ""), "major": value.partition(".")[0]}
        text = text.replace(placeholder[0], forms[placeholder[2]])
    return text


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) if "*" in pattern else name == pattern for pattern in patterns)


def framework_of(package: str) -> str | None:
    """The key of the framework that this package is a build of: "tensorflow" for tensorflow-gpu."""
    return next((key for key, framework in frameworks().items() if matches(package, framework.packages)), None)
