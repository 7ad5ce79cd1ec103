"""Finds things in Python source without parsing all of it, since parsing is slower than a real import.

Only the top-level statements that matter are given to `ast`, one at a time. So a statement in syntax that is newer
than the doctor's own Python costs only that statement.
"""

import ast
import re
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

from doctor.target.patience import cached_property

from .mentions import Mentions
from .strings import BareCode

END = 1 << 62  # a position after every statement
MOST_PARSED = 1 << 20  # bytes of one file. Their syntax tree takes a hundred times as much memory.
_LEAST_CHARGED = 64  # for a statement, since each has its own costs
_NEW_STATEMENT = re.compile(rb"\n(?=[^\s#)\]}])(?!(?:else|elif|except|finally)\b)")
_IMPORT = re.compile(rb"(?:from +[\w. ]+ )?import\b *(?:\([\w\s,]*(?:#.*\n[\w\s,]*)*\) *|[\w.,* ]+)(?=[#\n])")
_ANY_IMPORT = re.compile(rb"[\n;] *(%s)" % _IMPORT.pattern.replace(rb"[#\n]", rb"[#\n;]"))
_ACTIVE = re.compile(
    rb"\n(?=[\w.])(?:(%s)|(?:import|from|if|try|with|for|raise)\b|(?!def |class )(\w+ = )?([\w.]+)\((\))?)"
    % _IMPORT.pattern
)
_IMPORTS = re.compile(rb"import(?<!\wimport)\b")
WORD = re.compile(rb"[\w\x80-\xff]+")
_BOUND_BY_KEYWORD = re.compile(rb"import .*|def +%s|class +%s" % (WORD.pattern, WORD.pattern))
_NOT_ONLY_USED = re.compile(rb"""\n *#.*|attr\(%s,|(?:from |[."'])%s|%s[.(]|(%s)""" % ((WORD.pattern,) * 4))
_RAISES = re.compile(rb"raise(?<!\wraise) ")
_IMPORTING_FUNCTIONS = (b"__import__", b"import_module")
_IMPORTER_ALIAS = re.compile(rb"import_module as (\w+)")
_CALLED = re.compile(rb"\b(\w+)\(")
_PLAIN_CALL = re.compile(rb"\n *[\w.]+\(\)")
_NEVER_RUNS = re.compile(rb"if (?:(?:\w+\.)?TYPE_CHECKING|__name__ == .__main__.):")
_DEFINITION = re.compile(rb"(?:async +)?(def|class) +(\w+)")
_IMPORT_KEYWORD = re.compile(r"(?:^| )import\b")
_COMMENT = re.compile(r"#.*")
_GLOBAL = re.compile(rb"global ([\w, ]+)")
_FUNCTION = re.compile(rb"(\n( *)(?:async )?def [^:]{0,4000}(?::(?! *[#\n])[^:]{0,4000}){0,200}:).*(?:\n+\2[ \t].*)*")


class ImportLine(NamedTuple):
    """`from ..a import b as c` is ("a", 2, [("b", "c")]), and `import a.b` is (None, 0, [("a.b", None)])."""

    origin: str | None
    level: int
    names: Sequence[tuple[str, str | None]]

    def absolute(self, package: str) -> str:
        """The module after `from`; "" where a relative import leads nowhere."""
        if not self.level:
            return self.origin or ""
        parts = package.split(".")
        if self.level > len(parts) or not package:
            return ""
        return ".".join(filter(None, [*parts[: len(parts) - self.level + 1], self.origin]))

    def bindings(self) -> Iterator[tuple[str, str]]:
        """Each variable that it binds, and the module or the name in `origin` that this stands for."""
        for name, alias in self.names:
            first = name.partition(".")[0]
            yield (alias, name) if alias else (first, first)


def import_line(node: ast.Import | ast.ImportFrom) -> ImportLine:
    names = [(alias.name, alias.asname) for alias in node.names]
    if isinstance(node, ast.Import):
        return ImportLine(None, 0, names)
    return ImportLine(node.module or "", node.level, names)


def imports_in(text: bytes) -> list[ImportLine]:
    """At any depth."""
    return [_read_import(found) for found in _ANY_IMPORT.findall(b"\n" + text.replace(b"\r", b"\n") + b"\n")]


