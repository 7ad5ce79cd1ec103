"""Writes doctor/knowledge/modules.tsv from the file lists that it is given. It asks no index. See docs/tables.md."""

import argparse
import csv
import re
import sqlite3
import sys
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from doctor.knowledge.modules import table_key
from doctor.model.names import canonical

Modules = dict[str, set[str]]  # by project

BY_HAND = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, set[str]])
UNRANKED = 10**6
WELL_KNOWN = 3000  # down to this rank, a project may own a name that anyone might give to a file
CROWDED = 25  # a name that so many projects ship is such a name
COMMON = 5  # and with so many, the project of that name is not looked up
_MODULE_FILE = re.compile(r"((?:[A-Za-z_]\w*/)*[A-Za-z_]\w*)\.(?:py|(?:[\w-]+\.)?(?:so|pyd))")
_DEBIAN_LINE = re.compile(r"usr/lib/python3/dist-packages/(\S+)\s+(\S+)")
_METADATA = re.compile(r"([\w.]+?)(?:-[^/]*)?\.(?:dist|egg)-info(?:/|$)")


def modules_in(files: Iterable[str]) -> set[str]:
    """The outermost packages and modules. A folder without `__init__.py` is a namespace, which others may share."""
    paths = {tuple(found[1].split("/")) for file in files if (found := _MODULE_FILE.fullmatch(file))}
    packages = {path[:-1] for path in paths if path[-1] == "__init__"}
    outermost = {next((path[:n] for n in range(1, len(path)) if path[:n] in packages), path) for path in paths}
    return {".".join(path) for path in outermost}


def wheel_lists(folder: Path) -> Iterator[list[str]]:
    """Of each wheel below the folder, packed or installed."""
    for wheel in folder.rglob("*.whl"):
        if zipfile.is_zipfile(wheel):
            with zipfile.ZipFile(wheel) as archive:
                yield archive.namelist()
    for record in folder.rglob("*.dist-info/RECORD"):
        yield [row[0] for row in csv.reader(record.read_text(encoding="utf-8").splitlines()) if row]


def debian_lists(contents: Path) -> Iterable[list[str]]:
    files = defaultdict(list)
    with contents.open(encoding="utf-8", errors="replace") as lines:
        for found in filter(None, map(_DEBIAN_LINE.match, lines)):
            files[found[2]].append(found[1])
    return files.values()


def by_project(lists: Iterable[list[str]]) -> Modules:
    projects: Modules = defaultdict(set)
    for files in lists:
        names = {canonical(found[1]) for file in files if (found := _METADATA.match(file))}
        if len(names) == 1:
            projects[names.pop()] |= modules_in(files)
    return projects


def top_levels(database: Path) -> Modules:
    """From the database in pigar's wheel."""
    query = "SELECT d.name, m.name FROM distributions d JOIN top_level_module_names m ON m.distribution_id = d.id"
    projects: Modules = defaultdict(set)
    for project, module in sqlite3.connect(f"file:{database}?mode=ro", uri=True).execute(query):
        if module.isidentifier():
            projects[canonical(project)].add(module)
    return projects


def merged(ranks: dict[str, int], wheels: Modules, debian: Modules, listed: Modules) -> Modules:
    """Each project's modules, from the best source that has it.

    Debian's name may be another project's on the index, so that project must have the same module, or be popular.
    """
    namespaces = BY_HAND["namespaces"]
    projects: Modules = {}
    popular = {*ranks, *BY_HAND["established"]}
    for project in {*popular, *debian}:
        tops = listed.get(project, set())
        modules = {name for name in debian.get(project, ()) if name.partition(".")[0] in tops}
        if project in popular:
            modules = wheels.get(project) or modules or (debian.get(project) if tops <= {project} else None) or set()
            # Of a namespace, the database has only the top. Its members are named after their projects.
            if any(project.startswith(f"{canonical(top)}-") for top in tops & namespaces):
                modules = modules | {project.removesuffix("-python").replace("-", ".")}
            modules = modules or tops
        # A folder that lacks `__init__.py` and is no namespace is its project's own.
        cut = {name if name.partition(".")[0] in namespaces else name.partition(".")[0] for name in modules}
        projects[project] = {name for name in cut - namespaces if "._" not in f".{name}"}
    return projects


