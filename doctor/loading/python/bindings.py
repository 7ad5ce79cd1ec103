"""What a module's top-level statements bind a name to. Only the statements that mention the name are read."""

import ast
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from functools import partial

from doctor.target.patience import cached_property

from .effects import effects_of
from .finder import Module
from .frame import Frame, ImportSystem
from .operations import MUTATORS
from .source import END, MOST_PARSED, ImportLine, Source
from .statements import Follow, class_value, is_transparent, run_top_level, skim
from .values import ABSENT, MAYBE, MUTABLE, UNKNOWN, Deferred, Raised, Value

_CHANGE = re.compile(rb"\[.*\] *=[^=]|(?:\[.*\])?\.(?:%s)\(" % "|".join(sorted(MUTATORS)).encode())
_MOST_CHANGES = 200  # of one container
_MOST_SCANNED = 8 << 20  # bytes of one file


class Bindings(ABC):
    def __init__(self, walk: ImportSystem, module: Module, content: bytes | None = None) -> None:
        self.walk, self.module, self._content = walk, module, content
        self.constants: dict[str, Value] = {"__name__": module.name, "__package__": module.package}
        self.follow: Follow = skim
        self._ran: dict[int, Frame | Raised | None] = {}  # None while it runs
        self._bound: dict[int, set[str]] = {}
        self._changes: dict[str, list[int]] = {}
        self._latest: dict[tuple[str, int], tuple[int, Value]] = {}
        self._values: dict[tuple[str, int], Value] = {}

    @abstractmethod
    def _taken_from(self, module: Module, name: str) -> Value:
        """What `from module import *` binds this name to."""

    @cached_property
    def source(self) -> Source:
        is_unread = self._content is None and self.module.kind == "source"
        content = self.walk.target.read_bytes(self.module.path) if is_unread else self._content or b""
        give_up = partial(self.walk.too_large.add, self.module.path)
        # The user's own files are parsed whole. Without its text, a module may have any name.
        if len(content) > (MOST_PARSED if self.module.origin == "local" else _MOST_SCANNED):
            give_up()
            content = b""
        return Source(content, give_up)

    def release(self) -> None:
        """Most modules are never looked into again, and their text would fill the memory."""
        if not self._values and self._content is None and not self.module.directories:
            vars(self).pop("source", None)

    def frame(self, start: int = 0) -> Frame:
        file = self.module.path or self.module.name
        return Frame(walk=self.walk, names=self, start=start, horizon=start, importer=self.module, needed_by=file)

    def run_import(self, line: ImportLine, frame: Frame) -> None:
        self.walk.run_import(line, frame)

    def run(self, start: int) -> Frame | None:
        """Follow a top-level statement, once. Raises Raised as it would. None while it is being followed."""
        if start not in self._ran:
            self._ran[start] = None
            try:
                self._ran[start] = run_top_level(self.frame(start), self.follow)
            except Raised as error:
                self._ran[start] = error
        outcome = self._ran[start]
        if isinstance(outcome, Raised):
            raise outcome
        return outcome

    def global_value(self, name: str, before: int = END) -> Value:
        """What the statements before a position leave bound to `name`: a value, MAYBE or ABSENT."""
        if name in self.constants:
            return self.constants[name]
        key = name, before
        if key not in self._values:
            self._values[key] = MAYBE  # for a cycle
            try:
                self._values[key] = self._look_up(name, before)
            except Raised:
                return MAYBE
        return self._values[key]

    def binds(self, name: str) -> bool:
        """Whether a statement other than a definition may bind it."""
        return any(self._may_bind(start, name) for start in self.source.mentions_outside_definitions.of(name.encode()))

    def _look_up(self, name: str, before: int) -> Value:
        if name.encode() in self.source.declared_global:
            return MAYBE
        mentions = self.source.binding_statements(name.encode())
        start, value = self._latest_binding(name, mentions, bisect_left(mentions, before))
        if not start:
            return ABSENT if name == "__all__" else self._from_stars(name, before)
        if isinstance(value, (Deferred, *MUTABLE)):
            source = value.source if isinstance(value, Deferred) else None
            return Deferred(lambda: self._after_changes(value, name, range(start + 1, before)), source)
        return value

    def _latest_binding(self, name: str, mentions: list[int], count: int) -> tuple[int, Value]:
        """Where the first `count` mentions last bind the name, or 0. Each is read once, however many uses follow."""
        found: tuple[int, Value] = 0, ABSENT
        for index in reversed(range(count)):
            if known := self._latest.get((name, index + 1)):
                found = known
                break
            if name in (variables := self._variables_of(mentions[index], name)):
                found = mentions[index], variables[name]
                break
        if not found[0] or self._ran.get(found[0], True) is not None:
            self._latest[name, count] = found
        return found

    def _variables_of(self, start: int, name: str) -> dict[str, Value]:
        """What this statement binds, as far as `name` is concerned."""
        if definition := self.source.definition_at(start):
            return {name: Deferred(lambda: self._definition(start, *definition))} if definition[1] == name else {}
        if line := self.source.import_at(start):
            frame = self.frame(start)
            frame.bind_import(line._replace(names=[n for n in line.names if name in (n[1], n[0].partition(".")[0])]))
            return frame.variables
        if self.source.code.startswith(b"@", start) or not self._may_bind(start, name):
            return {}
        return ran.variables if (ran := self.run(start)) else {name: MAYBE}

    def _may_bind(self, start: int, name: str) -> bool:
        if start not in self._bound:
            if not self.source.may_bind(start, name.encode()):
                return False
            if (nodes := self.source.parse(start)) is None:
                return True
            self._bound[start] = effects_of(nodes).bound
        return name in self._bound[start]

    def _definition(self, start: int, keyword: str, name: str) -> Value:
        if not all(is_transparent(decorator, self.frame(start)) for decorator in self.source.decorators_of(start)):
            return UNKNOWN
        if keyword == "def":
            return frame.variables.get(name, UNKNOWN) if (frame := self.run(start)) else UNKNOWN
        header = self.source.class_header(start)
        return class_value(header, self.frame(start)) if isinstance(header, ast.ClassDef) else UNKNOWN

    def _after_changes(self, binding: Value, name: str, since: range) -> Value:
        """A container is known only if nothing but top-level statements fill it."""
        value, source, word = self.walk.compute(binding), self.source, name.encode()
        if not isinstance(value, MUTABLE):
            return value
        if name not in self._changes:
            uses = ((start, source.text_of(start).split(word)[1:]) for start in source.mentions.of(word))
            self._changes[name] = [start for start, rests in uses if any(map(_CHANGE.match, rests))]
        changes = self._changes[name]
        if len(changes) > _MOST_CHANGES or any(map(source.definition_at, changes)):
            return UNKNOWN
        is_followed = all(self.run(start) for start in changes if start in since)
        return value if is_followed and value else UNKNOWN  # an empty one is there for others to fill

    def _stars(self, name: str, before: int) -> list[tuple[str, bool]]:
        """The origins of `import *` in the order in which to ask them for `name`, and whether each is certain."""
        stars: list[tuple[str, bool]] = []
        for start in self.source.mentions_outside_definitions.of(b"import *"):
            if start >= before:
                continue
            if line := self.source.import_at(start):
                stars.append((line.absolute(self.module.package), True))
            else:
                frame = self.run(start) if self.source.parse(start) is not None else None
                stars += frame.stars if frame else [("", True)]
        return stars[::-1]

    def _from_stars(self, name: str, before: int) -> Value:
        for origin, is_certain in self._stars(name, before):
            module = self.walk.find(origin) if origin else None
            value = self._taken_from(module, name) if module else MAYBE
            if value is not ABSENT and (module or is_certain):
                return value if is_certain else MAYBE
        return ABSENT
