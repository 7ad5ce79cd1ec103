"""Gathers a repository's requirements: what its files declare, and then what its code imports beyond that."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from msgspec import Struct
from msgspec.structs import replace

from doctor.knowledge.modules import distribution_for, is_known_package
from doctor.model.errors import InputError
from doctor.model.names import canonical
from doctor.model.versions import local_label
from doctor.packages.code import Import, is_script, outside_imports, program_files, repository_of
from doctor.packages.formats.conda_lock_file import pip_name
from doctor.packages.formats.kinds import read_specification
from doctor.packages.formats.setup_files import read_setup_cfg, read_setup_py
from doctor.packages.headless import for_this_machine
from doctor.packages.namesakes import CAUTION, namesakes
from doctor.packages.platforms import Platform
from doctor.packages.specification import FileLine, SourceTree, Specification, Wanted, parse_wanted
from doctor.rules.grouping import grouped
from doctor.rules.wording import listing
from doctor.search.commands import day_of_code

from .mentions import mentions_in, stated_python

_REQUIREMENTS = r"(?!.*(dev|test|doc|lint))(.*requirements?.*\.txt|requirements/.*\.txt)"
_CONDA_FILE = r"(environment|env|conda).*\.ya?ml"
_README = r"(readme|install)[^/]*"
_PROJECT_FILE = r"pyproject\.toml|setup\.(py|cfg)"
_VARIANT = re.compile(r"-(cpu|gpu|cuda\w*|cu\d+|macos|headless|contrib|nightly|binary|simd)\b")


class Repository(Struct, frozen=True, kw_only=True):
    specification: Specification
    negotiable: frozenset[str] = frozenset()  # names that nobody declared for pip; they give way where they must
    imported: frozenset[str] = frozenset()  # the names that its code imports, where that was read
    unknown: tuple[Import, ...] = ()  # the imports for which no package is known
    python: str | None = None  # the release that it mentions
    last_commit: datetime | None = None  # that touched its code or requirements
    notes: tuple[str, ...] = ()

    @property
    def declared(self) -> Specification:
        """What any lock of it must meet."""
        wanted = (
            e for e in self.specification.wanted if e.name not in self.negotiable and not local_label(e.version or "")
        )
        return replace(self.specification, wanted=tuple(wanted))


def read_repository(source: str, command: Sequence[str], environ: Mapping[str, str]) -> Repository:
    """`source` is a directory, a script, a notebook, or one file of requirements."""
    directory = source if os.path.isdir(source) else os.path.dirname(source) or os.curdir
    homes = repository_of(directory)
    root = homes[-1]
    notes: list[str] = []
    scripts = list(filter(is_script, command))
    if os.path.isdir(source) or is_script(source):
        home = next((place for place in homes if _named(place, f"{_REQUIREMENTS}|{_PROJECT_FILE}|{_CONDA_FILE}")), root)
        declared = _declared_in(home, environ, notes)
        scripts += [source] if is_script(source) else program_files(source, with_examples=not declared.wanted)
    else:
        home, declared = directory, read_specification(source, environ)
    imports = outside_imports(root, scripts)
    imports += [Import("ipykernel", FileLine(source), False)] if source.lower().endswith(".ipynb") else []
    if outdated := dict.fromkeys(entry.place.file for entry in imports if entry.is_python_2):
        notes.append(f"The code of {listing(outdated)} is Python 2, and will not run in this environment.")
    declared, negotiable = as_installable(declared)
    conda_files, readmes = _named(home, _CONDA_FILE)[:1], _named(home, _README)
    notebooks = dict.fromkeys(entry.place.file for entry in imports if entry.place.file.endswith(".ipynb"))
    mentioned = mentions_in([*conda_files, *readmes, *notebooks], environ) if imports else Specification()
    specification, imported, unknown = _with_imports(declared, as_installable(mentioned)[0], imports)
    if os.path.isdir(source) and not (declared.wanted or declared.source_trees):  # then the README is the list
        for entry in mentions_in(readmes, environ, with_conda=False).wanted:
            if entry.name not in (canonical(path.stem) for path in (Path(root).resolve(), *Path(root).iterdir())):
                specification = _joined(specification, Specification(wanted=(entry,)))
    negotiable |= {entry.name for entry in specification.wanted if entry not in declared.wanted}
    builds = {name: build for entry in specification.wanted if (build := for_this_machine(name := entry.name)) != name}
    notes += (f"This machine has no OpenGL, so {build} stands in for {name}." for name, build in builds.items())
    kept = (entry for entry in specification.wanted if not specification.asking_for(builds.get(entry.name, "")))
    wanted = (_renamed(entry, builds[entry.name]) if entry.name in builds else entry for entry in kept)
    return Repository(
        specification=replace(specification, wanted=tuple(wanted)),
        negotiable=frozenset(builds.get(name, name) for name in negotiable),
        imported=frozenset(builds.get(name, name) for name in imported),
        unknown=unknown,
        python=stated_python(
            [*_named(home, r"\.python-version"), *conda_files, *_named(home, _REQUIREMENTS), *readmes]
        ),
        last_commit=day_of_code(home if home != root else directory),
        notes=tuple(notes),
    )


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


def family(name: str) -> str:
    """The same for packages that hold the same module, such as opencv-python and opencv-contrib-python-headless."""
    return _VARIANT.sub("", name)


def as_installable(specification: Specification) -> tuple[Specification, frozenset[str]]:
    """With what the directories that it names need, and without another machine's paths. Also, the negotiable names.

    `pip freeze` gives conda's packages as `name @ file:///`, and lists much that no index has in that version.
    """
    for tree in specification.source_trees:
        if tree.directory and not tree.has_known_dependencies:
            specification = _joined(specification, _read_all(_named(tree.directory, r"setup\.(py|cfg)"), {}, []))
    gone = [tree for tree in specification.source_trees if tree.name and _is_gone(tree.text)]
    wanted = [replace(e, text=e.name) if _is_gone(e.requirement.url or "") else e for e in specification.wanted]
    wanted += (parse_wanted(tree.name or "", tree.place) for tree in gone)
    is_frozen = tuple(wanted) != specification.wanted or specification.asking_for("pkg-resources")
    trees = tuple(tree for tree in specification.source_trees if tree not in gone)
    installable = replace(specification, wanted=tuple(wanted), source_trees=trees, mend_metadata=True)
    return installable, frozenset(entry.name for entry in wanted if is_frozen)


def _is_gone(url: str) -> bool:
    return url.startswith("file:") and not os.path.exists(url2pathname(urlsplit(url).path))


def _named(directory: str, pattern: str) -> list[str]:
    """The files there whose names match, the shortest name first."""
    files = (*Path(directory).glob("*"), *Path(directory).glob("requirements/*"))
    names = sorted(
        (file.relative_to(directory).as_posix() for file in files if file.is_file()), key=lambda n: (len(n), n)
    )
    return [os.path.normpath(os.path.join(directory, name)) for name in names if re.fullmatch(pattern, name.lower())]


def _declared_in(directory: str, environ: Mapping[str, str], notes: list[str]) -> Specification:
    declared = _read_all([*_named(directory, _REQUIREMENTS)[:1], *_named(directory, _PROJECT_FILE)], environ, notes)
    declared = replace(declared, wanted=tuple(filter(None, (_rightly_named(e, notes) for e in declared.wanted))))
    pyprojects = [path for path in _named(directory, r"pyproject\.toml") if b"build-system" in Path(path).read_bytes()]
    listed = [os.path.abspath(tree.directory) for tree in declared.source_trees if tree.directory]
    if (builds := [*_named(directory, r"setup\.py"), *pyprojects]) and os.path.abspath(directory) not in listed:
        declared += Specification(source_trees=(SourceTree(directory, None, FileLine(builds[0]), directory, True),))
    return declared


def _rightly_named(entry: Wanted, notes: list[str]) -> Wanted | None:
    """Lists that were never installed say `python`, `pickle`, `sklearn` or `pytorch`, which are other projects."""
    written = entry.requirement.name
    provider = distribution_for(written) if entry.text in (written, "sklearn==0.0") else None
    name = provider.package if provider else pip_name(entry.name)
    if entry.name == "python" or entry.text in sys.stdlib_module_names:
        return None
    if family(name) == family(entry.name) or entry.requirement.url:
        return entry
    notes.append(f"{entry.place} says {written}, and is taken to mean the package {name}.")
    return parse_wanted(name, entry.place) if provider else _renamed(entry, name)


def _renamed(entry: Wanted, name: str) -> Wanted:
    return parse_wanted(entry.text.replace(entry.requirement.name, name, 1), entry.place)


def _read_all(paths: Iterable[str], environ: Mapping[str, str], notes: list[str]) -> Specification:
    specification = Specification()
    for path in paths:
        read_setup = {"setup.py": read_setup_py, "setup.cfg": read_setup_cfg}.get(os.path.basename(path))
        try:
            specification = _joined(
                specification, read_setup(path) if read_setup else read_specification(path, environ)
            )
        except InputError as error:
            notes += [] if path.endswith(".toml") else [f"A file is passed over: {error}"]
    return specification


def _joined(first: Specification, second: Specification) -> Specification:
    """Of two files that name one package, the first counts."""
    names = {family(entry.name) for entry in first.wanted} | {tree.name for tree in first.source_trees}
    return first + replace(second, wanted=tuple(entry for entry in second.wanted if family(entry.name) not in names))


def _with_imports(
    declared: Specification, mentioned: Specification, imports: Sequence[Import]
) -> tuple[Specification, set[str], tuple[Import, ...]]:
    """Each import that nothing declared gets the line that mentions its package, or else the table's package."""
    specification, imported, unknown = declared, set(), []
    for entry in imports:
        provider, top = distribution_for(entry.module), entry.top
        names = {family(provider.package)} if provider else {canonical(top), canonical(f"py{top}")}
        line = next(
            (line for line in (*specification.lines, *mentioned.lines) if family(line.name or "") in names), None
        )
        if line is None and provider:
            line = parse_wanted(provider.requirement, entry.place)
        # Where there is a list, what only a function imports was left out on purpose, as a rule.
        if entry.is_in_a_function and declared.wanted:
            continue
        if line is None:
            unknown.append(entry)
        elif line not in specification.lines:
            specification += (
                Specification(wanted=(line,)) if isinstance(line, Wanted) else Specification(source_trees=(line,))
            )
        imported |= {line.name} if line and line.name else set()
    return specification, imported, tuple(unknown)
