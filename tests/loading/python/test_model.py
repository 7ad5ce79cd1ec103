"""The model of Python's import. A real import is the judge of every case."""

import ast
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor import api
from doctor.loading.python import excuses
from tests.support.bench import only
from tests.support.repairs import write

GETATTR = "def __getattr__(name):\n    if name == 'late':\n        return 1\n    raise AttributeError(name)\n"
# The code of lib, and that of app, which needs it.
FAILING = {
    "a name": ("new = 1", "from lib import old"),
    "a submodule": ("", "import lib.old"),
    "an undeclared module": ("", "import nowhere_to_be_found"),
    "an attribute": ("new = 1", "import lib as short\nTYPES = (short.old, int)"),
    "an attribute in a class": ("", "import lib\nclass Model:\n    kind = lib.old"),
    "a base class": ("", "import lib\nclass Model(lib.Old): ..."),
    "a default value": ("", "import lib\ndef train(kind=lib.old): ..."),
    "a deleted name": ("old = 1\ndel old", "from lib import old"),
    "a name for type checkers": (
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    old = 1",
        "from lib import old",
    ),
    "a name that __getattr__ refuses": (GETATTR, "from lib import old"),
    "a name that a star does not bring": ("from lib.parts import *", "from lib import old"),
    "a branch for this Python": ("", "import sys\nif sys.version_info >= (3,):\n    from lib import old"),
    "a handler that raises": ("", "try:\n    from lib import old\nexcept ImportError:\n    raise"),
    "a handler for something else": ("", "try:\n    from lib import old\nexcept KeyError:\n    pass"),
    "a fallback that fails too": ("", "try:\n    from lib import a\nexcept ImportError:\n    from lib import old"),
    "a module that __getattr__ imports": (
        "from importlib import import_module\nTABLE = {'old': (__spec__.parent, '.broken')}\n"
        "def __getattr__(name):\n    package, module = TABLE[name]\n    return import_module(module, package=package)",
        "from lib import old",
    ),
    "failures that are collected": (
        "",
        "absent = []\nfor name in ('math', 'nowhere'):\n    try:\n        __import__(name)\n"
        "    except ImportError:\n        absent.append(name)\nif absent:\n    raise ImportError(absent)",
    ),
    "a docstring that mentions exec": ("'Like exec() or globals().'", "from lib import old"),
    "a module that asks whether it is being built": (
        "try:\n    __SETUP__\nexcept NameError:\n    __SETUP__ = False\nif not __SETUP__:\n"
        "    def __getattr__(name):\n        raise AttributeError(name)",
        "import lib\nkind = lib.old",
    ),
    "the standard library": ("", "from collections import Mapping"),
    "a standard module that makes up constants": ("", "from inspect import never_there"),
    "a handler that calls a raising helper": (
        "",
        "def _raise_advice(error):\n    raise ImportError('rebuild')\n"
        "try:\n    from lib import old\nexcept ImportError as error:\n    _raise_advice(error)",
    ),
    "an old namespace package": ("", "__import__('nowhere').declare_namespace(__name__)"),
}
WORKING = {
    "a handler": ("", "try:\n    from lib import old\nexcept ImportError:\n    old = None"),
    "suppress": ("", "import contextlib\nwith contextlib.suppress(Exception):\n    from lib import old"),
    "a function": ("", "def later():\n    from lib import old"),
    "a comment and a string": ("", "import lib  # lib.old\n'''\nfrom lib import old\n'''"),
    "a branch for type checkers": ("", "import typing\nif typing.TYPE_CHECKING:\n    from lib import old"),
    "a branch for an old Python": ("", "import sys\nif sys.version_info < (3,):\n    from lib import old"),
    "a branch for another system": ("", "import sys\nif sys.platform == 'win32':\n    import winreg"),
    "an unknown condition": ("", "import time\nif time.time() < 0:\n    from lib import old"),
    "hasattr": ("", "import lib\nif hasattr(lib, 'old'):\n    kind = lib.old"),
    "a postponed annotation": ("", "from __future__ import annotations\nimport lib\ndef train(x: lib.Old): ..."),
    "__getattr__": (GETATTR, "from lib import late"),
    "a star": ("from lib.parts import *", "from lib import part"),
    "globals()": ("for name in ['o' + 'ld']:\n    globals()[name] = 1", "from lib import old"),
    "a module that fills itself": ("import lib\nsetattr(lib, 'o' + 'ld', 1)", "from lib import old"),
    "a global in a function": ("def start():\n    global old\n    old = 1\nstart()", "from lib import old"),
    "a patch": ("", "import lib\nlib.old = 1\nfrom lib import old"),
    "a registered module": ("import sys, os\nsys.modules['lib.old'] = os", "import lib.old"),
    "a module that replaces itself": (
        "import sys\nclass Any:\n    def __getattr__(self, name):\n        return None\nsys.modules[__name__] = Any()",
        "import lib\nkind = lib.old",
    ),
}