class Source:
    """A statement is known by `start`, its position in `code`."""

    def __init__(self, content: bytes, when_too_large: Callable[[], object] = lambda: None) -> None:
        self._when_too_large, self._parsed_bytes = when_too_large, 0
        content = content.removeprefix(b"\xef\xbb\xbf")
        if b"\r" in content:
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self.text = b"\n%s\n" % content
        self._parsed: dict[int, list[ast.stmt] | None] = {}
        self._ends: dict[int, int] = {}
        self._bindable: dict[int, set[bytes]] = {}

    @cached_property
    def bare(self) -> BareCode:
        return BareCode(self.text)

    @cached_property
    def code(self) -> bytes:
        return self.bare.code

    def line_at(self, start: int) -> int:
        return self.text.count(b"\n", 0, self.bare.in_text(start))

    def active_statements(self) -> Iterator[tuple[int, ImportLine | None]]:
        """The top-level imports, read already, and the other statements that may import or raise."""
        for found in _ACTIVE.finditer(self.code):
            start, (statement, assigned, called, closed) = found.start() + 1, found.groups()
            if statement:
                yield start, _read_import(statement)
            elif called:
                if (closed and not assigned) or self.is_importer(called.rpartition(b".")[2]):
                    yield start, None
            elif self._may_import_or_raise(start):
                yield start, None

    def is_importer(self, function: bytes) -> bool:
        """Whether this function of the module has an import in it, or calls another that has."""
        if function not in self._importers:
            self._importers[function] = False  # for a cycle
            if start := self._functions.get(function):
                self._importers[function] = self._imports(self.code[start : self.end_of(start)])
        return self._importers[function]

    def _imports(self, code: bytes) -> bool:
        return bool(_IMPORTS.search(code)) or any(map(self.is_importer, set(_CALLED.findall(code))))

    def _may_import_or_raise(self, start: int) -> bool:
        """A call without arguments is there for its effect, which may be an import in another module."""
        code = self.outside_functions(start)
        if _NEVER_RUNS.match(code) and b"\nel" not in code:
            return False
        return bool(_RAISES.search(code) or _PLAIN_CALL.search(code)) or self._imports(code)

    def import_at(self, start: int) -> ImportLine | None:
        """The statement, if it is one plain import."""
        found = _IMPORT.match(self.code, start)
        return _read_import(found[0]) if found else None

    def end_of(self, start: int) -> int:
        if start not in self._ends:
            following = _NEW_STATEMENT.search(self.code, start)
            self._ends[start] = following.end() if following else len(self.code)
        return self._ends[start]

    def start_of(self, position: int) -> int:
        """The top-level statement that holds this position."""
        return self.statements[max(bisect_right(self.statements, position) - 1, 0)] if self.statements else 0

    def text_of(self, start: int) -> bytes:
        return self.text[self.bare.in_text(start) : self.bare.in_text(self.end_of(start))]

    def parse(self, start: int) -> list[ast.stmt] | None:
        """None where the doctor's Python cannot read it, or it is too much. Lines count from the statement's first."""
        if start not in self._parsed:
            text = self.text_of(start)
            if self._parsed_bytes + len(text) > MOST_PARSED:
                self._when_too_large()
                return None
            self._parsed_bytes += max(len(text), _LEAST_CHARGED)
            self._parsed[start] = parse(text + b"def _(): ..." if text.startswith(b"@") else text)
        return self._parsed[start]

    def definition_at(self, start: int) -> tuple[str, str] | None:
        """("def" or "class", its name), for a statement that is one."""
        found = _DEFINITION.match(self.code, start)
        return (found[1].decode(), found[2].decode()) if found else None

    def class_header(self, start: int) -> ast.stmt | None:
        """A class without its body, which may be long."""
        nodes = parse(self.text_of(start).partition(b":")[0] + b": ...")
        return nodes[0] if nodes else None

    def decorators_of(self, start: int) -> Iterator[ast.expr | None]:
        """None for one that cannot be read."""
        index = bisect_right(self.statements, start) - 2
        while index >= 0 and self.code.startswith(b"@", self.statements[index]):
            nodes = parse(self.text_of(self.statements[index])[1:])
            yield nodes[0].value if nodes and isinstance(nodes[0], ast.Expr) else None
            index -= 1

    def binding_statements(self, name: bytes) -> list[int]:
        """The top-level statements that may bind this name: its definitions, and the others that mention it."""
        mentions = self.mentions_outside_definitions.of(name)
        return sorted([*mentions, *self._definitions[name]]) if name in self._definitions else mentions

    @cached_property
    def mentions(self) -> Mentions:
        return Mentions({start: self.code[start:end] for start, end in pairwise([*self.statements, len(self.code)])})

    @cached_property
    def mentions_outside_definitions(self) -> Mentions:
        """Most of a module is functions and classes, and each of those binds only its own name."""
        skipped = {start for starts in self._definitions.values() for start in starts}
        spans = pairwise([*self.statements, len(self.code)])
        return Mentions({start: self.code[start:end] for start, end in spans if start not in skipped})

    @cached_property
    def _definitions(self) -> dict[bytes, list[int]]:
        definitions: dict[bytes, list[int]] = {}
        for found in filter(None, map(partial(_DEFINITION.match, self.code), self.statements)):
            definitions.setdefault(found[2], []).append(found.start())
        return definitions

    def outside_functions(self, start: int | None = None) -> bytes:
        """Roughly the code that an import executes, of one statement or of all. It serves only to find suspects."""
        code = self.code if start is None else self.code[start : self.end_of(start)]
        return _without_function_bodies(code) if b"def " in code else code

    def may_bind(self, start: int, name: bytes) -> bool:
        """A quick look, to spare parsing a statement that only calls the name or uses its attributes."""
        if start not in self._bindable:
            code = self.outside_functions(start)
            after_keywords = WORD.findall(b" ".join(_BOUND_BY_KEYWORD.findall(code)))
            self._bindable[start] = {*_NOT_ONLY_USED.findall(code, 0, MOST_PARSED), *after_keywords}
        return name in self._bindable[start] or self.end_of(start) - start > MOST_PARSED

    def lines_with(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Where each line that holds this text starts and ends."""
        end = 0
        while (position := self.code.find(text, end)) >= 0:
            end = self.code.find(b"\n", position) + 1 or len(self.code)
            yield self.code.rfind(b"\n", 0, position), end

    @cached_property
    def statements(self) -> list[int]:
        return [found.end() for found in _NEW_STATEMENT.finditer(self.code)]

    @cached_property
    def _importers(self) -> dict[bytes, bool]:
        aliases = (
            name for line in self.lines_with(b"import_module as ") for name in _IMPORTER_ALIAS.findall(self.code, *line)
        )
        return dict.fromkeys((*_IMPORTING_FUNCTIONS, *aliases), True)

    @cached_property
    def _functions(self) -> dict[bytes, int]:
        return {found[1]: found.start() + 1 for found in re.finditer(rb"\ndef (\w+)", self.code)}

    @cached_property
    def postpones_annotations(self) -> bool:
        return bool(re.search(rb"\nfrom __future__ import [^#]{0,200}?annotations", self.text))

    @cached_property
    def declared_global(self) -> set[bytes]:
        """The names that some function may bind."""
        return {name.strip() for names in _GLOBAL.findall(self.code) for name in names.split(b",")}


@lru_cache(maxsize=64)
def _without_function_bodies(code: bytes) -> bytes:
    return b"".join(_FUNCTION.split(code))


@lru_cache(maxsize=2048)
def _read_import(statement: bytes) -> ImportLine:
    text = statement.decode(errors="replace")
    head, listed = _IMPORT_KEYWORD.split(_COMMENT.sub("", text) if "#" in text else text, maxsplit=1)
    entries = map(str.split, listed.strip("( )").split(","))
    names = tuple((words[0], words[2] if len(words) == 3 else None) for words in entries if words)
    if not head:
        return ImportLine(None, 0, names)
    origin = head.removeprefix("from").replace(" ", "")
    absolute = origin.lstrip(".")
    return ImportLine(absolute, len(origin) - len(absolute), names)


def parse(text: bytes) -> list[ast.stmt] | None:
    try:
        if b"\\" not in text:
            return ast.parse(text).body
        with warnings.catch_warnings():  # about escapes in strings
            warnings.simplefilter("ignore")
            return ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
