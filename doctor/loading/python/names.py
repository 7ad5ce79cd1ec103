"""Which names a module offers to others: those that it binds, answers for in `__getattr__`, or loads lazily."""

import re
from collections.abc import Callable
from contextlib import suppress

from doctor.target.patience import cached_property

from .bindings import Bindings
from .compiled import CompiledModule
from .finder import Module
from .frame import Frame, Function, ImportSystem
from .idioms import DECLARES_NAMES, LOADS_FROM_STUB, REPLACES_ITSELF
from .source import ImportLine
from .values import ABSENT, MAYBE, UNKNOWN, Deferred, Raised, Value, is_plain

_ALWAYS_THERE = re.compile(r"__(?:builtins|cached|class|dict|doc|file|loader|package|path|spec|annotations)__")
# Ways to bind names that the source does not spell out.
_BINDS_UNSEEN = re.compile(
    rb"(?<! in )\b(?:globals|locals|vars)\(\)(?!\.(?:keys|items|values|get|copy)\b|\s*:|\[[^\]\n]*\](?!\s*=[^=]))"
    rb"|\bexec\(|modules\[__name__\]|modules\.get\(__name__|\._convert_?\(|\bglobal_enum\b|import_module\(__name__\)"
)
_SIGNS_OF_UNSEEN = (b"als()", b"vars()", b"exec(", b"[__name__", b"(__name__", b"._convert", b"global_enum")
_COPIES_NAMES = re.compile(rb"globals\(\)\.update|modules\[__name__\]")
_SETS_ATTRIBUTE = re.compile(rb"setattr\(\s*(?:[\w.]+\.)?(\w+),")
_WORD = re.compile(rb"\w+")
_NO_SUCH_NAME = "_a_name_that_no_module_has_"

NamesOf = Callable[[Module], "ModuleNames"]


class ModuleNames(Bindings):
    def __init__(self, walk: ImportSystem, names_of: NamesOf, module: Module, content: bytes | None = None) -> None:
        super().__init__(walk, module, content)
        self.names_of = names_of

    @cached_property
    def binary(self) -> CompiledModule:
        return CompiledModule(self.walk.target, self.module.path)

    @cached_property
    def declarations(self) -> "Declarations | None":
        """Only of a lazy package, which imports each of its names at the first use."""
        text = self.source.text if self.module.directories else b""
        if LOADS_FROM_STUB in text:
            return Declarations(self, self.walk.target.read_bytes(self.module.path + "i") or None)
        return Declarations(self, None) if b"modules[__name__]" in text and REPLACES_ITSELF.search(text) else None

    def attribute(self, name: str, asker: Frame) -> Value:
        """What `getattr` gives: a value, MAYBE or ABSENT. Raises Raised where it starts an import that fails."""
        if self.module.kind == "opaque" or _ALWAYS_THERE.fullmatch(name):
            return MAYBE
        if self.module.kind == "compiled":
            return ABSENT if self.binary.lacks(name) and self.binary.lacks("__getattr__") else MAYBE
        value = MAYBE if self.declarations else self.global_value(name)
        if value is not ABSENT and value is not MAYBE:
            return value
        if self.module.directories and (submodule := self.walk.finder.find(f"{self.module.name}.{name}")):
            return submodule
        if self.declarations:
            return self.declarations.load(name, asker)
        getter = asker.resolve(self.global_value("__getattr__"))
        if not isinstance(getter, Function):
            is_closed = self.global_value("__getattr__") is ABSENT and not self._may_bind_unseen(name)
            return value if is_closed else MAYBE
        if value is ABSENT and not self._is_open:
            answer = self._ask(getter, name, asker)
            if isinstance(answer, Raised) and answer.fault.name not in (None, name) and asker.needed_by:
                raise answer  # Python would blame this name, but another is at fault
            return ABSENT if isinstance(answer, Raised) else answer
        # A module that refuses a name in other words than it refuses any other knows it as removed.
        try:
            answer, usual = (self._ask(getter, asked, asker.guarded()) for asked in (name, _NO_SUCH_NAME))
        except Raised:
            return MAYBE
        refused = isinstance(answer, Raised) and isinstance(usual, Raised) and answer.fault.chain != usual.fault.chain
        is_undeclared = isinstance(answer, Raised) and value is ABSENT and self._stub_lacks(name)
        return ABSENT if (refused or is_undeclared) and not self.binds(name) else MAYBE

    def advice(self, name: str, asker: Frame) -> str | None:
        """What its `__getattr__` says of a name that it knows as removed."""
        if isinstance(getter := asker.resolve(self.global_value("__getattr__")), Function):
            with suppress(Raised):
                answer, usual = (self._ask(getter, asked, asker.guarded()) for asked in (name, _NO_SUCH_NAME))
                if isinstance(answer, Raised) and isinstance(usual, Raised) and answer.fault.chain != usual.fault.chain:
                    return str(answer)
        return None

    def _stub_lacks(self, name: str) -> bool:
        """A stub that lists its public names also lists those that the module makes while it runs."""
        stub = self.walk.target.read_bytes(self.module.path + "i")
        return b"\n__all__" in stub and not name.startswith("_") and name.encode() not in _WORD.findall(stub)

    def exported(self, name: str) -> Value:
        """What `import *` takes from it under this name."""
        if self.module.kind != "source":
            lacks = self.module.kind == "namespace" or (self.module.kind == "compiled" and self.binary.lacks(name))
            return ABSENT if lacks or name.startswith("_") else MAYBE
        if self.declarations:
            return MAYBE
        if (is_public := self.is_public(name)) is False:
            return ABSENT
        if (value := self.global_value(name)) is not ABSENT:
            return value if is_public else MAYBE
        is_listed = is_public and self.global_value("__all__") is not ABSENT
        return MAYBE if is_listed or self._is_open or self.global_value("__getattr__") is not ABSENT else ABSENT

    def is_public(self, name: str) -> bool | None:
        listed = self.walk.compute(self.global_value("__all__"))
        if isinstance(listed, list | tuple) and is_plain(listed) and not self.walk.is_forgotten(listed):
            return name in listed
        return not name.startswith("_") if listed is ABSENT else None

    def _taken_from(self, module: Module, name: str) -> Value:
        return self.names_of(module).exported(name)

    def _may_bind_unseen(self, name: str) -> bool:
        """The standard library makes up only constants, unless it copies the names of some other object."""
        code = self.source.code
        if self._is_open and self.module.origin == "stdlib" and name.islower():
            return name.encode() in code or bool(_COPIES_NAMES.search(code))
        return self._is_open

    @cached_property
    def _is_open(self) -> bool:
        if self.module.kind == "source" and len(self.source.text) <= 2 and self.walk.target.size(self.module.path):
            return True  # it cannot be read
        source, own_name = self.source, self.module.name.rpartition(".")[2].encode()
        if own_name in _SETS_ATTRIBUTE.findall(source.code):  # it has imported itself
            return True
        # The pattern is slow, so it gets only the lines that have a sign of it.
        lines = (line for sign in _SIGNS_OF_UNSEEN for line in source.lines_with(sign))
        places = (found.start() for line in lines for found in _BINDS_UNSEEN.finditer(source.code, *line))
        starts = map(source.start_of, filter(source.bare.is_code, places))
        return any(source.definition_at(start) != ("def", "__getattr__") for start in starts)

    def _ask(self, getter: Function, name: str, asker: Frame) -> Value:
        """What the module's `__getattr__` returns, or its AttributeError."""
        try:
            with self.walk.afresh():
                value = getter.call([name], {}, asker)
        except Raised as error:
            if "AttributeError" not in error.kind.names:
                raise
            return error
        return MAYBE if value is UNKNOWN else value


