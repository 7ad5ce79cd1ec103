"""The variables and circumstances of one top-level statement, or of one call, while the model follows it.

Code imports modules, and modules are code. Namespace and ImportSystem are what a frame needs of that outer half.
"""

import ast
import builtins
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from doctor.model.imports import ImportStep

from .effects import Effects, effects_of
from .finder import Module
from .operations import standard_value
from .source import END, ImportLine, Source
from .state import ImportState
from .values import ABSENT, MAYBE, UNKNOWN, Deferred, Raised, Symbolic, Value


class Namespace(Protocol):
    module: Module
    constants: dict[str, Value]

    @property
    def source(self) -> Source: ...
    def global_value(self, name: str, before: int = END) -> Value: ...
    def binds(self, name: str) -> bool: ...
    def run_import(self, line: ImportLine, frame: "Frame") -> None: ...


class ImportSystem(ImportState, ABC):
    @abstractmethod
    def run_import(self, line: ImportLine, frame: "Frame") -> None: ...
    @abstractmethod
    def import_module(self, name: str, frame: "Frame") -> Module: ...
    @abstractmethod
    def attribute(self, module: Module, name: str, frame: "Frame") -> Value: ...
    @abstractmethod
    def look_for(self, module: Module, name: str, frame: "Frame") -> Value: ...


class Function(Symbolic, frozen=True, eq=False):
    node: ast.FunctionDef
    home: "Frame"  # where it was defined
    call: Callable[[list[Value], dict[str, Value], "Frame"], Value]  # takes the arguments, keywords and caller


class Frame(Struct, kw_only=True, eq=False):
    walk: ImportSystem
    names: Namespace
    start: int  # of the top-level statement that holds this code
    horizon: int  # the module's statements before this position have run
    importer: Module  # whose import runs this code
    needed_by: str | None  # the file that fails if this code does; None where a handler swallows the exception
    variables: dict[str, Value] = {}
    stars: list[tuple[str, bool]] = []  # each `from ... import *`, and whether it is certain
    outer: "Frame | None" = None
    depth: int = 0  # of calls
    handling: Raised | None = None
    expects_key_error: bool = False  # a `try` around this code names it

    def guarded(self) -> "Frame":
        """The same variables, inside a `try` that swallows exceptions."""
        return replace(self, needed_by=None)

    def nested(self) -> "Frame":
        return replace(self, variables={}, outer=self)

    def enter(self, home: "Frame", variables: dict[str, Value]) -> "Frame":
        """The frame of a call, from here, of a function that was defined in `home`."""
        is_at_home = self.names is home.names
        top_level = self if is_at_home and not self.depth else None
        return replace(
            self,
            names=home.names,
            start=home.start,
            horizon=self.horizon if is_at_home else END,
            variables=variables,
            stars=[],
            outer=home if home.depth else top_level,
            depth=self.depth + 1,
        )

    def step(self, line: int = 1) -> ImportStep:
        """`line` counts from the top-level statement's first."""
        module = self.names.module
        name = None if module.name == "__main__" else module.name
        return ImportStep(path=module.path, line=self.names.source.line_at(self.start) + line - 1, module=name)

    def blur(self, effects: Effects) -> None:
        """Take in code that may or may not have run."""
        self.walk.doubt()
        for name in effects.changed - {""}:
            self.walk.forget(self.load(name))
        self.variables.update(dict.fromkeys(effects.bound, MAYBE))
        for line in effects.imports:
            origin = line.absolute(self.names.module.package)
            self.walk.possible.update([origin] if line.origin is not None else [name for name, _ in line.names])
            if line.names[0][0] == "*":
                self.stars.append((origin, False))

    def bind_import(self, line: ImportLine) -> None:
        origin = line.absolute(self.names.module.package)
        for variable, name in line.bindings():
            if name == "*":
                self.stars.append((origin, True))
            elif line.origin is None:
                self.variables[variable] = self.walk.find(name) or UNKNOWN
            else:
                self.variables[variable] = self._imported(origin, name)

    def _imported(self, origin: str, name: str) -> Deferred:
        def value() -> Value:
            module = self.walk.find(origin) if origin else None
            if module is self.names.module:
                return self.walk.find(f"{origin}.{name}") or UNKNOWN
            return self.walk.attribute(module, name, self.guarded()) if module else UNKNOWN

        return Deferred(value, (origin, name))

    def binding(self, name: str) -> Value:
        frame: Frame | None = self
        while frame and name not in frame.variables:
            frame = frame.outer
        value = frame.variables[name] if frame else self.names.global_value(name, self.horizon)
        # An `import *` is trusted to leave a built-in's meaning alone.
        if hasattr(builtins, name) and (value is ABSENT or (value is MAYBE and not (frame or self.names.binds(name)))):
            return standard_value(name, self.walk.python)
        return value

    def load(self, name: str) -> Value:
        value = self.binding(name)
        if value is ABSENT and not name.startswith("__"):
            return self.walk.doubt()  # a NameError, as code for Python 2 expects of `long`
        return self.resolve(value)

    def resolve(self, value: Value) -> Value:
        """A binding as a value to compute with."""
        value = self.walk.compute(value)
        return UNKNOWN if value is MAYBE or value is ABSENT or self.walk.is_forgotten(value) else value

    def store(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name():
                self.variables[target.id] = value
                return
            case ast.Tuple(elts=parts) | ast.List(elts=parts) if not any(isinstance(p, ast.Starred) for p in parts):
                items = value if isinstance(value, tuple | list) and len(value) == len(parts) else None
                for index, part in enumerate(parts):
                    self.store(part, items[index] if items else UNKNOWN)
                return
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Name() | ast.Constant() as index_node):
                key = self.load(index_node.id) if isinstance(index_node, ast.Name) else index_node.value
                if isinstance(container := self.load(name), dict) and isinstance(key, str):
                    container[key] = value
                    return
        self.blur(effects_of([target]))
