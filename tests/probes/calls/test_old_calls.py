"""`doctor diagnose train.py` on calls that fail after the imports. A real run is the judge."""

import json
import sys

import pytest

from tests.support.bench import only
from tests.support.repairs import write

TABLES = '''
import functools

_DEPRECATED = {"dump": (print, "It will go.")}
_DEPRECATED.update({name: (print, "It will go.") for name in ["show"]})

def __getattr__(name):
    try:
        value, warning = _DEPRECATED[name]
    except KeyError:
        pass
    else:
        return value
    if name == "Inf":
        raise AttributeError("`Inf` was removed. Use `inf` instead.")
    raise AttributeError(name)

def passes_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

def drops_extras(function):
    def wrapper(*args, **kwargs):
        kwargs.clear()
        return function(*args, **kwargs)
    return wrapper

class Base:
    def head(self, rows=5): ...

class Table(Base):
    """Rows. `sparse` was renamed to `sparse_output`."""
    def __init__(self, sparse_output=False):
        self.size = 0
    def __getitem__(self, name):
        if name != "price":
            raise AttributeError(name)
    def __getattr__(self, name):
        return self[name]

class Proxy:
    def __getattr__(self, name):
        return print

class lazy:
    def __init__(self, function): ...
    def __get__(self, instance, owner):
        return anything

class Shape:
    @lazy
    def draw(self): ...

class Circle(Shape):
    def radius(self): ...

def shape() -> Shape:
    return Circle()

@passes_on
def read(path=None): ...

def load() -> Table:
    return Table()

@drops_extras
def lenient(): ...

def anything(**options): ...
'''


@pytest.fixture
def judge(bench, install):
    """What a real run of this script prints, and the alarms of its diagnosis."""
    install("tables", TABLES, version="2.0")
    install("bars", "import tables\ndef enable():\n    tables.Table.with_bar = print\n")

    def run(code):
        script = write(bench.home / "train.py", f"import sys, tables\n{code}\n")
        return bench.really(script.read_text()), bench.alarms(scripts=[str(script)])

    return run


@pytest.mark.parametrize(
    ("code", "mentions"),
    [
        ("tables.Table().append(1)", ["Table.append", "train.py:2"]),
        ("rows = tables.load()\nrows.append(1)", ["Table.append", "train.py:3"]),
        ("tables.Circle().area", ["Circle.area"]),
        ("tables.Table(\n  sparse=True)", ["Table(sparse=...)", "train.py:3", "renamed to `sparse_output`"]),
        ("print('é', tables.read(strict=True))", ["read(strict=...)"]),
        ("tables.load().head(n=1)", ["Table.head(n=...)"]),
        ("def f(rows: tables.Table):\n  rows.append(1)\nf(tables.Table())", ["Table.append"]),
        ("def f():\n  with open(sys.executable):\n    tables.Inf\nf()", ["tables.Inf", "Use `inf` instead"]),
        ("def f():\n  while sys.argv:\n    from tables import gone\nf()", ["tables.gone"]),
        ("class A:\n  def __init__(self):\n    tables.Inf\nif __name__ == '__main__':\n  A()", ["tables.Inf"]),
        ("try:\n  tables.read(lax=True)\nexcept Exception:\n  print()\n  raise", ["lax"]),
        ("try:\n  tables.read(strict=True)\nexcept KeyboardInterrupt:\n  pass", ["strict"]),
    ],
)
def test_an_old_call_is_an_error(judge, code, mentions):
    failure, alarms = judge(code)
    assert failure
    assert only(alarms, "old-call", "tables 2.0", *mentions).culprit == "tables"


