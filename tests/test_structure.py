"""The layering, and the docs that are made from the code."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from doctor import api
from doctor.cli.app import COMMANDS
from doctor.model.finding import Kind
from doctor.plugins import kinds, load_checks, load_plugins
from doctor.render.reference import reference_page

ROOT = Path(__file__).parent.parent
# A room imports from its own layer and from those before it. docs/architecture.md says what each is for.
LAYERS = {
    "vocabulary": ("model", "plugins", "knowledge"),
    "judging": ("rules", "checks", "fixes", "engine"),
    "reading": ("system", "target", "binaries", "loading", "probes", "snapshots"),
    "changing": ("packages", "search", "repair"),
    "commands": ("workflows",),
    "outside": ("api", "render", "mcp", "cli", "__main__"),
}
DEPTH = {name: depth for depth, rooms in enumerate(LAYERS.values()) for name in rooms}
PURE = LAYERS["vocabulary"] + LAYERS["judging"]
FRONT_ENDS = ("render", "mcp", "cli")
CALCULATING_MODULES = {
    *("ast", "collections", "fnmatch", "functools", "itertools", "math", "re", "shlex", "typing", "zlib"),
    *("contextlib", "dataclasses", "datetime", "difflib", "hashlib", "ntpath", "posixpath", "textwrap"),
    *("archspec", "msgspec", "packaging"),
}
MODULES_THAT_READ = {"ctypes", "glob", "mmap", "pathlib", "platform", "pwd", "shutil", "socket", "subprocess", "winreg"}
OS_WITHOUT_READING = re.compile(
    r"os\.(path|pathsep|sep|devnull|defpath|fsdecode|fsencode|stat_result|[A-Z_]+"
    r"|path\.(basename|commonpath|dirname|isabs|join|normcase|normpath|relpath|split|splitext))"
)
READ_THE_DOCTORS_OWN_FILES = {"doctor.knowledge.tables", "doctor.plugins"}


@cache
def modules():
    return list(_parse_modules())


def _parse_modules():
    for folder in ("doctor", "checks", "fixes"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            parts = ["doctor"] * (folder != "doctor") + list(path.relative_to(ROOT).with_suffix("").parts)
            if parts[1] != "__init__":
                yield ".".join(parts), ast.parse(path.read_text(encoding="utf-8"))


def imports(name, tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])


def imported_names(name, tree):
    """Each module or name of the doctor's that this file imports, in full, wherever the import stands."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            source = [*imports(name, node)] if isinstance(node, ast.ImportFrom) else []
            names = (".".join([*source, alias.name]) for alias in node.names)
            yield from (full for full in names if full.startswith("doctor.") and full != "doctor.__version__")


@cache
def dependencies():
    """The files that each file imports."""
    files = {name.removesuffix(".__init__"): {*imported_names(name, tree)} for name, tree in modules()}
    files["doctor.plugins"].remove("doctor.target.Target")  # only to annotate a probe
    return {
        file: {name if name in files else name.rpartition(".")[0] for name in names} for file, names in files.items()
    }


def imports_between_files():
    return [(file, imported) for file, names in dependencies().items() for imported in sorted(names)]


def room(name):
    return name.split(".")[1]


def names_used(tree):
    return {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute | ast.Name)}


def reading_calls_of_os(tree):
    return {
        text
        for text in names_used(tree)
        if re.fullmatch(r"os(\.\w+)+", text) and not OS_WITHOUT_READING.fullmatch(text)
    }


def test_imports_point_one_way():
    assert [pair for pair in imports_between_files() if DEPTH[room(pair[0])] < DEPTH[room(pair[1])]] == []


@pytest.mark.parametrize("unit", [str, room], ids=["files", "rooms"])
def test_nothing_imports_itself_in_a_circle(unit):
    graph = TopologicalSorter()
    for file, imported in imports_between_files():
        if unit(file) != unit(imported):
            graph.add(unit(file), unit(imported))
    graph.prepare()  # its CycleError names the circle


def test_only_onboard_builds_on_other_workflows():
    within = [pair for pair in imports_between_files() if {*map(room, pair)} == {"workflows"}]
    assert len(within) > 20
    assert [(a, b) for a, b in within if a.split(".")[2] not in ("onboard", b.split(".")[2])] == []


def test_front_ends_reach_the_rest_only_through_the_api():
    """Besides, they may use types, constants, the model, their own system, and two functions that only word things."""
    wording = ("doctor.rules.wording.listing", "doctor.plugins.describe_crash")
    behind_the_api = [
        (name, imported)
        for name, tree in modules()
        for imported in imported_names(name, tree)
        if room(name) in FRONT_ENDS and room(imported) not in (*LAYERS["outside"], "model", "system")
        if imported not in wording
    ]
    assert len(behind_the_api) > 20
    assert [pair for pair in behind_the_api if not pair[1].rpartition(".")[2][0].isupper()] == []


