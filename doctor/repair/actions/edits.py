"""Finds what the user changed in the packages that a repair would replace or remove."""

import os
from collections.abc import Collection, Iterable

from doctor.binaries.elf import ElfError, read_elf
from doctor.binaries.pe import PeError, read_pe
from doctor.knowledge.nvidia.libraries import is_dll, is_shared_library
from doctor.model.actions import ChangePackages
from doctor.model.errors import DoctorError
from doctor.model.names import canonical, required_name
from doctor.probes.python.originals import Original, conda_originals, differs, nobodys_copies, wheel_originals
from doctor.repair import files
from doctor.rules.wording import listing
from doctor.target import this_machine

from .layout import Layout, layout_of
from .ownership import MetadataDirectory


def edited_files(action: ChangePackages) -> tuple[str, ...]:
    """The files that the user edited in the action's packages, and the links that they put in place of any."""
    return tuple(edits_in(layout_of(action.python), names_in(action)))


def names_in(action: ChangePackages) -> list[str]:
    """The names of the packages that it installs, and then of those that it removes."""
    return [*map(required_name, action.install), *map(canonical, action.remove)]


def edits_in(layout: Layout, names: Collection[str]) -> list[str]:
    """A file is no edit if it is empty, a library that cannot load, or the copy of another package that lists it."""
    target, originals = this_machine(), originals_of(layout, names)
    links = linked_directories(layout, originals)
    suspects = [
        path
        for path, original in originals.items()
        if differs(target, path, original) and not _is_damaged(path) and links.isdisjoint(files.parents(path))
    ]
    return sorted({*links, *nobodys_copies(target, suspects, _all_originals(layout))})


def require_named_edits(action: ChangePackages, layout: Layout, names: Collection[str]) -> set[str]:
    """Stop at an edit that the plan did not name. Returns the links to directories that must make way."""
    if unnamed := [path for path in edits_in(layout, names) if path not in action.overwrites]:
        raise DoctorError(
            f"you edited {listing(unnamed, 5)}, and the plan did not say that it would replace your version. "
            "Keep a copy and delete the edited file, or run `doctor fix` again for a new plan."
        )
    links = linked_directories(layout, originals_of(layout, names))
    for other in layout.packages() if links else ():
        if other.name not in names and (shared := links & linked_directories(layout, other.listed())):
            raise DoctorError(
                f"{min(shared)} is a link to {os.path.realpath(min(shared))}, where the doctor does not write, "
                f"and {other.name} has files there too. Put a real directory in its place first."
            )
    return links


def originals_of(layout: Layout, names: Collection[str]) -> dict[str, Original]:
    originals: dict[str, Original] = {}
    for name in names:
        for package in layout.copies(name):
            originals |= wheel_originals(this_machine(), package.path)
    for name, record in layout.conda_packages().items():
        if canonical(name) in names:
            originals |= conda_originals(layout.prefix, record)
    return originals


def linked_directories(layout: Layout, paths: Iterable[str]) -> set[str]:
    """The outermost links in site-packages through which these paths lead, as to a checkout."""
    parents = files.all_parents(paths)
    sites = list(filter(layout.owns, layout.sites))
    links = {path for path in parents if any(files.is_below(path, site) for site in sites) and os.path.islink(path)}
    return {link for link in links if links.isdisjoint(files.parents(link))}


def has_damaged_files(package: MetadataDirectory) -> bool:
    target = this_machine()
    return any(differs(target, *listed) for listed in wheel_originals(target, package.path).items())


def _all_originals(layout: Layout) -> Iterable[dict[str, Original]]:
    yield from (wheel_originals(this_machine(), package.path) for package in layout.packages())
    yield from (conda_originals(layout.prefix, record) for record in layout.conda_packages().values())


def _is_damaged(path: str) -> bool:
    """Whether a changed file holds nobody's work."""
    is_metadata = os.path.dirname(path).endswith((".dist-info", ".egg-info"))
    if is_metadata or files.is_bytecode(path) or not os.path.getsize(path):
        return True
    try:
        if is_shared_library(path):
            (read_pe if is_dll(path) else read_elf)(path)
    except (ElfError, PeError):
        return True
    return False
