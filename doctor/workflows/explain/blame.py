"""Tells what an exception shows about its cause."""

import re
from typing import Literal, get_args

from doctor.model.imports import ImportFault
from doctor.rules.imports.tracebacks import module_of, read_step

Blame = Literal[
    "unpickled",  # a saved object does not fit the code that loads it
    "missing",  # a module or a name is not there
    "raised",  # the import of a package raised something else, perhaps as a consequence of another fault in the log
    "refused",  # the message itself objects to a version, or asks for a package
    "misfit",  # an installed package uses an attribute or argument that is not there, after its import
    "own",  # the import of one of the program's own files fails
    "unclear",  # an attribute or argument is not there, and the program may be at fault
    "unknown",  # any other exception that has a traceback
    "relayed",  # a launcher says that its child failed
    "bare",  # any other exception, without a traceback
]
MOST_TELLING_FIRST: tuple[Blame, ...] = get_args(Blame)

_RELAYED = re.compile(r"[\w.]*(?:ChildFailedError|CalledProcessError|ProcessExitedException)\b")
_UNPICKLING = re.compile(r"in (?:find_class|_unpickle|\S*__setstate__)\b|numpy_pickle|(?:pickle|joblib)\.loads?\(")
_UNKNOWN_TO_PICKLE = re.compile(r"AttributeError: Can't get attribute")
_DAMAGED_FILE = re.compile(r"[\w.]*(?:FileNotFound|Permission|EOF|Unpickling|Memory)Error")
_IMPORT_ERROR = re.compile(r"[\w.]*(?:ImportError|(?:Module|Package)NotFoundError|DistributionNotFound):")
_MODULE_LEVEL = re.compile(r"in <module>|\.py:\d+\s*$")  # Python, IPython

# A message objects to a version if it has both of these.
_NAMES_VERSION = re.compile(
    r"\bversion\b.{0,200}\d\.\d|\d\.\d.{0,200}\bversion\b|\bv\d+\.\d"
    r"|\w ?(?:[<>=!]=|<) ?\d+\.\d+\.\d|[a-z][<>=!]=\d+\.\d|\d\.\d+ or (?:higher|newer|later|above|greater)",
    re.IGNORECASE,
)
_OBJECTS = re.compile(
    r"\b(?:require[sd]|needs|incompatible|not compatible|mismatch|too (?:old|new)|unsupported|not supported"
    r"|only support|removed in|(?:up|down)grade|please (?:re-?)?install)",
    re.IGNORECASE,
)

_NO_ATTRIBUTE = re.compile(
    r"AttributeError: (?P<of_class>type object )?'?(?P<type>(?:\w+\.)*[A-Za-z]\w*)'? (?:object )?"
    r"has no attribute '?(?P<name>\w+)"
)
_WRONG_CALL = re.compile(
    r"TypeError: (?P<type>[\w.<>]+\.)?(?P<name>\w+)\(\) "
    r"(?:got an unexpected keyword argument '?(?P<keyword>\w+)|missing \d+ required|takes .{1,40} positional argument)"
)
# Code that meets one of these where it expects something else was handed the wrong data.
_DATA_TYPES = ("NoneType", "Tensor", "DataFrame", "Series", "Image", "PosixPath", "WindowsPath")
_MODEL_METHODS = ("forward", "call", "__call__")  # the program defines these, and chooses their arguments


def blame_of(fault: ImportFault, lines: list[str]) -> Blame:
    """`lines` are those of its traceback."""
    modules = {number: step.module for number, line in enumerate(lines) if (step := read_step(line))}
    frames = list(modules)
    # The first frame may be the program itself, where `python -m` runs an installed module.
    imported = frames if len(frames) < 2 or "__init__.py" in lines[frames[0]] else frames[1:]
    in_an_import = any(modules[frame] and _MODULE_LEVEL.search(lines[frame]) for frame in imported)
    unpickling = not in_an_import and not _DAMAGED_FILE.match(fault.message) and any(map(_UNPICKLING.search, lines))
    if unpickling or _UNKNOWN_TO_PICKLE.match(fault.message):
        return "unpickled"
    if fault.problem != "raised":
        return "own" if _is_own_module(fault) else "missing"
    if _IMPORT_ERROR.match(fault.message):
        if frames and not in_an_import and "raise " in " ".join(lines[frames[-1] :]):
            return "refused"  # a function asks for an optional dependency
        return "own" if "relative import" in fault.message else "raised"
    if _RELAYED.match(fault.message):
        return "relayed"
    if in_an_import and modules[frames[-1]]:
        return "raised"
    if _NAMES_VERSION.search(fault.message) and _OBJECTS.search(fault.message):
        return "refused"
    member = _unknown_member(fault.message)
    if member is None:
        return "unknown" if frames else "bare"
    if not frames:
        return "misfit" if _is_seldom_a_bug(member) else "unclear"
    # A __getattr__ only reports what its caller asked for.
    asking = next((frame for frame in reversed(frames) if "__getattr" not in lines[frame]), frames[0])
    code = " ".join(lines[asking + 1 : next((frame for frame in frames if frame > asking), None)]).strip()
    return "misfit" if modules[asking] and (not code or _is_spelled_in(member, code)) else "unclear"


def _is_own_module(fault: ImportFault) -> bool:
    """Whether the program asks one of its own files for a name."""
    if not fault.module_path or not fault.chain or any(step.module for step in fault.chain):
        return False
    return module_of(fault.module_path) is None


def _unknown_member(message: str) -> re.Match[str] | None:
    """The attribute or the argument that is not there, unless it belongs to the program's data or model."""
    if call := _WRONG_CALL.match(message):
        return None if call["name"] in _MODEL_METHODS else call
    found = _NO_ATTRIBUTE.match(message)
    if found is None or found["type"] in _DATA_TYPES:
        return None
    is_plain_data = found["type"].rpartition(".")[2].islower() and not found["of_class"]  # list, str, numpy.ndarray
    return None if is_plain_data else found


def _is_seldom_a_bug(member: re.Match[str]) -> bool:
    """With no frames to go by, these are more often a clash of versions than a bug of the program."""
    if member.re is _NO_ATTRIBUTE:
        return bool(member["of_class"])
    return bool(member["keyword"]) or (bool(member["type"]) and member["name"] != "__init__")


def _is_spelled_in(member: re.Match[str], code: str) -> bool:
    """Whether the failing line itself spells the attribute or argument. Else it passes on what its caller gave."""
    if "raise " in code:
        return False
    if member.re is _NO_ATTRIBUTE:
        return f".{member['name']}" in code
    if member["keyword"]:
        return f"{member['keyword']}=" in code or member["name"] in ("__init__", "__new__")
    return f"{member['name']}(" in code and "*" not in code
