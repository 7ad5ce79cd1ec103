"""NVIDIA's cards by name, and how fast others have measured them to be: cards.toml and speeds.toml."""

import re
from fnmatch import fnmatchcase
from functools import cache

from msgspec import Struct

from doctor.knowledge.tables import load_table
from doctor.model.gpu import Capability
from doctor.model.versions import numbers

# Words of a product's name that do not change its chip.
_IGNORED = re.compile(
    r"nvidia|geforce|tesla|super|laptop|mobile|gpu|max.?q|with|design|generation|edition|workstation|server|sff"
    r"|blackwell|pascal|pcie|sxm\d?|nvl|hbm\de?|mig.*|\d+ ?gi?b\b"
)
_SHORTEST_MODEL_NUMBER = 3  # "4090" names a card, and "2" does not


class _CardTable(Struct, frozen=True, forbid_unknown_fields=True):
    sources: tuple[str, ...]
    capabilities: dict[str, tuple[str, ...]]


@cache
def known_cards() -> dict[str, Capability]:
    table = load_table("nvidia/cards", _CardTable).capabilities
    return {name: (numbers(dotted)[0], numbers(dotted)[1]) for dotted, names in table.items() for name in names}


def cards_named(text: str) -> list[str]:
    """The known cards that the text may mean, the best first. Case, spacing and words such as "NVIDIA" do not count."""
    words = _words(text)
    if exact := [name for name in known_cards() if _words(name) == words]:
        return exact
    if not any(word.isdigit() and len(word) >= _SHORTEST_MODEL_NUMBER for word in words):
        return []
    return sorted((name for name in known_cards() if words < _words(name)), key=lambda name: len(_words(name)))


def cards_spelled_like(text: str) -> list[str]:
    from difflib import get_close_matches

    names = {_spelling(name): name for name in known_cards()}
    return [names[spelling] for spelling in get_close_matches(_spelling(text), names, n=4, cutoff=0.3)]


def _words(name: str) -> set[str]:
    return set(_spelling(name).split())


def _spelling(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+|[0-9]+", _IGNORED.sub(" ", name.lower())))


class _Measured(Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    tflops: dict[str, float]


def measured_tflops(name: str) -> tuple[float, str] | None:
    """The figure for exactly this model, and its source."""
    for row in load_table("nvidia/speeds", dict[str, list[_Measured]])["measured"]:
        for pattern, tflops in row.tflops.items():
            if fnmatchcase(name.removeprefix("NVIDIA "), pattern):
                return tflops, row.source
    return None
