"""Follows imports from module to module, and finds the module or name that is not there."""

import re
from collections.abc import Iterator

from .finder import Finder, Module
from .frame import Frame, ImportSystem
from .idioms import KNOWN_BY_NAME
from .names import ModuleNames
from .operations import standard_value
from .source import ImportLine
from .state import InstalledModules
from .statements import run, run_top_level
from .suspects import suspect_statements
from .values import ABSENT, MAYBE, UNKNOWN, Deferred, Raised, StatedVersion, Unknowable, Value

# A Python that was compiled without the headers of a library lacks the module with an underscore before these names.
_OPTIONAL_IN_STDLIB = frozenset({"bz2", "ctypes", "curses", "lzma", "sqlite3", "ssl", "tkinter"})


class Walk(ImportSystem):
    """Each module is followed once, and its outcome kept."""

    def __init__(self, finder: Finder, installed: InstalledModules, excused: frozenset[str]) -> None:
        super().__init__(finder, installed, excused)
        self._names: dict[Module, ModuleNames] = {}
        self._peeked: dict[tuple[str, str], Value] = {}

    def names_of(self, module: Module) -> ModuleNames:
        if module not in self._names:
            self._names[module] = ModuleNames(self, self.names_of, module)
        return self._names[module]

    def run_import(self, line: ImportLine, frame: Frame) -> None:
        """Raises Raised as the statement would."""
        if frame.names.module.origin == "local" and frame.needed_by and not line.level:
            wanted = [name if line.origin is None else f"{line.origin}:{name}" for name, _ in line.names]
            self.asked[frame.names.module.path] += [name.removesuffix(":*") for name in wanted]
        if line.origin is None:
            for name, _ in line.names:
                self.import_module(name, frame)
        elif origin := line.absolute(frame.names.module.package):
            module = self.import_module(origin, frame)
            if not module.directories and not self.is_judged(module, frame.names.module):
                self.doubt()  # most imports are of this kind: from a plain file of the same release
                return
            for name, _ in line.names:
                self._import_name(module, name, frame)

    def import_module(self, name: str, frame: Frame) -> Module:
        module, parent = self.imported.get(name), name.rpartition(".")[0]
        if parent and (module is None or self.failures or module.origin == "local"):
            self.import_module(parent, frame)
        module = module or self.imported.get(name) or self.find(name) or self._missing(name, frame)
        if name not in self.imported and self._is_passed_over(module, frame):
            self.doubt()
            return module
        if frame.needed_by:
            self.needs[frame.needed_by][name] = None
        if module.origin == "local":
            self.importers[name].add(frame.importer)
        if module.kind in ("compiled", "opaque") and module.origin != "stdlib":
            self.doubt()
        if name not in self.imported:
            self.imported[name] = module
            try:
                with self.afresh():
                    self._execute(module)
            except Raised as error:
                self.failures[name] = error
        if name in self.failures:
            raise Raised(self.failures[name].kind, self.failures[name].fault)
        return module

    def attribute(self, module: Module, name: str, frame: Frame) -> Value:
        """Raises Raised where the module certainly lacks it."""
        if name == "TYPE_CHECKING":
            return frame.names.constants.get(name, False)
        is_known_by_name = module.origin == "stdlib" or module.name in KNOWN_BY_NAME
        value: Value = UNKNOWN
        if not is_known_by_name or self.is_judged(module, frame.importer):
            value = self._checked(module, name, frame)
        if value is ABSENT:
            text = f"module '{module.name}' has no attribute '{name}'"
            raise Raised.no_name("AttributeError", text, module, name, self.names_of(module).advice(name, frame))
        if is_known_by_name:
            return value if isinstance(value, Module) else standard_value(f"{module.name}.{name}", self.python)
        if name == "__version__" and not isinstance(self.compute(value), str):
            version = self.installed.module_versions.get(module.name)
            return StatedVersion(version) if version and module.origin == "installed" else UNKNOWN
        return value

    def look_for(self, module: Module, name: str, frame: Frame) -> Value:
        """A value, MAYBE or ABSENT."""
        value = self.names_of(module).attribute(name, frame)
        is_excused = module.name in self.excused or f"{module.name}:{name}" in self.excused
        return MAYBE if value is ABSENT and is_excused else value

    def _peek(self, module: Module, name: str, frame: Frame) -> Value:
        """The use may stand in a comment, so a lazy package is not made to import anything."""
        if (module.name, name) not in self._peeked:
            declarations = self.names_of(module).declarations
            try:
                with self.afresh():
                    if declarations and not self.finder.find(f"{module.name}.{name}"):
                        value = declarations.declared(name)
                    else:
                        value = self.look_for(module, name, frame.guarded())
                if isinstance(value, Deferred) and value.source:
                    origin = self.find(value.source[0])
                    value = self.find(".".join(value.source)) if origin and origin.directories else None
            except Raised:
                value = ABSENT
            self._peeked[module.name, name] = value
        return self._peeked[module.name, name]

    def _is_passed_over(self, module: Module, frame: Frame) -> bool:
        is_internal = module.kind == "source" and module.family == frame.importer.family
        return is_internal and module.family in self.installed.trusted and not self.finder.hides_any

    def _checked(self, module: Module, name: str, frame: Frame) -> Value:
        value = self.look_for(module, name, frame)
        if value is MAYBE or (value is ABSENT and not self.is_judged(module, frame.names.module)):
            return self.doubt()
        return value

    def _import_name(self, module: Module, name: str, frame: Frame) -> None:
        if name == "*":
            return
        submodule = self.finder.find(f"{module.name}.{name}") if module.directories else None
        names = self.names_of(module)
        if submodule:
            # The package may have bound the name to something else, and then the submodule is not imported.
            may_be_bound = submodule.name not in self.imported and name.encode() in names.source.text
            bound = names.global_value(name) if may_be_bound else ABSENT
            is_the_submodule = isinstance(bound, Deferred) and bound.source == (module.name, name)
            if bound is ABSENT or is_the_submodule or (bound is MAYBE and module is frame.names.module):
                self.import_module(submodule.name, frame)
        elif self.is_judged(module, frame.names.module) or names.declarations:
            if self._checked(module, name, frame) is ABSENT:
                raise Raised.no_name("ImportError", f"cannot import name '{name}' from '{module.name}'", module, name)
        else:
            self.doubt()

    def _missing(self, name: str, frame: Frame) -> Module:
        """Raises Raised, unless the importer's own package may make this module while it runs."""
        importer = frame.names.module
        parent = self.imported.get(name.rpartition(".")[0])
        if parent and parent.family == importer.family and parent.origin == "installed":
            listed = self.installed.file_list(parent.family)
            was_installed = re.search(
                rf"(?m)^{re.escape(name.replace('.', '/'))}(?:/__init__)?\.(?:py,|\S*(?:so|pyd),)", listed
            )
            if listed and not was_installed:
                return Module(name, "opaque", family=parent.family)
        raise Raised.no_module(name)

    def _execute(self, module: Module) -> None:
        unmet = self.installed.unmet.get(module.family, ()) if module.origin == "installed" else ()
        if module.kind == "compiled":
            for dependency in unmet:
                if not self.find(dependency) and self.names_of(module).binary.imports(dependency):
                    raise Raised.no_module(dependency).through(self.names_of(module).frame().step())
        if module.kind != "source" or (module.origin == "stdlib" and not self._follows_stdlib(module)):
            return
        names = self.names_of(module)
        # A package that checks a dependency does so in code that names it.
        if not any(re.search(_spellings(name), names.source.text) for name in unmet):
            self._skim(names)
        elif error := next(self.all_faults(names), None):
            raise error
        names.release()

    def all_faults(self, names: ModuleNames) -> Iterator[Raised]:
        """Run every statement, and go on after each that fails."""
        names.follow = run
        for start in names.source.statements:
            line = names.source.import_at(start)
            try:
                if line or names.module.path not in self.too_large:
                    self._follow(names, start, line)
            except Raised as error:
                yield error

    def _skim(self, names: ModuleNames) -> None:
        """Skim the statements that may import or raise, then run those that use an attribute which is not there."""
        frame, imported = names.frame(), []
        for start, line in names.source.active_statements():
            frame.variables.update(self._follow(names, start, line))
            imported += [line] if line else []
        for start in suspect_statements(frame, imported, self._peek):
            run_top_level(names.frame(start), run)

    def _follow(self, names: ModuleNames, start: int, line: ImportLine | None) -> dict[str, Value]:
        """The variables that a statement binds, unless it is a plain import. Raises Raised."""
        try:
            if not line:
                return ran.variables if (ran := names.run(start)) else {}
            self.run_import(line, names.frame(start))
        except Raised as error:
            raise error.through(names.frame(start).step()) if line else error from None
        except (Unknowable, RecursionError):
            pass
        return {}

    def _follows_stdlib(self, module: Module) -> bool:
        lacks_its_extension = module.family in _OPTIONAL_IN_STDLIB and not self.find(f"_{module.family}")
        return lacks_its_extension or self.finder.hides_stdlib


def _spellings(name: str) -> bytes:
    return re.sub(r"[-_.]", "[-_.]", name).encode()
