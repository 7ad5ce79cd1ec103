"""A recipe as plain data, and as a script to paste into bash."""

import shlex
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import Literal

from msgspec import Struct

from doctor.model.toolchain import Checkout

Where = Literal["env", "cmake"]
_COMMENT_WIDTH = 76


class RecipeSetting(Struct, frozen=True, kw_only=True):
    where: Where
    name: str
    value: str
    reason: str


class BuildRecipe(Struct, frozen=True, kw_only=True):
    settings: tuple[RecipeSetting, ...] = ()
    steps: tuple[str, ...] = ()  # bash, run in the checkout; the array `options` holds the CMake settings
    notes: tuple[str, ...] = ()
    needs_checkout: bool = True

    def values(self, where: Where) -> dict[str, str]:
        return {setting.name: setting.value for setting in self.settings if setting.where == where}


def script(recipe: BuildRecipe, checkout: Checkout | None) -> str:
    lines = list(_settings(recipe, "env", "export {name}={value}", ""))
    if options := list(_settings(recipe, "cmake", "-D{name}={value}", "  ")):
        lines += ["options=(", *options, ")"]
    steps = list(recipe.steps)
    if checkout:
        steps.insert(0, f"cd {shlex.quote(checkout.path)}")
    elif recipe.needs_checkout:
        lines.append("# In the root of the checkout:")
    # Joined by &&, because pasted lines would run on after a failure.
    return "\n".join([*lines, " &&\n".join(steps)])


def _settings(recipe: BuildRecipe, where: Where, form: str, indent: str) -> Iterator[str]:
    settings = (setting for setting in recipe.settings if setting.where == where)
    for reason, group in groupby(settings, key=lambda setting: setting.reason):
        # Wrapping also turns any line break in a card's name into a space, so a reason stays a comment.
        yield from (f"{indent}# {line}" for line in textwrap.wrap(" ".join(reason.split()), _COMMENT_WIDTH))
        yield from (indent + form.format(name=setting.name, value=shlex.quote(setting.value)) for setting in group)
