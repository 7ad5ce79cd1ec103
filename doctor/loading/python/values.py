"""The values with which the model computes. Beside these there are plain ones: numbers, text and containers."""

import builtins
import re
from collections.abc import Callable
from enum import Enum
from types import EllipsisType
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from doctor.model.imports import ImportFault, ImportProblem, ImportStep

from .finder import Module

Value: TypeAlias = (
    "str | bytes | int | float | complex | EllipsisType | slice | Version | re.Pattern[str] | re.Match[str]"
    "| tuple[Value, ...] | list[Value] | set[Value] | frozenset[Value] | dict[Value, Value]"
    "| Special | Symbolic | Module | Raised | None"
)


class Special(Enum):
    UNKNOWN = "it is there, and only running the code would tell its value"
    MAYBE = "only running the code would tell whether it is there"
    ABSENT = "it is certainly not there"


UNKNOWN, MAYBE, ABSENT = Special.UNKNOWN, Special.MAYBE, Special.ABSENT


class StatedVersion(str):
    """A `__version__` taken from the metadata. The real one may be of a class that orders differently, as torch's."""


class Symbolic(Struct, frozen=True):
    """Stands for an object that the model does not make."""


class Standard(Symbolic, frozen=True):
    """Something of the standard library or of `packaging`, by its full name, such as "os.environ.get"."""

    name: str


class Deferred(Symbolic, frozen=True, eq=False):
    """A value that is computed only if somebody asks for it."""

    compute: Callable[[], Value]
    source: tuple[str, str] | None = None  # for an imported name: the module, and the name there


class Method(Symbolic, frozen=True, eq=False):
    """Of a plain value."""

    owner: Value
    name: str


class ExceptionClass(Symbolic, frozen=True):
    names: tuple[str, ...]  # its own, then those of its bases

    @classmethod
    def built_in(cls, name: str) -> "ExceptionClass | None":
        found = getattr(builtins, name, None)
        lineage = found.__mro__ if isinstance(found, type) and issubclass(found, BaseException) else ()
        return cls(tuple(base.__name__ for base in lineage)) if lineage else None


class Raised(Exception):
    """An exception that the examined code certainly raises. It is also the value of that exception."""

    def __init__(self, kind: ExceptionClass, fault: ImportFault, scope: object = None) -> None:
        self.kind, self.fault = kind, fault
        self.scope = scope  # the variables of the last frame that the chain names

    @classmethod
    def of(cls, name: str, problem: ImportProblem, text: str, /, **fields: Any) -> "Raised":
        kind = ExceptionClass.built_in(name) or ExceptionClass((name,))
        return cls(kind, ImportFault(problem=problem, message=f"{name}: {text}", **fields))

    @classmethod
    def no_module(cls, name: str) -> "Raised":
        return cls.of("ModuleNotFoundError", "no-module", f"No module named '{name}'", module=name)

    @classmethod
    def no_name(cls, kind: str, text: str, module: Module, name: str, advice: str | None = None) -> "Raised":
        path = module.path or None
        return cls.of(kind, "no-name", text, module=module.name, name=name, module_path=path, advice=advice)

    def through(self, step: ImportStep, scope: object = None) -> "Raised":
        return Raised(self.kind, replace(self.fault, chain=(step, *self.fault.chain)), scope)

    def __str__(self) -> str:
        return self.fault.message.partition(": ")[2]


class Unknowable(Exception):
    """What the code does from here on cannot be told."""


_SIMPLE = (str, bytes, int, float, type(None), Version, re.Pattern, re.Match)
CONTAINERS = (tuple, list, set, frozenset, dict)
MUTABLE = (list, set, dict)


def is_plain(value: object) -> bool:
    """Whether the doctor's own Python may compute with it: nothing in it is unknown."""
    if isinstance(value, _SIMPLE):
        return True
    if isinstance(value, dict) and not all(map(is_plain, value.values())):
        return False
    return isinstance(value, CONTAINERS) and all(map(is_plain, value))


def truth(value: Value) -> bool | None:
    if isinstance(value, Special | Standard):
        return None
    return bool(value)