def stage(install, lib, app):
    install("lib", lib, version="2.0", parts="part = 1", broken="import nowhere_to_be_found")
    install("app", app, requires=["lib"])


@pytest.mark.parametrize("case", FAILING)
def test_what_fails_is_reported(bench, install, case):
    stage(install, *FAILING[case])
    assert bench.really("import app")
    only(bench.alarms(), "import-broken", "app 1.0 cannot be imported", ".py:")


@pytest.mark.parametrize("case", WORKING)
def test_what_works_raises_no_alarm(bench, install, case):
    stage(install, *WORKING[case])
    assert not bench.really("import app") and bench.alarms() == []


def test_a_package_that_is_filled_by_its_own_finder(bench, install):
    builder = """
        import importlib.util, sys
        class Finder:
            def find_spec(self, name, *_):
                return importlib.util.find_spec("json") if name.startswith("lib.") else None
        sys.meta_path.append(Finder())
        sys.modules['lib'].__dict__.update(vars(sys))
    """  # as tlz, which Dask imports
    install("lib", "from . import _build", _build=builder)
    install("app", "from lib import argv\nfrom lib.made import loads", requires=["lib"])
    assert not bench.really("import app") and bench.alarms() == []


@pytest.mark.parametrize("form", ["import space.{}", "from space import {}"])
@pytest.mark.parametrize(("part", "is_there"), [("text", True), ("gone", False)])
def test_a_namespace_gains_the_parts_that_a_package_brings_along(bench, install, form, part, is_there):
    """As setuptools does for jaraco.text, beside an installed jaraco.classes."""
    write(bench.site / "space/classes/__init__.py")
    write(bench.site / "app/_vendor/space/text/__init__.py")
    install("app", f"import sys\nsys.path.append(__path__[0] + '/_vendor')\n{form.format(part)}")
    assert (not bench.really("import app")) == is_there == (bench.alarms() == [])


def test_a_module_is_searched_only_for_the_faults_that_it_could_mend(bench, install, monkeypatch):
    looks, fills = [], excuses._fills
    monkeypatch.setattr(excuses, "_fills", lambda *given: looks.append(1) or fills(*given))
    install("lib")
    for number in range(60):
        failing = f"from lib import gone{number}" if number % 2 else f"import absent{number}"
        install(f"app{number}", f"import os.path\n{failing}", requires=["lib"])
    assert len(bench.snapshot().imports.faults) == 60 and 0 < len(looks) <= 2 * 60


@pytest.mark.parametrize("count", [10, 60])
def test_many_names_that_are_patched_in_hide_no_other_fault(bench, install, count):
    names = [f"name{number}" for number in range(count)]
    install("lib")
    install("patches", "import lib\n" + "".join(f"lib.{name} = 1\n" for name in names), requires=["lib"])
    install("app", f"import patches\nfrom lib import {', '.join(names)}", requires=["patches"])
    script = write(bench.home / "train.py", "import patches\n" + "".join(f"from lib import {n}\n" for n in names))
    install("other", "from lib import old", requires=["lib"])
    assert not bench.really("import app")
    assert only(bench.alarms(), "import-broken", "lib.old").affects == ("other",)
    assert "train.py" not in str(bench.alarms(scripts=[str(script)]))


def test_code_for_python_2_that_a_name_error_stops(bench, install):
    install("app", "try:\n    kinds = (int, long)\n    import cStringIO\nexcept NameError:\n    import io")
    assert not bench.really("import app") and bench.alarms() == []


