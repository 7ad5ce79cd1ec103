"""Which distribution provides a module. The answer comes from file lists, and is never guessed from the name."""

from collections.abc import Container, Iterable
from functools import cache

from msgspec import Struct

from doctor.model.names import canonical

from .tables import load_table, table_text


class Provider(Struct, frozen=True):
    package: str
    constraint: str = ""  # the releases that hold the module, where not all do

    @property
    def requirement(self) -> str:
        return self.package + self.constraint


class _ByHand(Struct, frozen=True, forbid_unknown_fields=True):
    """modules.toml explains the fields."""

    providers: dict[str, Provider]
    once_standard: dict[str, Provider]
    often_undeclared: frozenset[str]


@cache
def _by_hand() -> _ByHand:
    return load_table("modules", _ByHand)


def table_key(module: str) -> str:
    """Within a namespace `_` counts as a dot, so that `google.cloud.storage_v1` lies below `google.cloud.storage`."""
    top, dot, rest = module.partition(".")
    return top + dot + rest.replace("_", ".")


@cache
def _providers() -> dict[str, Provider]:
    rows = [line.split() for line in table_text("modules.tsv").splitlines() if not line.startswith("#")]
    generated = {row[0]: Provider(canonical(row[-1])) for row in rows}
    return generated | _by_hand().providers | _by_hand().once_standard


def distribution_for(module: str, own: Container[str] = ()) -> Provider | None:
    """None for an unknown module, one of the project's `own`, and a name such as `utils` that any project may have.

    A namespace such as `google` has no provider: ask for `google.protobuf`.
    """
    if module.partition(".")[0] in own:
        return None
    key = table_key(module)
    while key and key not in _providers():
        key = key.rpartition(".")[0]
    return _providers().get(key)


@cache
def is_known_package(name: str) -> bool:
    return any(provider.package == name for provider in _providers().values())


def is_common_name(module: str) -> bool:
    """Whether many projects have a module of this name, so that the package of that name is no likelier than they."""
    name = module.lower()
    return len(name) <= 3 or name.startswith("_") or name in table_text("common_modules.tsv").splitlines()


def is_often_undeclared(module: str) -> bool:
    """Whether libraries take the module for granted, as they do `six` and what was once in the standard library."""
    provider = distribution_for(module)
    usual = _by_hand().often_undeclared
    return provider is not None and (provider.package in usual or module in _by_hand().once_standard)


def own_modules(files: Iterable[str]) -> frozenset[str]:
    """The names under which a project may import its own files, given as relative paths with forward slashes.

    Any folder may be on the search path, except a package: `app/datasets.py` beside `app/__init__.py` is no `datasets`.
    A folder without `__init__.py` counts at the top or beside a script, so `examples/torch/run.py` is no `torch`.
    """
    sources = [tuple(path.split("/")) for path in files if path.endswith((".py", ".pyx"))]
    packages = {parts[:-1] for parts in sources if parts[-1] == "__init__.py" and len(parts) > 1}
    with_scripts = {(), *(parts[:-1] for parts in sources)}
    names: set[str] = set()
    for parts in sources:
        outermost = next((depth for depth in range(1, len(parts)) if parts[:depth] in packages), None)
        plain = parts[-2:] if parts[:-2] in with_scripts else parts[-1:]
        names.update([parts[outermost - 1]] if outermost else plain)
    return frozenset(name.partition(".")[0] for name in names)
