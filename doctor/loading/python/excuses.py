"""Before a fault is reported, looks through all the imported code for some that could prevent it.

The walk skips most statements, and any of them may extend sys.path, register a module or patch one.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from doctor.model.imports import ImportFault

from .finder import Module, directories_above
from .idioms import GROUP_OF_NAMES
from .source import imports_in
from .walk import Walk

_EXTENDS_PATH = re.compile(
    rb"""sys(?:["']\))?\.path(?:\.(?:insert|append|extend)\(|(?:\[[^\]\n]*\])? *\+?=[^=])|addsitedir\("""
)
_NAMES_A_PART_OF_SYS = re.compile(rb"(?m)^[ \t]*(\w+) = (sys\.\w+)\s*$")
_SIGNS_OF_PATCHING = (b"path", b"addsitedir", b"modules", b"setattr(", b"__dict__", b"vars(", b"(ModuleType)")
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
    clues = [(fault, (fault.module or "").rpartition(".")[0], (fault.name or "").encode()) for fault in distinct]
    for module, code in (*scripts, *_imported_code(walk)):
        if any(sign in code for sign in _SIGNS_OF_PATCHING):
            text, concerned = _spelt_out(code, patched), distinct
        else:  # it can supply only a submodule of its own, or a name that it spells out
            text = code
            concerned = [fault for fault, parent, name in clues if parent == module.name or (name and name in code)]
        if b"environ" in text:
            found.update(f"${name}" for name in variables if _sets_variable(text, name))
        for fault in concerned:
            if not fault.module:
                continue
            if _fills(module, text, fault.module.partition(".")[0]):
                found.add(module.family)
            elif _binds_any_name(text, fault.module) if fault.name else _may_supply(module, text, fault.module, walk):
                found.add(fault.module)
            elif fault.name and _may_bind(module, text, fault, walk):
                found.add(f"{fault.module}:{fault.name}")
    return found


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


def _may_supply(module: Module, text: bytes, missing: str, walk: Walk) -> bool:
    parent, _, last = missing.rpartition(".")
    if not parent:
        if (b".path" in text or b"addsitedir" in text) and _EXTENDS_PATH.search(text):
            files = walk.installed.file_list(module.family) if module.origin == "installed" else ""
            if not files or f"/{last}/" in files or f"/{last}." in files or _is_path_helper(module, last, walk):
                return True
    elif module.name == parent and (_CHANGES_OWN_PATH.search(text) or _has_compiled_namesake(module, last, walk)):
        return True
    if (b"modules" not in text and b"meta_path" not in text) or not _MAKES_MODULES.search(text):
        return False
    if parent and f"{missing}.".startswith(f"{module.family}."):
        is_above = f"{missing}.".startswith(f"{module.name}.")
        return (is_above and b"meta_path" in text) or bool(re.search(rb"""[."']%s["']""" % last.encode(), text))
    return bool(re.search(rb"""["']%s["']""" % re.escape(missing).encode(), text))


def _is_path_helper(module: Module, missing: str, walk: Walk) -> bool:
    """Many libraries extend sys.path somewhere. That counts if the user imports one, and the module lies nearby."""
    asked = {re.split("[.:]", name)[0] for names in walk.asked.values() for name in names}
    finder, directory = walk.finder, walk.finder.directory
    if module.family not in asked or not directory:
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
