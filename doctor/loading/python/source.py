"""Finds things in Python source without parsing all of it, since parsing is slower than a real import.

Only the top-level statements that matter are given to `ast`, one at a time. So a statement in syntax that is newer
than the doctor's own Python costs only that statement.
"""

import ast
import re
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from doctor.target.patience import cached_property

END = 1 << 62  # a position after every statement
MOST_PARSED = 1 << 20  # bytes of one file. Their syntax tree takes a hundred times as much memory.
_LEAST_CHARGED = 64  # for a statement, since each has its own costs
_SHORT_STRING = rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|' + rb"'[^'\\\n]*(?:\\.[^'\\\n]*)*'"
_PLAIN_CODE = re.compile(rb"""[^"'#]*(?:(?:%s)[^"'#]*){0,200}""" % _SHORT_STRING)
_CONTINUATION = re.compile(rb"\\\n")
_NEW_STATEMENT = re.compile(rb"\n(?=[^\s#)\]}])(?!(?:else|elif|except|finally)\b)")
_IMPORT = re.compile(rb"(?:from +[\w. ]+ )?import\b *(?:\([\w\s,]*(?:#.*\n[\w\s,]*)*\) *|[\w.,* ]+)(?=[#\n])")
_ANY_IMPORT = re.compile(rb"[\n;] *(%s)" % _IMPORT.pattern.replace(rb"[#\n]", rb"[#\n;]"))
_ACTIVE = re.compile(
    rb"\n(?=[\w.])(?:(%s)|(?:import|from|if|try|with|for|raise)\b|(?!def |class )(\w+ = )?([\w.]+)\((\))?)"
    % _IMPORT.pattern
)
_IMPORTS = re.compile(rb"import(?<!\wimport)\b")
_BINDING_KEYWORD = re.compile(rb"import |def |class ")
_RAISES = re.compile(rb"raise(?<!\wraise) ")
_IMPORTING_FUNCTIONS = (b"__import__", b"import_module")
_IMPORTER_ALIAS = re.compile(rb"import_module as (\w+)")
_CALLED = re.compile(rb"\b(\w+)\(")
_PLAIN_CALL = re.compile(rb"\n *[\w.]+\(\)")
_NEVER_RUNS = re.compile(rb"if (?:(?:\w+\.)?TYPE_CHECKING|__name__ == .__main__.):")
_NAME = re.compile(rb"""(?<![\w.'"])\w+""")
_SEARCHES_BEFORE_INDEX = 200
_DEFINITION = re.compile(rb"(?:async +)?(def|class) +(\w+)")
_IMPORT_KEYWORD = re.compile(r"(?:^| )import\b")
_COMMENT = re.compile(r"#.*")
_GLOBAL = re.compile(rb"global ([\w, ]+)")
_FUNCTION = re.compile(rb"(\n( *)(?:async )?def [^:]{0,4000}(?::(?! *[#\n])[^:]{0,4000}){0,200}:).*(?:\n+\2[ \t].*)*")
_WORD_BYTES = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
_BEFORE_NO_NAME = _WORD_BYTES | frozenset(b".'\"")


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
    """A statement is known by `start`, its position in `text`."""

    def __init__(self, content: bytes, when_too_large: Callable[[], object] = lambda: None) -> None:
        self._when_too_large, self._parsed_bytes = when_too_large, 0
        content = content.removeprefix(b"\xef\xbb\xbf")
        if b"\r" in content:
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self.text = b"\n" + content + b"\n"
        self._parsed: dict[int, list[ast.stmt] | None] = {}
        self._ends: dict[int, int] = {}
        self._mentions: dict[bytes, list[int]] = {}

    @cached_property
    def code(self) -> bytes:
        """The text with its long strings blanked and its continued lines joined. Every position stays the same."""
        return _CONTINUATION.sub(_joined, _without_long_strings(self.text))

    def line_at(self, start: int) -> int:
        return self.text.count(b"\n", 0, start)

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
        return self.text[start : self.end_of(start)]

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
        found = _DEFINITION.match(self.text, start)
        return (found[1].decode(), found[2].decode()) if found else None

    def class_header(self, start: int) -> ast.stmt | None:
        """A class without its body, which may be long."""
        nodes = parse(self.text_of(start).partition(b":")[0] + b": ...")
        return nodes[0] if nodes else None

    def decorators_of(self, start: int) -> Iterator[ast.expr | None]:
        """None for one that cannot be read."""
        index = bisect_right(self.statements, start) - 2
        while index >= 0 and self.text.startswith(b"@", self.statements[index]):
            nodes = parse(self.text_of(self.statements[index])[1:])
            yield nodes[0].value if nodes and isinstance(nodes[0], ast.Expr) else None
            index -= 1

    def mentioning(self, words: bytes) -> list[int]:
        """The top-level statements in which these whole words stand, other than after a dot or a quote."""
        if words not in self._mentions:
            is_indexed = len(self._mentions) > _SEARCHES_BEFORE_INDEX and _NAME.fullmatch(words)
            self._mentions[words] = self._index.get(words, []) if is_indexed else self._search(words)
        return self._mentions[words]

    @cached_property
    def _index(self) -> dict[bytes, list[int]]:
        """A search for each of many names would take quadratic time."""
        index: dict[bytes, list[int]] = {}
        for start in self.statements:
            for name in set(_NAME.findall(self.code, start, self.end_of(start))):
                index.setdefault(name, []).append(start)
        return index

    def _search(self, words: bytes) -> list[int]:
        found: list[int] = []
        position = self.code.find(words)
        while position >= 0:
            after = position + len(words)
            if self.code[position - 1] not in _BEFORE_NO_NAME and self.code[after] not in _WORD_BYTES:
                index = bisect_right(self.statements, position) - 1
                if index >= 0:
                    found.append(self.statements[index])
                    after = self.statements[index + 1] if index + 1 < len(self.statements) else len(self.code)
            position = self.code.find(words, after)
        return found

    def outside_functions(self, start: int | None = None) -> bytes:
        """Roughly the code that an import executes, of one statement or of all. It serves only to find suspects."""
        code = self.code if start is None else self.code[start : self.end_of(start)]
        return _without_function_bodies(code) if b"def " in code else code

    def may_bind(self, start: int, name: bytes) -> bool:
        """A quick look, to spare parsing a statement that only calls the name or takes its attributes."""
        code = self.outside_functions(start)
        uses = code.count(name + b".") + code.count(name + b"(")
        return code.count(name) > uses or (uses > 0 and bool(_BINDING_KEYWORD.search(code)))

    def lines_with(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Where each line that holds this text starts and ends."""
        end = 0
        while (position := self.code.find(text, end)) >= 0:
            end = self.code.find(b"\n", position) + 1 or len(self.code)
            yield self.code.rfind(b"\n", 0, position), end

    def is_code(self, position: int) -> bool:
        """False in a string or a comment."""
        return bool(_PLAIN_CODE.fullmatch(self.code, self.code.rfind(b"\n", 0, position) + 1, position))

    @cached_property
    def statements(self) -> list[int]:
        return [found.end() for found in _NEW_STATEMENT.finditer(self.code)]

    @cached_property
    def _importers(self) -> dict[bytes, bool]:
        return dict.fromkeys((*_IMPORTING_FUNCTIONS, *_IMPORTER_ALIAS.findall(self.text)), True)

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


def _joined(continuation: re.Match[bytes]) -> bytes:
    """A backslash continues a line, except in a comment."""
    code, end = continuation.string, continuation.start()
    plain = _PLAIN_CODE.match(code, code.rfind(b"\n", 0, end) + 1, end)
    return continuation[0] if plain and code.startswith(b"#", plain.end()) else b"  "


def _without_long_strings(text: bytes) -> bytes:
    """With spaces in place of each string in triple quotes, where a line may look like a statement."""
    pieces: list[bytes] = []
    done = 0
    # With both kinds of quotes at its end, each search finds something.
    double, single = (marked := text + b"\"\"\"'''").find(b'"""'), marked.find(b"'''")
    while (start := min(double, single)) < len(text):
        after, line = start + 1, max(done, text.rfind(b"\n", 0, start) + 1)
        if text[line:start].isspace() or _PLAIN_CODE.fullmatch(text, line, start):
            after = _end_of_string(text, start, text[start : start + 3])
            pieces += text[done:start], b"0".ljust(after - start)
            done = after
        double = marked.find(b'"""', after) if double < after else double
        single = marked.find(b"'''", after) if single < after else single
    return b"".join([*pieces, text[done:]])


def _end_of_string(text: bytes, start: int, quote: bytes) -> int:
    end = text.find(quote, start + len(quote))
    while end >= 0 and text[end - 1] == ord("\\"):
        inside = text[start:end]
        if (len(inside) - len(inside.rstrip(b"\\"))) % 2 == 0:
            break
        end = text.find(quote, end + 1)
    return end + len(quote) if end >= 0 else len(text) - 1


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
