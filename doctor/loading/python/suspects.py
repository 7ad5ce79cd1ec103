"""The cheap scan for statements that use an attribute which another package's module lacks, such as `np.float_`."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from .finder import Module
from .frame import Frame
from .source import ImportLine
from .values import ABSENT, Deferred, Value

Peek = Callable[[Module, str, Frame], Value]


def suspect_statements(frame: Frame, imports: Iterable[ImportLine], peek: Peek) -> list[int]:
    """`imports` are the module's plain ones, and `frame` holds what its other statements have bound."""
    source = frame.names.source
    bound = dict(_modules_bound_by(imports, frame)) | frame.variables
    modules = {alias: module for alias, value in bound.items() if value and (module := _judged_module(value, frame))}
    modules = {alias: module for alias, module in modules.items() if f"{alias}.".encode() in source.code}
    if not modules:
        return []
    text = source.outside_functions()
    suspects = {
        start
        for alias, module in modules.items()
        for words in _absent_attributes(text, alias, module, frame, peek)
        for start in source.mentions.of(words)
    }
    return sorted(suspects)


def _modules_bound_by(imports: Iterable[ImportLine], frame: Frame) -> Iterator[tuple[str, Value]]:
    imported, package = frame.walk.imported, frame.names.module.package
    for line in imports:
        if line.origin is None:
            yield from ((variable, imported.get(name)) for variable, name in line.bindings())
        elif (origin := imported.get(line.absolute(package))) and origin.directories:
            yield from ((alias or name, imported.get(f"{origin.name}.{name}")) for name, alias in line.names)


def _judged_module(value: Value, frame: Frame) -> Module | None:
    if isinstance(value, Deferred) and value.source:
        value = frame.walk.imported.get(".".join(value.source))
    return value if isinstance(value, Module) and frame.walk.is_judged(value, frame.importer) else None


def _absent_attributes(text: bytes, alias: str, module: Module, frame: Frame, peek: Peek) -> Iterator[bytes]:
    for dotted in dict.fromkeys(_uses(alias).findall(text)):
        owner: Value = module
        for name in dotted.decode().split(".")[1:]:
            if isinstance(owner, Module):
                owner = peek(owner, name, frame)
        if owner is ABSENT:
            yield dotted


@lru_cache(maxsize=1024)
def _uses(alias: str) -> re.Pattern[bytes]:
    word = re.escape(alias).encode()
    return re.compile(rb"%s(?<![\w.]%s)(?:\.\w+)+" % (word, word))  # with the literal first, the search is fast
