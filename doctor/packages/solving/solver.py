"""What can be asked of a solver, whether uv or conda answers."""

import re
from datetime import datetime
from typing import Literal, Protocol

from msgspec import Struct

from doctor.model.errors import DoctorError
from doctor.model.names import canonical
from doctor.packages.platforms import Platform
from doctor.packages.resolved import Resolved

_LONGEST_REASON = 2000


class NoSolution(DoctorError):
    """The requirements contradict each other, or the index has nothing that meets them."""

    def __init__(self, reason: str, source_only: tuple[str, ...] = (), refused: tuple[str, ...] = ()) -> None:
        self.reason = reason  # in the solver's words
        self.source_only = source_only  # packages that would have to be built
        self.refused = refused  # "name==version" of wheels whose metadata breaks today's standard
        super().__init__(f"no set of versions meets the requirements.\n{reason[:_LONGEST_REASON]}")

    @property
    def words(self) -> set[str]:
        """Those of the reason, spelled as canonical names. The packages in the conflict are among them."""
        return set(map(canonical, re.findall(r"\w(?:[\w.-]*\w)?", self.reason)))


class Held(Struct, frozen=True):
    """An installed package that stays as it is. No index need have it."""

    name: str
    version: str
    requires: tuple[str, ...] = ()  # those of its requirements that the solution must meet


class SolveRequest(Struct, frozen=True, kw_only=True):
    """Requirements are written as the solver reads them: by PEP 508 for uv, and as match specs for conda."""

    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()  # these replace what any package declares about the same name
    held: tuple[Held, ...] = ()
    preferences: tuple[str, ...] = ()  # "name==version", kept wherever the requirements allow
    platform: Platform | None = None  # its Python need not be installed; by default the solver's own
    as_of: datetime | None = None  # leave out files that were uploaded later, or have no upload time
    resolution: Literal["highest", "lowest"] = "highest"
    prereleases: bool = False
    with_dependencies: bool = True


class Solver(Protocol):
    def solve(self, request: SolveRequest) -> list[Resolved]:
        """The packages that meet the request, without the held ones. Nothing is installed or built.

        Raises NoSolution, IndexUnreachable, or InputError for a bad requirement.
        """
