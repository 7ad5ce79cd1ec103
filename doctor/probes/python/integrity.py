"""Compares packages' file lists with the disk."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from doctor.binaries.elf import ElfError, read_elf
from doctor.model.environment import Damage, Package
from doctor.model.imports import ImportFault, Imports
from doctor.model.names import required_name
from doctor.target import Target

from .conda_records import conda_records
from .originals import Original, conda_originals, differs, nobodys_copies, wheel_originals
from .packages import Installed, Inventory
from .records import closed_place, record_rows

_MOST_LISTED = 20
_WITH_PTXAS = ("triton", "pytorch-triton")
_MAIN_FILE = re.compile(r"\n(\w+(?:/__init__)?\.py),")
_NOT_IMPORTED = re.compile(r"\.(dist|egg)-info\b|\.pyc$")
_REWRITING_INSTALLERS = ("debian", "rpm")  # they patch and strip files after the list was written
_TEST_DIRECTORY = re.compile(r"(^|/)tests?(/|$)")  # container images delete these on purpose


def probe_damage(inventory: Inventory, packages: Collection[str]) -> tuple[Damage, ...]:
    """Libraries and modules that are gone, and libraries of another size. Content is not hashed.

    Of the packages that `packages` require, directly or not, only libraries that cannot load count.
    """
    active = {entry.package.name: entry for entry in inventory.active()}
    required = [name for name in active if name in packages]
    seen = set(required)
    for name in required:
        asked = {required_name(line) for line in active[name].package.requires if "extra" not in line}
        required += sorted((asked & active.keys()) - seen)
        seen |= asked

    def damage(name: str) -> Damage | None:
        thorough = name in packages
        return inventory.once(f"damage {name} {thorough}", lambda: _damage(active[name], inventory, thorough=thorough))

    return (*inventory.unreadable, *filter(None, map(damage, required)))


def packages_behind(faults: Collection[ImportFault], imports: Imports) -> set[str]:
    """Those whose files these failed imports pass through."""
    if not faults:
        return set()
    from doctor.rules.imports.failures import providers_of  # it brings packaging, which is slow to import

    modules = (name for fault in faults for name in (fault.root, fault.module, *(step.module for step in fault.chain)))
    return {name for module in modules for name in providers_of(module, imports.providers)}


def with_edits(damages: Sequence[Damage], inventory: Inventory, names: Collection[str]) -> tuple[Damage, ...]:
    """Also compare the content of these packages' files with their recorded hashes."""
    target, prefix = inventory.target, inventory.python.prefix
    records = conda_records(target, prefix) if names else {}

    def originals(package: Package) -> dict[str, Original]:
        if package.conda_name:
            return conda_originals(prefix, records.get(package.conda_name, {}))
        return {} if package.installer in _REWRITING_INSTALLERS else wheel_originals(target, package.metadata)

    found = list(damages)
    for package in (entry.package for entry in inventory.active() if entry.package.name in names):
        own = (damage for damage in found if damage.package == package.name and not damage.unreadable_metadata)
        known = next(own, Damage(package.name))
        recorded = originals(package)
        changed = [
            path
            for path, original in recorded.items()
            if path.startswith(package.location) and not _NOT_IMPORTED.search(path.removeprefix(package.location))
            if path not in (*known.broken, *known.resized) and differs(target, path, original)
        ]
        if changed := nobodys_copies(target, changed, (originals(entry.package) for entry in inventory.installed)):
            edited = {path: target.size(path) or 0 for path in changed[:_MOST_LISTED]}
            extended = tuple(path for path, size in edited.items() if size > (recorded[path].size or size))
            found = [other for other in found if other is not known]
            found.append(replace(known, edited=edited, extended=extended))
    return tuple(found)


def _damage(entry: Installed, inventory: Inventory, *, thorough: bool) -> Damage | None:
    target = inventory.target
    from_conda = entry.package.installer == "conda"
    missing, broken, resized = [], {}, []
    for path, listed in entry.natives.items():
        size = target.size(path)
        if size is None:
            missing += [] if _TEST_DIRECTORY.search(path.removeprefix(entry.package.location)) else [path]
        elif listed.size not in (None, size):
            if defect := _defect(target, path):
                broken[path] = defect
            elif thorough:
                resized.append(path)
    if from_conda:  # conda patches, moves and splits files after the list was written
        missing, resized = [path for path in missing if inventory.conda_owner(path)], []
    elif thorough:
        missing += _missing_modules(target, entry)
    if entry.package.name in _WITH_PTXAS:
        programs = (os.path.join(entry.package.location, path) for path, _ in record_rows(entry.record, "/ptxas,"))
        missing += [path for path in programs if not target.exists(path)]
    files = [*missing, *broken, *(_main_files(entry) if thorough else ())]
    if closed := sorted({place for path in files if (place := closed_place(target, path))}):
        return Damage(entry.package.name, unreadable=tuple(closed[:_MOST_LISTED]))
    if not (missing or broken or resized):
        return None
    return Damage(entry.package.name, tuple(missing[:_MOST_LISTED]), broken, tuple(resized[:_MOST_LISTED]))


def _main_files(entry: Installed) -> list[str]:
    """What an import reads first. To ask after the permissions of every file would slow a diagnosis down."""
    return [os.path.join(entry.package.location, path) for path in _MAIN_FILE.findall(entry.record)]


def _missing_modules(target: Target, entry: Installed) -> Iterator[str]:
    by_directory = defaultdict(list)
    for listed, _ in record_rows(entry.record, ".py,"):
        directory, _slash, name = listed.rpartition("/")
        by_directory[directory].append(name)
    for directory, names in by_directory.items():
        if not directory.startswith("..") and not _TEST_DIRECTORY.search(directory):
            path = os.path.join(entry.package.location, directory)
            for name in sorted(set(names).difference(target.list_directory(path))):
                # NVIDIA's wheels share empty __init__.py files, and work without them.
                if not (directory.startswith("nvidia") and name == "__init__.py"):
                    yield os.path.join(path, name)


def _defect(target: Target, path: str) -> str:
    try:
        read_elf(target.locate(path))
    except (ElfError, OSError) as error:
        return str(error)
    return ""
