"""`doctor diagnose train.py`, and the real imports of `--live`."""

import json

import pytest

from doctor.probes.live.imports import really_import
from doctor.target import this_machine
from tests.support.bench import only
from tests.support.repairs import write


@pytest.fixture
def toolbox(install):
    """A package that imports, with a submodule that does not."""
    install("lib", version="2.0")
    install("toolbox", requires=["lib"], plots="from lib import old", tables="")


@pytest.mark.usefixtures("toolbox")
@pytest.mark.parametrize("form", ["{}\n", "\ufeff{}\r\n", "#!/usr/bin/env python\n\n\n{}"])
def test_a_script_shows_which_submodules_matter(bench, form):
    script = bench.home / "train.py"
    script.write_bytes(form.format("import toolbox.tables").encode())
    assert bench.alarms(scripts=[str(script)]) == []
    script.write_bytes(form.format("from toolbox import plots").encode())
    only(bench.alarms(scripts=[str(script)]), "import-broken", "train.py cannot start", "lib.old")


@pytest.mark.usefixtures("toolbox")
def test_a_notebooks_cell_is_named(bench):
    cells = [("markdown", "import nothing"), ("code", "%matplotlib inline\n!ls"), ("code", "\nimport absent_module")]
    notebook = json.dumps({"cells": [{"cell_type": kind, "source": [text]} for kind, text in cells]})
    path = write(bench.home / "try.ipynb", notebook)
    only(bench.alarms(scripts=[str(path)]), "import-broken", "cell 3, line 2", "absent_module")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.py", "import os".encode("utf-16"), "UTF-16"), ("a.ipynb", b"{", "not a notebook"), ("a.txt", b"", "--python")],
)
def test_what_is_no_script_is_refused_with_the_cause(bench, name, content, cause):
    (bench.home / name).write_bytes(content)
    result = bench.doctor("diagnose", "--python", bench.python, bench.home / name)
    assert result.status == 2 and cause in result.text


def test_only_a_live_diagnosis_runs_a_package(bench, install):
    mark = bench.home / "was run"
    install("app", f"open({str(mark)!r}, 'w')")
    assert "`--live`" in bench.doctor("diagnose", "--python", bench.python).text and not mark.exists()
    assert bench.alarms(live=True) == [] and mark.exists()


def test_a_real_import_traces_what_the_model_cannot_know(bench, install):
    install("lib", version="2.0")
    install("app", "exec('from lib import old')", requires=["lib"])
    assert bench.alarms() == []
    assert only(bench.alarms(live=True), "import-broken", "lib 2.0", "old").packages == ("lib", "app")


@pytest.mark.parametrize("as_script", [False, True])
def test_a_real_import_overrules_the_model(bench, install, as_script):
    install("lib")
    install("helper", "import lib as other\nsetattr(other, 'dlo'[::-1], 1)")
    install("app", "import helper\nfrom lib import old", requires=["lib", "helper"])
    scripts = [str(write(bench.home / "train.py", "import app"))] if as_script else []
    assert not bench.really("import app") and bench.alarms(live=True, scripts=scripts) == []


@pytest.mark.parametrize(
    ("code", "problem"), [("import os; os.abort()", "crashed"), ("import time; time.sleep(60)", "timed-out")]
)
def test_an_import_that_crashes_or_hangs_is_placed(bench, install, code, problem):
    install("app", code)
    fault = really_import(this_machine(bench.environ), str(bench.python), ["app"], timeout=1)
    assert fault.problem == problem and fault.chain[-1].path.endswith("app/__init__.py")


@pytest.mark.usefixtures("toolbox")
@pytest.mark.parametrize(
    ("code", "remedy"),
    [("import toolbx", "Check the spelling: toolbox is"), ("from lib import old", "version of lib that your code was")],
)
def test_the_remedy_for_a_line_of_the_users_own(bench, code, remedy):
    only(bench.alarms(scripts=[str(write(bench.home / "train.py", code))]), "import-broken", remedy)


def test_lines_are_counted_through_long_strings_and_continued_lines(bench):
    code = '"""One,\nimport two\n"""\nx = \'\'\'\n\'\'\' + \\\n    "a"\n# \\\nimport absent_module\n'
    only(bench.alarms(scripts=[str(write(bench.home / "train.py", code))]), "import-broken", "py:8: ", "absent_module")