def is_named_after(module: str, project: str) -> bool:
    module, project = (re.sub(r"[^a-z0-9]", "", name.lower()) for name in (module, project))
    return module in project or project in module


def choose(projects: Modules, ranks: dict[str, int], listed: Modules, words: set[str]) -> dict[str, str]:
    """The most downloaded provider of each module, leaving out what a project ships by accident."""
    shippers = Counter(module for modules in listed.values() for module in modules)
    table: dict[str, str] = {}
    for project in sorted(projects, key=lambda name: (name in BY_HAND["copies"], ranks.get(name, UNRANKED), name)):
        modules = projects[project] - BY_HAND["unknown"]
        is_well_known = ranks.get(project, UNRANKED) <= WELL_KNOWN or project in BY_HAND["established"]
        for module in sorted(modules - sys.stdlib_module_names):
            is_its_own = is_named_after(module, project) or len(modules) == 1
            is_ordinary = len(module) <= 3 or module.lower() in words
            if is_ordinary or (shippers[module] >= CROWDED and canonical(module) != project):
                is_believed = is_well_known and is_its_own
            else:
                is_believed = is_well_known or is_its_own
            if is_believed:
                table.setdefault(table_key(module), project)
    # `google.cloud` is a namespace too: a project more popular than its own lies below it.
    order = {key: place for place, key in enumerate(table)}
    inner = {above for key in table if "." in (above := key.rpartition(".")[0]) and order.get(above, 0) > order[key]}
    return {key: project for key, project in table.items() if key not in inner}


def write_common_names(listed: Modules, table: Path) -> None:
    shippers = Counter(module.lower() for modules in listed.values() for module in modules)
    names = {name for name, count in shippers.items() if count >= COMMON} | set(map(str.lower, BY_HAND["unknown"]))
    head = f"# Modules that {COMMON} or more projects ship, by the database that modules.tsv credits. Do not edit."
    table.write_text("\n".join([head, *sorted(name for name in names if len(name) > 3)]) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranking", type=Path, help="the projects' names, one on a line, the most downloaded first")
    parser.add_argument("words", type=Path, help="ordinary words, such as /usr/share/dict/words")
    parser.add_argument("table", type=Path, help="the file to write; the comment at its top stays")
    parser.add_argument("--wheels", type=Path, nargs="*", default=[], help="folders of wheels or of environments")
    parser.add_argument("--debian", type=Path, nargs="*", default=[], help="Debian's Contents files, unpacked")
    parser.add_argument("--pigar", type=Path, help="pigar/.db.sqlite3 from pigar's wheel")
    given = parser.parse_args()
    ranks = {canonical(name): rank for rank, name in enumerate(given.ranking.read_text(encoding="utf-8").split(), 1)}
    wheels = by_project(files for folder in given.wheels for files in wheel_lists(folder))
    debian = by_project(files for contents in given.debian for files in debian_lists(contents))
    listed = top_levels(given.pigar) if given.pigar else {}
    if listed:
        write_common_names(listed, given.table.with_name("common_modules.tsv"))
    words = set(given.words.read_text(encoding="utf-8").split())
    table = choose(merged(ranks, wheels, debian, listed), ranks, listed, words)
    old = given.table.read_text(encoding="utf-8").splitlines() if given.table.exists() else []
    rows = [key if canonical(key) == project else f"{key}\t{project}" for key, project in sorted(table.items())]
    lines = [*(line for line in old if line.startswith("#")), *rows]
    given.table.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"{len(table)} modules of {len(set(table.values()))} projects")
    print(f"{len(wheels.keys() & ranks)} ranked projects had a wheel, and {len(debian)} projects a Debian package")
    for top in (1000, 3000):
        print(f"{sum(ranks.get(name, UNRANKED) <= top for name in set(table.values()))} of the first {top} have a row")


if __name__ == "__main__":
    main()