def test_the_finding_names_both_packages_the_name_the_line_and_the_chain(bench, install):
    install("hub", "download = 1", version="0.26.0")
    install("models", "from . import loading", loading="\n\nfrom hub import cached_download", requires=["hub"])
    install("trainer", "import models", requires=["models"])
    words = ("trainer 1.0", "hub 0.26.0", "hub.cached_download", "models/loading.py:3", "trainer > models")
    assert only(bench.alarms(), "import-broken", *words).packages == ("hub", "models")


def test_one_dependency_that_breaks_three_packages_is_one_finding(bench, install):
    install("lib")
    for name in ("one", "two", "three"):
        install(name, f"from lib import {name}", requires=["lib"])
    assert set(only(bench.alarms(), "import-broken").affects) == {"one", "two", "three"}


def test_a_dependency_that_nothing_imports_may_be_broken(bench, install):
    install("lib", "import nowhere_to_be_found")
    install("app", requires=["lib"])
    assert bench.alarms() == []


def test_a_command_that_cannot_start(bench, install):
    info = install("app", cli="import click")
    write(info / "entry_points.txt", "[console_scripts]\napp = app.cli:main\n")
    only(bench.alarms(), "import-broken", "The command app cannot start", severity="warning")
    only(bench.alarms(required=["app"]), "import-broken", "The command app cannot start")


def test_a_command_may_serve_a_package_that_is_not_required(bench, install):
    info = install("lab", hub="import labhub")  # as jupyter-labhub serves JupyterHub
    write(info / "entry_points.txt", "[console_scripts]\nlab-hub = lab.hub:main\n")
    assert bench.alarms() == []


def test_a_package_that_checks_its_dependency_makes_the_pin_an_error(bench, install):
    install("lib", "__version__ = '2.0'", version="2.0")
    install("app", "import lib", requires=["lib<2"])
    only(bench.alarms(), "package-conflict", "lib<2", severity="warning")
    check = "import lib\nif int(lib.__version__.split('.')[0]) >= 2:\n    raise ImportError('app needs lib 1')"
    install("app", check, requires=["lib<2"])
    assert bench.really("import app")
    only(bench.alarms(), "package-conflict", "app 1.0 cannot be imported", "lib<2")


def test_a_file_in_the_working_directory_hides_a_module(bench, install):
    install("app", "from random import shuffle")
    assert bench.alarms() == []
    own = write(bench.home / "random.py", "print('my experiment')")
    assert bench.really("import app")
    only(bench.alarms(), "module-shadowed", own)


_BLOCKS = (
    "try:\n{0}\nexcept ImportError:\n{1}",
    "try:\n{0}\nexcept AttributeError:\n{1}",
    "try:\n{0}\nfinally:\n{1}",
    "if sys.version_info > (3,):\n{0}\nelse:\n{1}",
    "if os.getpid() > 0:\n{0}\nelse:\n{1}",
    "if hasattr(lib, 'b'):\n{0}\nelse:\n{1}",
    "for _ in os.listdir('/')[:0]:\n{0}\nelse:\n{1}",
    "with contextlib.suppress(ImportError):\n{0}\n{1}",
    "class Holder:\n{0}\n{1}",
    "def later():\n{0}\n{1}",
    "def now():\n{0}\n{1}\nnow()",
)
_IN_LIB = ("{} = 1", "def {}(): ...", "class {}: ...", "import os as {}", "globals()['{}'] = 1", "pass")
_IN_APP = ("from lib import {}", "lib.{}", "x = [lib.{}]", "import lib.{}", "lib.{} = 1", "pass", "pass")


def _code(draw, lines, depth):
    if depth == 0 or draw.random() < 0.4:
        return draw.choice(lines).format(draw.choice("abc"))
    bodies = ("    " + _code(draw, lines, depth - 1).replace("\n", "\n    ") for _ in range(2))
    return draw.choice(_BLOCKS).format(*bodies)


