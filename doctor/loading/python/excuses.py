"""Before a fault is reported, looks through all the imported code for some that could prevent it.

The walk skips most statements, and any of them may extend sys.path, register a module or patch one.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from doctor.model.imports import ImportFault
from doctor.rules.grouping import grouped

from .finder import Module, directories_above
from .idioms import GROUP_OF_NAMES
from .source import WORD, imports_in
from .walk import Walk

_EXTENDS_PATH = re.compile(
    rb"""sys(?:["']\))?\.path(?:\.(?:insert|append|extend)\(|(?:\[[^\]\n]*\])? *\+?=[^=])|addsitedir\("""
)
_NAMES_A_PART_OF_SYS = re.compile(rb"(?m)^[ \t]*(\w+) = (sys\.\w+)\s*$")
_SIGNS_OF_ANY_NAME = (b"setattr(", b"__dict__", b"vars(")
_SIGNS_OF_PATCHING = (b"path", b"addsitedir", b"modules", b"(ModuleType)", *_SIGNS_OF_ANY_NAME)
_MOST_SEARCHES = 50  # of one text; for more words, it is quicker to list its own
_MAKES_MODULES = re.compile(rb"modules\[(?!__name__\])[^\n]*\] *=[^=]|modules\.(?:setdefault|update)\(|meta_path")
_CHANGES_OWN_PATH = re.compile(rb"__path__(?:\.(?:append|extend|insert)\(|(?::[^=\n]*)? *\+?=[^=])|declare_namespace\(")


def excuses_for(faults: Sequence[ImportFault], walk: Walk, scripts: Iterable[tuple[Module, bytes]]) -> set[str]:
    """In the form that Walk takes them."""
    found: set[str] = set()
    if not faults:
        return found
    distinct = [*{(fault.module, fault.name): fault for fault in faults if fault.problem != "raised"}.values()]
    variables = [name for name in walk.variables_read if name.isidentifier()]
    patched = {"sys", "site", *(fault.module for fault in distinct if fault.module and fault.name)}
    absent = [fault for fault in distinct if _absent_module(fault, walk)]
    lacking = [fault for fault in distinct if fault.name]
    by_package = grouped(distinct, lambda fault: _package_of(fault.module))
    asked = {_package_of(name.partition(":")[0]) for names in walk.asked.values() for name in names}
    for module, code in chain(scripts, _imported_code(walk)):
        text = _spelt_out(code, patched) if any(sign in code for sign in _SIGNS_OF_PATCHING) else code
        # Most code can mend only its own package, or what it spells out.
        concerned = [*by_package.get(_package_of(module.name), ()), *_spelt_out_in(text, lacking)]
        concerned += absent if _extends_path(text) or _makes_modules(text) else []
        if b"environ" in text:
            found.update(f"${name}" for name in variables if _sets_variable(text, name))
        for fault in concerned:
            if not fault.module:
                continue
            missing = _absent_module(fault, walk)
            if _fills(module, text, _package_of(fault.module)):
                found.add(module.family)
            elif missing and _may_supply(module, text, missing, walk, is_asked_for=module.family in asked):
                found.add(f"{fault.module}:{fault.name}" if fault.name else missing)
            elif fault.name and _binds_any_name(text, fault.module):
                found.add(fault.module)
            elif fault.name and _may_bind(module, text, fault, walk):
                found.add(f"{fault.module}:{fault.name}")
    return found


def _absent_module(fault: ImportFault, walk: Walk) -> str | None:
    """The only names that a namespace package has are its modules."""
    if not fault.name:
        return fault.module
    return f"{fault.module}.{fault.name}" if _is_namespace(fault.module or "", walk) else None


def _is_namespace(name: str, walk: Walk) -> bool:
    return name in walk.imported and walk.imported[name].kind == "namespace"


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _spelt_out_in(text: bytes, faults: list[ImportFault]) -> list[ImportFault]:
    """Those whose name the text holds, or whose package it may give any name."""
    words = set(WORD.findall(text)) if len(faults) > _MOST_SEARCHES else text
    sets_any = any(sign in text for sign in _SIGNS_OF_ANY_NAME)
    return [
        fault
        for fault in faults
        if (fault.name or "").encode() in words or (sets_any and _package_of(fault.module).encode() in words)
    ]


def _extends_path(text: bytes) -> bool:
    return (b".path" in text or b"addsitedir" in text) and bool(_EXTENDS_PATH.search(text))


def _makes_modules(text: bytes) -> bool:
    return (b"modules" in text or b"meta_path" in text) and bool(_MAKES_MODULES.search(text))


def _imported_code(walk: Walk) -> Iterator[tuple[Module, bytes]]:
    for module in list(walk.imported.values()):
        if module.kind == "source" and module.origin != "stdlib":
            yield module, walk.target.read_bytes(module.path)


def _spelt_out(code: bytes, modules: set[str]) -> bytes:
    """With full names in place of what the code calls these modules and their parts: `s.path` becomes `sys.path`."""
    for line in imports_in(code):
        for variable, name in line.bindings():
            full = f"{line.origin}.{name}" if line.origin else name
            if variable not in (full, "*") and not line.level and (full in modules or line.origin in ("sys", "site")):
                code = _renamed(code, variable.encode(), full.encode())
    for word, full_name in _NAMES_A_PART_OF_SYS.findall(code) if b"= sys." in code else ():
        code = _renamed(code, word, full_name)
    return code


def _renamed(code: bytes, variable: bytes, full_name: bytes) -> bytes:
    """Where the code uses the variable, and not where it binds it."""
    word = re.escape(variable)
    return re.sub(rb"%s(?<![\w.]%s)(?=[.,\[()]| \+=)" % (word, word), full_name, code)


def _binds_any_name(text: bytes, module: str) -> bool:
    """As `setattr(module, name, value)` does, with a name that it computes."""
    word = re.escape(module).encode()
    pattern = rb"""setattr\(\s*%s,\s*(?!["']\w+["'],)\S|(?:vars\(%s\)|%s\.__dict__)(?:\.update\(|\[\w+\] *=[^=])"""
    return module.encode() in text and bool(re.search(pattern % (word, word, word), text))


def _sets_variable(text: bytes, name: str) -> bool:
    word = name.encode()
    return word in text and bool(
        re.search(rb"""%s["']\] *=[^=]|(?:setdefault|putenv)\(\s*["']%s""" % (word, word), text)
    )


def _may_supply(module: Module, text: bytes, missing: str, walk: Walk, is_asked_for: bool) -> bool:
    parent, _, last = missing.rpartition(".")
    if not parent or _is_namespace(parent, walk):  # a namespace takes in the parts that sys.path gains later
        if _extends_path(text):
            files = walk.installed.file_list(module.family) if module.origin == "installed" else ""
            is_shipped = any(f"/{missing.replace('.', '/')}{end}" in files for end in "/.")
            if not files or is_shipped or (is_asked_for and not parent and _is_nearby(last, walk)):
                return True
    elif module.name == parent and (_CHANGES_OWN_PATH.search(text) or _has_compiled_namesake(module, last, walk)):
        return True
    if not _makes_modules(text):
        return False
    if parent and f"{missing}.".startswith(f"{module.family}."):
        is_above = f"{missing}.".startswith(f"{module.name}.")
        return (is_above and b"meta_path" in text) or bool(re.search(rb"""[."']%s["']""" % last.encode(), text))
    return bool(re.search(rb"""["']%s["']""" % re.escape(missing).encode(), text))


def _is_nearby(missing: str, walk: Walk) -> bool:
    """Many libraries extend sys.path somewhere. That counts if the user imports one, and the module lies nearby."""
    finder, directory = walk.finder, walk.finder.directory
    if not directory:
        return False
    around = [directory, *directories_above(directory)]
    beside = [os.path.join(parent, name) for parent in around[:2] for name in finder.listing(parent)]
    return any(finder.has_code(place, missing) for place in (*around, *beside))


def _has_compiled_namesake(package: Module, name: str, walk: Walk) -> bool:
    """A package's compiled module may register submodules for it."""
    inside = [m for m in walk.imported.values() if m.kind == "compiled" and m.family == package.family]
    return any(walk.names_of(module).binary.mentions(f"{package.name}.{name}") for module in inside)


def _fills(module: Module, text: bytes, package: str) -> bool:
    """Whether a module takes its package out of sys.modules and copies names into it, which may be any names."""
    if module.family != package or module.name == package:
        return False
    takes = any(f"modules[{quote}{package}{quote}]".encode() in text for quote in "'\"")
    return takes and (b"__dict__" in text or b"setattr(" in text)


def _may_bind(module: Module, text: bytes, fault: ImportFault, walk: Walk) -> bool:
    name, owner = fault.name or "", walk.imported.get(fault.module or "")
    word = name.encode()
    is_lazy = owner and module.family == owner.family and b"(ModuleType)" in text and walk.names_of(owner).declarations
    # The class of a lazy module may answer for whole groups of names.
    if is_lazy and any(word.startswith(part) or word.endswith(part) for part in GROUP_OF_NAMES.findall(text)):
        return True
    if word not in text:
        return False
    patched = rb"""(?<!self)\.%s *=[^=]|setattr\([^\n]*["']%s["']|(?:__dict__|\))\[["']%s["']\] *=[^=]"""
    return bool(re.search(patched % (word, word, word), text))