class Declarations(Bindings):
    """A lazy package as a type checker reads it: from its stub or with TYPE_CHECKING true, importing nothing."""

    def __init__(self, package: ModuleNames, stub: bytes | None) -> None:
        super().__init__(package.walk, package.module, stub)
        self.constants["TYPE_CHECKING"] = True
        self._package, self._is_complete = package, bool(stub or DECLARES_NAMES.search(package.source.text))

    def run_import(self, line: ImportLine, frame: Frame) -> None:
        pass

    def declared(self, name: str) -> Value:
        value = self.global_value(name)
        is_missing = self._is_complete and name.encode() not in self._package.source.text and not name.startswith("_")
        return MAYBE if value is ABSENT and not is_missing else value

    def load(self, name: str, asker: Frame) -> Value:
        """Import what the package would for this name. For an absent dependency it may give a placeholder."""
        value = self.declared(name)
        try:
            if isinstance(value, Deferred) and value.source:
                asker.names.run_import(ImportLine(value.source[0], 0, [(value.source[1], None)]), asker)
        except Raised as error:
            fault = error.fault
            if fault.chain and fault.problem != "raised":
                is_absent = fault.problem == "no-module" and "." not in (fault.module or "")
                if not is_absent or self.walk.installed.unmet.get(fault.chain[-1].top_level or ""):
                    raise
            self.walk.doubt()
        return value

    def _stars(self, name: str, before: int) -> list[tuple[str, bool]]:
        """These may be thousands, and a name usually resembles its module."""
        stars = super()._stars(name, before)
        return sorted(stars, key=lambda star: star[0].rpartition(".")[2].replace("_", "") not in name.lower())

    def _taken_from(self, module: Module, name: str) -> Value:
        names = self._package.names_of(module)
        if module.kind != "source":
            return names.exported(name)
        if name.encode() not in names.source.text and b"import *" not in names.source.text:
            names.release()
            return ABSENT
        if names.declarations:
            return names.declarations.global_value(name)
        if names.is_public(name) is False or names.global_value(name) is ABSENT:
            return names.exported(name)
        return Deferred(lambda: UNKNOWN, (module.name, name))
