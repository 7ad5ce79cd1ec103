"""The modules that a repository's code imports from outside it."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from doctor.knowledge.modules import own_modules
from doctor.model.errors import InputError
from doctor.packages.specification import FileLine
from doctor.probes.python.scripts import read_scripts
from doctor.rules.grouping import grouped
from doctor.target import this_machine

CODE = (".py", ".ipynb")
_MOST_FILES = 20_000
_NOT_THE_REPOSITORYS = re.compile(r"\..*|site-packages|node_modules|__pycache__")
_NOT_THE_PROGRAM = re.compile(r"(.*/)?((tests?|docs?|build)/.*|test_.*|.*_test\.py|conftest\.py|setup\.py|noxfile\.py)")
_EXAMPLE = re.compile(r"(example|benchmark|demo|tutorial|notebook)s?/")


class Import(Struct, frozen=True):
    module: str  # with its leading dots, and with the name that is taken from it
    place: FileLine
    is_in_a_function: bool
    attributes: frozenset[str] = frozenset()  # those that the file reads from what it imports
    is_python_2: bool = False

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]

    @property
    def names(self) -> set[str]:
        """All that the code expects to find below the top."""
        return {*self.module.split(".")[1:], *self.attributes} - {"*"}


def is_script(path: str) -> bool:
    return path.lower().endswith(CODE) and os.path.isfile(path) and os.path.basename(path) != "setup.py"


def repository_of(directory: str) -> Sequence[str]:
    """The directory and, inside a git repository, those above it up to the root."""
    parents = Path(os.path.abspath(directory)).parents
    above = (directory, *(os.path.relpath(parent) for parent in parents if not Path.home().is_relative_to(parent)))
    return above[: next((n for n, place in enumerate(above, 1) if os.path.exists(os.path.join(place, ".git"))), 1)]


def program_files(directory: str, *, with_examples: bool) -> list[str]:
    """All code but tests and docs."""
    files = (file for file in _code_files(directory) if not _NOT_THE_PROGRAM.fullmatch(file))
    return [os.path.normpath(os.path.join(directory, f)) for f in files if with_examples or not _EXAMPLE.match(f)]


def outside_imports(root: str, scripts: Sequence[str]) -> list[Import]:
    """Those of these scripts, and of the repository's files that they lead to."""
    own = own_modules(_code_files(root)) | sys.stdlib_module_names | {""} if scripts else ()
    queue, found = list(dict.fromkeys(scripts)), []
    for path in queue:
        for entry in _imports_in(path):
            if entry.top not in own:
                found.append(entry)
            elif entry.top not in sys.stdlib_module_names:
                queue += (file for file in _files_of(entry.module, path, root) if file not in queue)
    return found


def _code_files(root: str) -> Iterator[str]:
    count = 0
    for directory, folders, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_environment else sorted(f for f in folders if not _NOT_THE_REPOSITORYS.fullmatch(f))
        for name in sorted(name for name in names if name.endswith((*CODE, ".pyx"))):
            count += 1
            yield Path(directory, name).relative_to(root).as_posix()
        if count > _MOST_FILES:
            raise InputError(
                f"{root} holds over {_MOST_FILES:,} Python files, which is the limit. Name one repository."
            )


def _files_of(module: str, importer: str, root: str) -> Iterator[str]:
    """The repository's files that this import may run."""
    name = module.lstrip(".")
    parents, dots = Path(os.path.abspath(importer)).parents, len(module) - len(name)
    places = parents[dots - 1 : dots] if dots else [*parents, Path(root, "src").absolute()]
    for place in (place for place in places if place.is_relative_to(os.path.abspath(root))):
        for part in name.split("."):
            place /= part
            yield from (
                os.path.relpath(file) for file in (f"{place}.py", place / "__init__.py") if os.path.isfile(file)
            )


def _imports_in(path: str) -> Iterator[Import]:
    with suppress(InputError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (script,) = read_scripts(this_machine(), [path])
        is_python_2 = False
        try:
            tree = ast.parse(script.code)
        except SyntaxError as error:  # a notebook's odd cell, or Python 2: its plain import lines still tell
            is_python_2 = "call to 'print'" in error.msg
            plain = re.compile(rb"(?:from [\w.]+ )?import [\w.]+(?: as \w+)?(?:, *[\w.]+(?: as \w+)?)*|")
            tree = ast.parse(b"\n".join(plain.findall(line)[0] for line in script.code.splitlines()))
        read = grouped(
            (n for n in ast.walk(tree) if isinstance(n, ast.Attribute)), lambda n: getattr(n.value, "id", "")
        )
        for node, is_in_a_function in _required(tree, False):
            start = (
                "" if isinstance(node, ast.Import) else "." * node.level + (f"{node.module}." if node.module else "")
            )
            place = FileLine(path, None if script.cells else node.lineno)
            for alias in node.names:
                attributes = frozenset(one.attr for one in read.get(alias.asname or alias.name, ()))
                yield Import(start + alias.name, place, is_in_a_function, attributes, is_python_2)


def _required(node: ast.AST, is_in_a_function: bool) -> Iterator[tuple[ast.Import | ast.ImportFrom, bool]]:
    """The import statements, but for those that the code can do without."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node, is_in_a_function
    is_guarded = isinstance(node, ast.Try) and node.handlers and not isinstance(node.handlers[0].body[-1], ast.Raise)
    if not (
        is_guarded
        or isinstance(node, ast.expr)
        or (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test))
    ):
        for child in ast.iter_child_nodes(node):
            yield from _required(child, is_in_a_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
