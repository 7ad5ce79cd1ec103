"""Operators, methods and functions on plain values. Only those listed here are run; all are free of side effects."""

import ast
import operator
import re
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from typing import Any, NamedTuple

from packaging.version import Version

from doctor.model.environment import Interpreter
from doctor.model.versions import numbers

from .values import CONTAINERS, UNKNOWN, ExceptionClass, Raised, Special, Standard, StatedVersion, Value, is_plain

_LONGEST = 20_000  # of a text or a container that is computed
_LONGEST_SEARCHED = 200
_WIDE_FORMAT = re.compile(r"\d{4}|\*|[{][^}]*[.\[{]")  # could fill the memory, or reach into an object
MUTATORS = {
    *("add", "append", "clear", "discard", "extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault"),
    *("sort", "update"),
}
_STRUCTURAL_METHODS = frozenset({"append", "copy", "items", "keys", "values"})  # right whatever the items are
_METHODS = {
    *("count", "endswith", "find", "format", "get", "index", "isdigit", "join", "lower", "lstrip", "partition"),
    *("removeprefix", "removesuffix", "replace", "rpartition", "rsplit", "rstrip", "split", "startswith", "strip"),
    *("upper", "findall", "fullmatch", "group", "groups", "match", "search", "union"),
    *_STRUCTURAL_METHODS,
    *MUTATORS,
}
FIELDS = frozenset({"base_version", "major", "micro", "minor", "public", "release"})  # of a version
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mod: operator.mod,
    ast.BitOr: operator.or_,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (all, any, bool, dict, float, frozenset, int, len, list, max)},
    **{function.__name__: function for function in (min, repr, set, sorted, str, tuple, zip, enumerate)},
    **{f"operator.{function.__name__}": function for function in _COMPARISONS.values()},
    **{f"re.{name}": getattr(re, name) for name in ("compile", "findall", "fullmatch", "match", "search", "split")},
    "packaging.version.Version": Version,
    "packaging.version.parse": Version,
}
_MARKERS = {"sys.platform": "sys_platform", "os.name": "os_name", "sys.implementation.name": "implementation_name"}
NOT_INSTALLED = ExceptionClass(("PackageNotFoundError", *(base.__name__ for base in ModuleNotFoundError.__mro__)))


class VersionInfo(NamedTuple):
    major: int
    minor: int
    micro: int
    releaselevel: str = "final"
    serial: int = 0


def standard_value(name: str, python: Interpreter) -> Value:
    """The value of a name such as "sys.platform" on the examined machine."""
    if name == "sys.version_info":
        major, minor, micro = (*numbers(python.version), 0, 0, 0)[:3]
        return VersionInfo(major, minor, micro)
    if name.endswith("metadata.PackageNotFoundError"):
        return NOT_INSTALLED
    if name in _MARKERS:
        return python.markers.get(_MARKERS[name], UNKNOWN)
    return ExceptionClass.built_in(name) or Standard(name)


def compare(kind: type, left: Value, right: Value) -> Value:
    if kind in (ast.Is, ast.IsNot):
        known = not isinstance(left, Special | Standard) and (right is None or isinstance(right, bool))
        return (left is right) == (kind is ast.Is) if known else UNKNOWN
    if kind in (ast.In, ast.NotIn):
        found = _apply(operator.contains, list(right) if isinstance(right, dict) else right, left)
        return found if found is UNKNOWN else found == (kind is ast.In)
    if isinstance(left, StatedVersion) or isinstance(right, StatedVersion):
        return _apply(_COMPARISONS[kind], left, right) if kind in (ast.Eq, ast.NotEq) else UNKNOWN
    return _apply(_COMPARISONS[kind], left, right)


def calculate(kind: type, left: Value, right: Value) -> Value:
    if kind not in _ARITHMETIC or (kind is ast.Mod and _is_wide_format(left)):
        return UNKNOWN
    return _apply(_ARITHMETIC[kind], left, right)


def item(container: Value, key: Value) -> Value:
    if isinstance(container, (str, re.Match, *CONTAINERS)) and (isinstance(key, slice) or is_plain(key)):
        return _attempt(operator.getitem, container, key)
    return UNKNOWN


def call_function(name: str, arguments: list[Value]) -> Value:
    match name, arguments:
        case "map", [Standard(function), list(items) | tuple(items)]:
            return [call_function(function, [one]) for one in items]
        case "str", [Raised() as error]:
            return str(error)
    if name not in _FUNCTIONS or (name.startswith("re.") and _is_long_text(arguments[1:])):
        return UNKNOWN
    return _apply(_FUNCTIONS[name], *arguments)


def call_method(owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    method = getattr(owner, name, None) if name in _METHODS else None
    if method is None or (name == "format" and _is_wide_format(owner)):
        return UNKNOWN
    if isinstance(owner, re.Pattern) and _is_long_text(arguments):
        return UNKNOWN
    merges_tables = name == "update" and not keywords and all(isinstance(one, dict) for one in (owner, *arguments))
    if name in _STRUCTURAL_METHODS or merges_tables or (name == "get" and is_plain(arguments[:1])):
        return _attempt(method, *arguments)
    if not is_plain([owner, keywords]):
        return UNKNOWN
    return _apply(lambda *given: method(*given, **keywords), *arguments)


def _is_wide_format(text: Value) -> bool:
    return isinstance(text, bytes) or (isinstance(text, str) and bool(_WIDE_FORMAT.search(text)))


def _is_long_text(arguments: list[Value]) -> bool:
    return any(isinstance(text, str | bytes) and len(text) > _LONGEST_SEARCHED for text in arguments)


def _apply(function: Callable[..., Any], *arguments: Value) -> Value:
    return _attempt(function, *arguments) if is_plain(arguments) else UNKNOWN


def _attempt(function: Callable[..., Any], *arguments: Value) -> Value:
    """An error here may be the model's own, so it proves nothing."""
    try:
        result: Value = function(*arguments)
    except Exception:
        return UNKNOWN
    if isinstance(result, zip | enumerate | ItemsView | KeysView | ValuesView):
        result = list(result)
    return UNKNOWN if isinstance(result, (str, bytes, *CONTAINERS)) and len(result) > _LONGEST else result
