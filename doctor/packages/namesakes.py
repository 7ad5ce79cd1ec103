"""For a module that the table does not know: the index's package of that name, where its files suit the code."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from msgspec.structs import replace

from doctor.knowledge.modules import distribution_for, is_common_name
from doctor.model.errors import DoctorError
from doctor.model.names import canonical
from doctor.rules.grouping import grouped

from .code import Import
from .index.source_archives import words_in_module
from .platforms import Platform
from .resolved import Resolved
from .solving.resolving import index_files_for, look_up
from .specification import Specification, parse_wanted

CAUTION = "which is older than the code and holds what it uses, but may be a stranger's"
_MOST_LOOK_UPS = 8
_LEAST_AGE = timedelta(days=90)  # whoever sees an import fail can publish a package of that name


def namesakes(
    imports: Iterable[Import],
    last_commit: datetime | None,
    project: Specification,
    platform: Platform,
    environ: Mapping[str, str],
) -> dict[str, Resolved]:
    """By module, the release of the code's day, if it holds most of the names that the code takes from the module."""
    day = min(filter(None, [last_commit, datetime.now(timezone.utc) - _LEAST_AGE]))
    unknown = (one for one in imports if one.names and not (distribution_for(one.module) or is_common_name(one.top)))
    found: dict[str, Resolved] = {}
    for module, uses in list(grouped(unknown, lambda one: one.top).items())[:_MOST_LOOK_UPS]:
        names = {name for one in uses for name in one.names}
        with suppress(DoctorError):
            line = parse_wanted(canonical(module), uses[0].place)
            package = look_up(replace(project, wanted=(line,)), platform, environ, as_of=day).get(line.name)
            if package and package.file:
                words = words_in_module(package.file, module, index_files_for(project, environ))
                found |= {module: package} if 2 * len(names & words) > len(names) else {}
    return found