def test_the_tests_mirror_the_source():
    def folders(root):
        return {path.parent.relative_to(root).as_posix() for path in root.rglob("*.py")}

    source = folders(ROOT / "doctor") | {"checks", "fixes", "tools"}
    tested = folders(ROOT / "tests") - {"formats", "support"}
    assert tested - source == set()
    assert {folder.split("/")[0] for folder in source} == {folder.split("/")[0] for folder in tested}


def test_the_architecture_page_leads_to_every_room_and_command():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    assert [name for name in DEPTH if name != "__main__" and not re.search(rf"`{name}(/|\.py)`", page)] == []
    assert [name for name in COMMANDS if f"| `{name}` |" not in page] == []


def test_checks_fixes_and_all_that_they_import_do_no_io():
    pure = [(n, tree) for n, tree in modules() if room(n) in PURE and n not in READ_THE_DOCTORS_OWN_FILES]
    assert len(pure) > 50
    for name, tree in pure:
        assert {imported.split(".")[0] for imported in imports(name, tree)} <= {"doctor", *CALCULATING_MODULES}, name
        used = names_used(tree)
        assert not used & {"open", "print", "input"}, name


def test_probes_and_loaders_read_the_machine_only_through_the_target():
    readers = [(n, tree) for n, tree in modules() if room(n) in ("probes", "loading") and not n.endswith("_child")]
    assert len(readers) > 30
    direct = {
        name: found
        for name, tree in readers
        if (
            found := {*imports(name, tree)} & MODULES_THAT_READ
            | names_used(tree) & {"open"}
            | reading_calls_of_os(tree)
        )
    }
    assert direct == {}, str(direct)


def test_only_the_system_layer_starts_processes():
    starters = {"subprocess.run", "subprocess.Popen", "subprocess.call", "subprocess.check_output", "os.system"}
    others = [(n, tree) for n, tree in modules() if n.split(".")[1] != "system" and not n.endswith("_child")]
    assert [name for name, tree in others if names_used(tree) & starters] == []


def test_no_class_name_means_two_things():
    homes = defaultdict(list)
    for name, tree in modules():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(name)
    shared = {name: found for name, found in homes.items() if len(found) > 1}
    assert shared == {}, str(shared)


def test_every_finding_has_a_whole_record():
    assert [kind.id for kind in kinds().values() if not (kind.explanation and kind.example and kind.cure)] == []
    declared = [kind.id for kind in load_plugins("doctor.checks", Kind)[0]]
    assert len(declared) == len(set(declared))


def test_every_id_that_the_code_reports_has_a_record():
    calls = [node for _, tree in modules() for node in ast.walk(tree) if isinstance(node, ast.Call)]
    findings = [call for call in calls if ast.unparse(call.func).endswith("Finding")]
    ids = [value for call in findings for value in (*call.args[:1], *(k.value for k in call.keywords if k.arg == "id"))]
    spelt_out = {value.value for value in ids if isinstance(value, ast.Constant)}
    assert len(spelt_out) > 20 and spelt_out - set(kinds()) == set()


def test_the_reference_of_findings_is_current():
    assert not load_checks()[1]
    assert (ROOT / "docs/findings.md").read_text(encoding="utf-8") == reference_page(api.checks()) + "\n", (
        "run `make docs`"
    )


@pytest.mark.parametrize(
    ("library", "its_users"),
    [
        (
            "ClusterShell",
            {"doctor.workflows.fleet.grouping", "doctor.workflows.fleet.hosts", "doctor.workflows.fleet.remote"},
        ),
        ("mcp", {"doctor.mcp.server"}),
    ],
)
def test_only_its_own_command_needs_an_extra(library, its_users):
    """A development install has every extra, which hides such a need from all other tests."""
    pytest.importorskip("mcp")
    code = f"""
import importlib, pkgutil, sys
sys.modules[{library!r}] = None
import doctor
for module in pkgutil.walk_packages(doctor.__path__, "doctor."):
    try:
        if not module.name.endswith("notebook_child"):  # it runs only in a kernel
            importlib.import_module(module.name)
    except ImportError:
        print(module.name)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert set(result.stdout.split()) == its_users


def asks_which_system(tree):
    """The lines that read a system's name from Python, or compare something with one."""
    comparisons = [node for node in ast.walk(tree) if isinstance(node, ast.Compare)]
    operands = [operand for node in comparisons for operand in (node.left, *node.comparators)]
    compared = [item for operand in operands for item in getattr(operand, "elts", [operand])]
    names = [node for node in compared if ast.unparse(node) in ("'linux'", "'windows'", "LINUX", "WINDOWS")]
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    return [node.lineno for node in (*names, *(a for a in attributes if ast.unparse(a) in ("sys.platform", "os.name")))]


def test_code_asks_for_a_systems_properties_and_not_for_its_name():
    may_ask = (
        *("doctor.system.", "doctor.target.windows_api", "doctor.model.commands"),
        *("doctor.target.images", "doctor.workflows.compat."),  # an image's own word, and the user's
    )
    asking = {
        name: lines
        for name, tree in modules()
        if not name.startswith(may_ask) and not name.endswith("_child") and (lines := asks_which_system(tree))
    }
    assert asking == {}, f"{asking}: add a property to model/systems.py or system/this_system.py"
