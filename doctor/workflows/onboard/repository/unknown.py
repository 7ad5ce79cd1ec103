"""The imports for which neither the repository nor the table names a package."""

from collections.abc import Mapping

from msgspec.structs import replace

from doctor.knowledge.modules import is_known_package
from doctor.packages.namesakes import CAUTION, namesakes
from doctor.packages.platforms import Platform
from doctor.packages.specification import Specification, parse_wanted
from doctor.rules.grouping import grouped
from doctor.rules.wording import listing

from .reading import Repository


def with_namesakes(repository: Repository, platform: Platform, environ: Mapping[str, str], risky: bool) -> Repository:
    """Nothing shows that a namesake is what the authors meant. So it is named in a note, and added only if `risky`."""
    project, notes, lacking, added = repository.specification, list(repository.notes), [], []
    # A line of which the table knows nothing may be what provides the module.
    may_ask = all(is_known_package(line.name) or line.name in repository.imported for line in project.wanted)
    found = namesakes(repository.unknown if may_ask else (), repository.last_commit, project, platform, environ)
    for module, (first, *_) in grouped(repository.unknown, lambda one: one.top).items():
        if package := found.get(module):
            added += [parse_wanted(package.name, first.place)] if risky else []
            outcome = "It is added." if risky else "--risky adds it."
            notes.append(f"For {module} ({first.place}), the index has {package.label}, {CAUTION}. {outcome}")
        else:
            lacking.append(f"{module} ({first.place})")
    if lacking:
        notes.append(f"The code also imports {listing(lacking, 8)}. No package is known for that, so none is added.")
    names = {line.name for line in added}
    return replace(
        repository,
        specification=project + Specification(wanted=tuple(added)),
        negotiable=repository.negotiable | names,
        imported=repository.imported | names,
        notes=tuple(notes),
    )
