"""What one process on paper has imported and computed so far."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec import Struct

from doctor.model.versions import numbers

from .finder import Finder, Module
from .values import MUTABLE, UNKNOWN, Deferred, Raised, Unknowable, Value

_STEPS_FOR_A_STATEMENT = 20_000


class InstalledModules(Struct):
    """Each mapping but `versions` is by family: the name of a package's outermost module, such as google.protobuf."""

    versions: Mapping[str, str] = {}  # by the package's canonical name
    module_versions: Mapping[str, str] = {}
    built_for_this_python: frozenset[str] = frozenset()  # these are trusted to suit its standard library
    trusted: frozenset[str] = frozenset()  # of these, only the modules that others import are followed
    unmet: Mapping[str, Sequence[str]] = {}  # dependencies that are absent or ruled out
    file_list: Callable[[str], str] = lambda family: ""  # the text of RECORD, unless it is editable


class ImportState:
    def __init__(self, finder: Finder, installed: InstalledModules, excused: frozenset[str]) -> None:
        """`excused` has the modules, the "module:name" and the "$VARIABLE" that some code makes while it runs."""
        self.finder, self.installed, self.excused = finder, installed, excused
        self.target, self.python, self.version = finder.target, finder.python, numbers(finder.python.version)
        self.imported: dict[str, Module] = {}  # in the order in which their imports begin
        self.needs: dict[str, dict[str, None]] = defaultdict(dict)  # the imports of each module that no `try` guards
        self.importers: dict[str, set[Module]] = defaultdict(set)  # of the modules of the program's directory
        self.asked: dict[str, list[str]] = defaultdict(list)  # by each file of the user's: "module" or "module:name"
        self.possible: set[str] = set()  # modules that code which may or may not run imports
        self.variables_read: set[str] = set()
        self.too_large: set[str] = set()  # the source files that are left unjudged, wholly or in part
        self.failures: dict[str, Raised] = {}
        self.budget, self.doubts = _STEPS_FOR_A_STATEMENT, 0
        self._computed: dict[Deferred, Value] = {}
        self._forgotten: dict[int, Value] = {}

    def find(self, name: str) -> Module | None:
        found, package = self.finder.find(name), name
        while found is None and package and package not in self.excused:
            package = package.rpartition(".")[0]
        return Module(name, "opaque", family=name.partition(".")[0]) if package and not found else found

    def is_judged(self, module: Module, importer: Module) -> bool:
        """A release is trusted to agree with itself, and a wheel for one Python with that Python."""
        if module.origin == "stdlib":
            return importer.origin != "stdlib" and importer.family not in self.installed.built_for_this_python
        return module.family != importer.family or module.origin == "local"

    def doubt(self) -> Value:
        """Note that something may have raised here. Its value is unknown."""
        self.doubts += 1
        return UNKNOWN

    def compute(self, value: Value) -> Value:
        if not isinstance(value, Deferred):
            return value
        if value not in self._computed:
            self._computed[value] = UNKNOWN
            try:
                with self.afresh():
                    self._computed[value] = self.compute(value.compute())
            except (Raised, Unknowable, RecursionError):
                return UNKNOWN
        return self._computed[value]

    def forget(self, container: Value) -> None:
        """Code that the model did not follow may have changed it."""
        if isinstance(container, MUTABLE):
            self._forgotten[id(container)] = container

    def is_forgotten(self, value: Value) -> bool:
        return id(value) in self._forgotten

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """For work that is done once and kept, so that it must not depend on who asks first."""
        before = self.budget, self.doubts
        self.budget = _STEPS_FOR_A_STATEMENT
        try:
            yield
        finally:
            self.budget, self.doubts = before
