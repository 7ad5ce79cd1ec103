"""What importing some modules, or starting some scripts, would do."""

import os
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from doctor.model.imports import HiddenModule, ImportFault

from .excuses import excuses_for
from .finder import Finder, Module, directories_above
from .names import ModuleNames
from .state import InstalledModules
from .values import Raised, Unknowable
from .walk import Walk

_MOST_ROUNDS = 6


class Prediction(Struct):
    faults: list[ImportFault] = []  # the `root` of each is a module or a script
    needed: dict[str, list[Module]] = {}  # by root: what it imports with no `try` around
    reached: set[str] = set()  # every module that is imported, or may be
    tried: set[str] = set()  # the compiled files that are imported, in a `try` or not
    hidden: dict[str, HiddenModule] = {}  # by the path of the file that hides it
    asked: dict[str, tuple[str, ...]] = {}  # by script: what its own code imports of others
    walks: dict[str, Walk] = {}  # by script: the process that has started it
    too_large: set[str] = set()

    def add(self, other: "Prediction") -> None:
        self.faults += other.faults
        self.needed |= other.needed
        self.reached |= other.reached
        self.tried |= other.tried
        self.hidden = other.hidden | self.hidden
        self.asked |= other.asked
        self.walks |= other.walks
        self.too_large |= other.too_large


def predict(
    finder: Finder, installed: InstalledModules, modules: Sequence[str], scripts: Mapping[str, bytes]
) -> Prediction:
    """`scripts` gives the code of each by its path. They lie in the finder's directory.

    Nobody says how they are started. It is by `python -m package.script` if they find more of the user's code that way.
    """
    plain = _predict(finder, installed, modules, scripts)
    if not scripts or not (top := _top_of_package(plain, finder)):
        return plain
    as_modules = _predict(Finder(finder.target, finder.python, top), installed, modules, scripts)

    def troubles(prediction: Prediction) -> int:
        lacking = [(fault.module or "").partition(".")[0] for fault in prediction.faults]
        own = [name for name in lacking for place in (top, finder.directory) if place and finder.has_code(place, name)]
        return len(own) + len(prediction.hidden)

    return min(plain, as_modules, key=troubles)


def _top_of_package(plain: Prediction, finder: Finder) -> str | None:
    """The directory in which `python -m` would mend what goes wrong when the scripts are started by their paths."""
    missing = {fault.module.partition(".")[0] for fault in plain.faults if fault.module}
    inside = finder.directory or ""
    for above in directories_above(inside):
        is_outermost_package = "__init__.py" in finder.listing(inside) - finder.listing(above)
        if (plain.hidden and is_outermost_package) or any(finder.has_code(above, name) for name in missing):
            return above if os.path.basename(inside).isidentifier() else None
        inside = above
    return None


def _predict(
    finder: Finder, installed: InstalledModules, modules: Sequence[str], scripts: Mapping[str, bytes]
) -> Prediction:
    programs = {Module("__main__", "source", path, origin="local", family=path): code for path, code in scripts.items()}
    whole = Prediction()
    excused: frozenset[str] = frozenset()
    faults: list[ImportFault] = []
    for _ in range(_MOST_ROUNDS):
        walk, earlier = Walk(finder, installed, excused), faults
        faults = [fault for program, code in programs.items() for fault in _start(program, code, walk)]
        faults += [fault for name in modules if (fault := _import(name, walk))]
        whole.add(_reach(walk, modules, list(scripts)))
        excuses = excuses_for(faults, walk, programs.items())
        if excuses <= excused:
            whole.faults = faults
            break
        excused |= excuses
        whole.faults = [fault for fault in faults if fault in earlier]  # if the rounds run out, these had no excuse
        modules = [name for name in modules if any(fault.root == name for fault in faults)]
    return whole


def _reach(walk: Walk, modules: Sequence[str], scripts: Sequence[str]) -> Prediction:
    needed = {root: _needed_by(root, walk) for root in (*scripts, *modules)}
    return Prediction(
        needed=needed,
        reached={*walk.imported, *walk.possible},
        tried={module.path for module in walk.imported.values() if module.kind == "compiled"},
        hidden=_hidden(walk),
        walks=dict.fromkeys(scripts, walk),
        too_large=walk.too_large,
        asked={script: _asked_by([script, *(module.path for module in needed[script])], walk) for script in scripts},
    )


def _start(program: Module, code: bytes, walk: Walk) -> list[ImportFault]:
    faults = [error.fault for error in walk.all_faults(ModuleNames(walk, walk.names_of, program, code))]
    # What the user's own code raises is no matter of imports.
    about_imports = [fault for fault in faults if fault.problem != "raised" or len(fault.chain) > 1]
    return [replace(fault, root=program.path) for fault in about_imports]


def _import(name: str, walk: Walk) -> ImportFault | None:
    prompt = walk.names_of(Module(name, "opaque", origin="local", family="__main__"))
    try:
        walk.import_module(name, prompt.frame())
    except Raised as error:
        return replace(error.fault, root=name)
    except (Unknowable, RecursionError):
        pass
    return None


def _needed_by(root: str, walk: Walk) -> list[Module]:
    """In the order of their imports."""
    needed: dict[str, Module] = {}
    pending = list(reversed(walk.needs.get(root, {})))
    while pending:
        name = pending.pop()
        if name not in needed and (module := walk.imported.get(name)):
            needed[name] = module
            pending += reversed(walk.needs.get(module.path, {}))
            pending.append(name.rpartition(".")[0])
    return list(needed.values())


def _asked_by(files: Sequence[str], walk: Walk) -> tuple[str, ...]:
    """Without the user's own modules, and without those that only the program itself makes importable."""
    asked = [name for file in files for name in walk.asked[file]]
    unpatched = [name for name in asked if not {name, name.partition(":")[0]} & walk.excused]
    wanted = {name: walk.find(name.partition(":")[0].partition(".")[0]) for name in unpatched}
    return tuple(name for name, top in wanted.items() if top is None or _is_of_others(top, walk))


def _is_of_others(module: Module, walk: Walk) -> bool:
    is_own = module.origin == "local" or (module.kind == "namespace" and walk.finder.is_local(module))
    return not is_own and walk.finder.find(module.name) is not None


def _hidden(walk: Walk) -> dict[str, HiddenModule]:
    found = {}
    for name, importers in walk.importers.items():
        module = walk.imported[name]
        if other := walk.finder.hidden_by(module):
            others = sorted(importer.name for importer in importers if importer.origin != "local")
            hidden = HiddenModule(module=name, path=module.path, hidden=other.path, importers=tuple(others[:3]))
            found[module.path] = hidden
    return found
