"""The modules that stand for a package."""

import re
from collections.abc import Iterator

from doctor.model.environment import Package
from doctor.target import Target

_FIRST_PART = re.compile(r"\n([A-Za-z_]\w*)(?:/|\.(?:py|[\w.-]*(?:so|pyd)),)")
_DEEPEST_NAMESPACE = 3


def outermost_modules(target: Target, package: Package, record: str) -> list[str]:
    """Those that a package installs. In a namespace that is google.protobuf, and not google."""
    modules = [name for name in _modules_below("", record) if not name.startswith("__editable__")]
    if modules and not package.editable:
        return modules
    named = target.read_text(f"{package.metadata}/top_level.txt").split()
    return [name for name in named if name.isidentifier()] or modules or _guess(package)


def _modules_below(prefix: str, record: str) -> Iterator[str]:
    pattern = _FIRST_PART if not prefix else re.compile(r"\n" + re.escape(prefix) + _FIRST_PART.pattern[2:])
    for name in dict.fromkeys(pattern.findall(record)):
        path = f"{prefix}{name}"
        if name in ("__pycache__", "__init__"):
            continue
        if f"\n{path}/__init__." in record or f"\n{path}/" not in record:
            yield path.replace("/", ".")
        elif path.count("/") < _DEEPEST_NAMESPACE - 1:
            yield from _modules_below(f"{path}/", record)


def _guess(package: Package) -> list[str]:
    """For an editable install that lists no module. The guess is dropped if no such module is found."""
    return [package.name.replace("-", "_")] if package.editable else []