def test_seeded_programs_get_no_false_alarm(bench, install):
    start, outcomes = "import contextlib, os, sys\nimport lib\n", []
    for seed in range(150):
        draw = random.Random(seed)
        lib = start + "\n".join(_code(draw, _IN_LIB, 2) for _ in range(4))
        app = start + "\n".join(_code(draw, _IN_APP, 2) for _ in range(2))
        stage(install, lib, app)
        fails, is_reported = bool(bench.really("import app")), bool(bench.snapshot().imports.faults)
        assert fails or not is_reported, f"seed {seed}\n{lib}\n-----\n{app}"
        outcomes.append((fails, is_reported))
    assert outcomes.count((False, False)) > 30 and outcomes.count((True, True)) > 20


_PIECES = [*_BLOCKS, *_IN_APP, "\n", "\r", "\t", "    ", "\\\n", "'''", "(" * 300, ")", "\0", "é", "#", "@", ";", "*"]


@given(pieces=st.lists(st.sampled_from(_PIECES) | st.text(max_size=3), max_size=12))
def test_no_source_crashes_the_model(bench, install, pieces):
    text = "".join(pieces).replace("{}", "a").replace("{0}", "    import lib").replace("{1}", "    pass")
    stage(install, text, f"import lib\nfrom lib import a\n{text}")
    assert bench.snapshot().failures == ()


@pytest.mark.parametrize(
    "code",
    ["x = 'a' * 10**12", "x = 9**9**9", "x = [0] * 10**11", "def f(): return f()\nx = f()", "x = list(range(10**12))"],
)
def test_code_that_would_take_for_ever_costs_the_model_little(bench, install, code):
    stage(install, "", f"{code}\nif x:\n    import lib\nfrom lib import old")
    only(bench.alarms(), "import-broken", "lib.old")


@pytest.mark.parametrize(
    ("module", "remedy"),
    [("pkg_resources", "Install setuptools<82."), ("labtools", "No package is known to provide labtools")],
)
def test_the_remedy_names_a_package_only_if_the_table_has_it(install, bench, module, remedy):
    install("app", f"import {module}")
    only(bench.alarms(), "import-broken", remedy)


@pytest.mark.parametrize("doubt", [None, "old release", "constraint", "script", "hidden module", "imported by another"])
def test_pytorchs_own_modules_are_followed_wherever_there_is_a_doubt(bench, install, doubt):
    install("lib", "new = 1")
    version = "2.5.1" if doubt == "old release" else "2.6.0"
    requires = ["lib<1" if doubt == "constraint" else "lib"]
    install("torch", "from . import inner", inner="from lib import old", version=version, requires=requires)
    scripts = [str(write(bench.home / "train.py", "import torch"))] if doubt == "script" else []
    if doubt == "hidden module":
        write(bench.home / "json.py")
    if doubt == "imported by another":
        install("app", "import torch.inner", requires=["torch"])
    faults = bench.snapshot(scripts=scripts).imports.faults
    assert {fault.name for fault in faults} == ({"old"} if doubt else set())


@pytest.mark.parametrize(
    ("start", "entry", "end", "is_script"),
    [
        pytest.param("TABLE = {\n", "    'key{0}': {0},\n", "}\n", False, id="a file too long to scan"),
        pytest.param("TABLE = [\n", "    1,\n", "]\n", False, id="one long statement"),
        pytest.param("", "n=1\n", "", False, id="many statements"),
        pytest.param("TABLE = [\n", "    1,\n", "]\n", True, id="a script"),
    ],
)
def test_a_source_file_that_is_too_large_is_not_examined(bench, install, monkeypatch, start, entry, end, is_script):
    code = (
        start
        + "".join(map(entry.format, range(600_000)))
        + end
        + "# absent\nif not TABLE:\n    raise ImportError\nlast = 1\n"
    )
    parsed, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda text, *a, **k: parsed.append(len(text)) or parse(text, *a, **k))
    install("lib", "" if is_script else code, requires=["absent"] if not start else [])
    install("app", "import lib\nimport gone" if is_script else "from lib import last\nimport gone", requires=["lib"])
    scripts = [str(write(bench.home / "train.py", code))] if is_script else []
    findings = api.diagnose(bench.snapshot(scripts=scripts)).findings
    (notice,) = (finding for finding in findings if finding.id == "source-not-examined")
    assert ("train.py" if is_script else "lib/__init__.py") in notice.summary
    assert any("gone" in finding.summary for finding in findings), "the rest is judged as ever"
    assert sum(parsed) < 2 << 20