SOUND = [
    "tables.Shape().draw(colour=1)",
    "tables.read = tables.anything\ndef f():\n  tables.read(strict=1)\nf()",
    "import os\nif os.name == 'nt' or sys.platform == 'win32':\n  tables.Table().append(1)",
    "tables.Table().price, tables.Table().size, tables.Table().head(rows=1)",
    "tables.Proxy().whatever()",
    "tables.show()",
    "tables.shape().radius()",
    "tables.lenient(extra=1), tables.anything(extra=1)",
    "import bars\nbars.enable()\ntables.Table().with_bar()",
    "tables.Table.extend = print\ntables.Table().extend()",
    "def wrong(rows: tables.Table):\n  rows.append(1)\nwrong([])",
    "def shadow(tables):\n  tables.real\nshadow(1)",
    "try:\n  tables.Table(sparse=True)\nexcept TypeError:\n  pass",
    "import contextlib\nwith contextlib.suppress(AttributeError):\n  tables.Table().append(1)",
    "OLD = hasattr(tables, 'Inf')\nif OLD:\n  tables.Table().append(1)",
    "def old():\n  tables.Table().append(1)\nif sys.version_info < (3,):\n  old()",
    "def early():\n  if not hasattr(tables, 'Inf'):\n    return\n  tables.Table().append(1)\nearly()",
]


@pytest.mark.parametrize("code", SOUND)
def test_code_that_works_raises_no_alarm(judge, code):
    assert judge(code) == ("", [])


def test_a_call_that_only_some_runs_make_is_a_warning(judge):
    failure, alarms = judge("if len(sys.argv) > 1:\n  tables.Table().append(1)")
    assert not failure
    only(alarms, "old-call", "may fail", severity="warning")


def test_only_what_the_script_uses_of_its_own_modules_counts(bench, judge):
    code = "import tables\ndef used():\n  tables.read(strict=1)\ndef unused():\n  tables.read(lax=1)\n"
    write(bench.home / "utils.py", code + "if __name__ == '__main__':\n  unused()\n")
    assert judge("import utils") == ("", [])
    failure, alarms = judge("import utils\nutils.used()")
    assert failure and "lax" not in str(only(alarms, "old-call", "utils.py:3", "strict"))


@pytest.mark.usefixtures("judge")
def test_a_notebooks_cell_is_named_and_its_magic_is_no_fault(bench):
    cells = ["%matplotlib inline\nimport tables", "tables.read?", "\ntables.load().append(1)"]
    path = write(bench.home / "a.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": c} for c in cells]}))
    only(bench.alarms(scripts=[str(path)]), "old-call", "cell 3, line 2")


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="this Python has the syntax")
def test_new_syntax_names_the_python_that_it_needs(judge):
    failure, alarms = judge("greeting = t'hello'")
    assert "SyntaxError" in failure
    only(alarms, "syntax-error", "train.py:2", "needs Python 3.14 or newer")


def test_a_module_for_python_2_cannot_be_parsed(bench, judge):
    write(bench.home / "utils.py", "\nprint 'hello'\n")
    only(judge("import utils")[1], "syntax-error", "cannot parse utils.py", "utils.py:2")
    assert judge("try:\n  import utils\nexcept SyntaxError:\n  pass") == ("", [])


def test_fix_takes_the_newest_release_that_is_shown_to_have_the_keyword(shop):
    signatures = ["sparse=True", "sparse=True", "**rest", "dense=False"]
    for minor, signature in enumerate(signatures):
        shop.publish("lib", f"1.{minor}", f"2023-0{minor + 1}-01", f"def encode({signature}): ...")
    shop.install("lib==1.3")
    script = shop.script("import lib\nopen(__file__ + '.ran', 'w')\nlib.encode(sparse=False)\n")
    result = shop.bench.fix("--yes", "--risky", script)
    assert result.status == 0 and shop.versions() == {"lib": "1.1"}, result.text
    assert "your command" not in result.text and not script.with_suffix(".py.ran").exists()


def test_a_dropped_import_and_a_dropped_keyword_of_one_package_are_one_finding_with_one_cure(shop):
    sources = ["old = 1\ndef encode(sparse=True): ...", "old = 1\ndef encode(): ...", "def encode(): ..."]
    for minor, source in enumerate(sources):
        shop.publish("lib", f"1.{minor}", f"2023-0{minor + 1}-01", source)
    shop.install("lib==1.2")
    script = shop.script("import lib\nfrom lib import old\nlib.encode(sparse=False)\n")
    [finding] = shop.bench.alarms(scripts=[str(script)])
    assert finding.id == "import-broken" and "no keyword 'sparse'" in finding.evidence[-1]
    result = shop.bench.fix("--yes", "--risky", script)
    assert result.status == 0 and shop.versions() == {"lib": "1.0"}, result.text
