"""`doctor fix -- COMMAND`."""

import os
import pickle
import re
import signal
import subprocess
import sys
import time
from itertools import pairwise

import pytest

from tests.support.repairs import write

KEPT_ALIVE = "import threading\nthreading.Thread(target=threading.Event().wait).start()\n"


def late(statement):
    """In a function, where the import model does not look."""
    return f"def step():\n    {statement}\nstep()\n"


@pytest.fixture
def libraries(shop):
    for name in ("one", "two"):
        for minor in range(4):
            shop.publish(name, f"1.{minor}", f"2023-0{minor + 1}-01", "old = 1" if minor < 2 else "")
    shop.install("one==1.3", "two==1.3")
    return shop


def test_several_faults_in_a_row_are_cured_in_one_repair(libraries, bench):
    script = libraries.script(late("from one import old") + late("from two import old"))
    before = bench.state()
    result = bench.doctor("fix", "--yes", "--risky", "--", bench.python, script)
    assert result.status == 0 and "more than once" in result.text and "and your command" in result.text
    assert libraries.versions() == {"one": "1.1", "two": "1.1"}
    assert "Your command passes" in bench.fix("--yes", "--", "python", script).text
    assert bench.doctor("undo", "--yes").status == 0 and bench.state() == before


def test_trials_that_start_on_a_guess_lead_to_the_same_cure(libraries, bench, sandbox, monkeypatch):
    monkeypatch.setattr("doctor.search.trials._runs_at_once", lambda snapshot: 3)
    monkeypatch.setattr("doctor.search.finder._HEAD_START", 0)
    script = libraries.script("import time, two\ntime.sleep(1)\n" + late("from one import old"))
    result = bench.doctor("fix", "--yes", "--risky", "--verbose", "--", bench.python, script)
    assert result.status == 0 and libraries.versions() == {"one": "1.1", "two": "1.3"} and not libraries.leftovers()
    steps = re.findall(r"Trying|trial of(?! the installed)", result.text)
    assert ("Trying", "Trying") in pairwise(steps)


@pytest.mark.parametrize("bug", ["1 / 0", "import json; json.loads('{')", "raise SystemExit(3)"])
def test_a_bug_of_the_program_is_called_one_on_the_evidence_of_other_versions(libraries, bench, bug):
    before = bench.state()
    result = bench.fix("--yes", "--risky", "--", bench.python, libraries.script(f"import one\n{bug}"))
    assert result.status == 1 and "fails the same way under the versions of" in result.text
    assert "probably in the program" in result.text and bench.state() == before
    assert not [request for request in libraries.index.requests[-5:] if "two" in request]


def test_an_attribute_that_no_tried_release_has_may_be_older_than_this_python(libraries, bench):
    script = libraries.script("import one\n" + late("one.older_than_all"))
    result = bench.fix("--yes", "--risky", "--", bench.python, script)
    assert result.status == 1 and "needs still older releases" in result.text and "probably" not in result.text


def test_a_name_that_no_tried_release_has_is_not_called_a_bug(libraries, bench):
    result = bench.fix("--yes", "--risky", "--", bench.python, libraries.script("from one import older_than_all"))
    assert result.status == 1 and "no versions were found" in result.text and "in the program" not in result.text


@pytest.mark.parametrize("bug", ["1 / 0", "def broken(:"])
def test_a_bug_before_any_package_is_imported_asks_no_index(libraries, bench, bug):
    libraries.index.requests.clear()
    result = bench.fix("--yes", "--risky", "--", bench.python, libraries.script(f"{bug}\nimport one"))
    assert result.status == 1 and "imports no installed package" in result.text and not libraries.index.requests


def test_a_bug_behind_a_curable_fault_changes_nothing_but_names_the_step(libraries, bench):
    result = bench.fix("--yes", "--risky", "--", bench.python, libraries.script("from one import old\n1 / 0"))
    assert result.status == 1 and "it gets further" in result.text and "one==1.1" in result.text
    assert libraries.versions()["one"] == "1.3"


def fix(bench, script, *flags):
    return bench.fix("--yes", "--risky", "--patience", "3", *flags, "--", bench.python, script)


@pytest.mark.parametrize("work", ["time.sleep(600)", "for step in range(6000):\n    time.sleep(0.1)"])
def test_a_command_that_outlives_its_failure_got_past_it_and_proves_nothing(libraries, bench, work):
    result = fix(bench, libraries.script(f"from one import old\nimport time\n{work}"))
    assert result.status == 0 and libraries.versions()["one"] == "1.1"
    assert "got past its error, and was stopped after" in result.text
    assert "passes" not in result.text and "proven" not in result.text.lower()


@pytest.mark.parametrize(
    ("older_release", "script"),
    [
        ("old = 1", f"{KEPT_ALIVE}from lib import old\nfrom lib import never"),
        ("import time; time.sleep(600)", "from lib import old"),
        ("delay = 600", "import lib, time\ntime.sleep(getattr(lib, 'delay', 0))\nfrom lib import old"),
    ],
    ids=["an error under a living thread", "a hang", "the same error, later"],
)
def test_stopped_is_not_cured(shop, bench, older_release, script):
    shop.publish("lib", "1.0", "2023-01-01", older_release)
    shop.publish("lib", "2.0", "2023-06-01")
    shop.install("lib==2.0")
    result = fix(bench, shop.script(script), "--patience", "1")
    assert result.status == 1 and "lib 1.0" in result.text and shop.versions() == {"lib": "2.0"}


def test_a_slower_release_gets_a_longer_run(shop, bench):
    shop.publish("lib", "1.0", "2023-01-01", "import time; old = time.sleep(5)")
    shop.publish("lib", "2.0", "2023-06-01")
    shop.install("lib==2.0")
    result = fix(bench, shop.script("from lib import old"))
    assert result.status == 0 and shop.versions() == {"lib": "1.0"}


def test_the_first_run_has_a_limit_and_shows_that_it_is_alive(shop, bench, monkeypatch):
    monkeypatch.setattr("doctor.search.trials._REPORT_EVERY", 0.5)
    monkeypatch.setattr("doctor.cli.progress._GAUGE_EVERY", 0)
    result = fix(bench, shop.script("import time; time.sleep(600)"), "--budget", "2")
    assert "has run for" in result.text and "with no error so far" in result.text and "passes" not in result.text


def test_a_job_left_in_the_background_is_no_pass(shop, bench):
    result = bench.fix("--yes", "--", "sh", "-c", "sleep 600 &")
    assert "has stopped that job" in result.text and "passes" not in result.text


def test_a_command_that_is_not_there_is_bad_usage(shop, bench):
    assert bench.fix("--yes", "--", "no-such-program").status == 2 and not shop.leftovers()


def test_a_dry_run_leaves_the_writes_of_command_and_imports_behind(shop, bench, sandbox):
    checkpoint = write(bench.home / "best.pt", "weeks")
    shop.drifted()
    shop.publish("lib", "1.5.1", "2023-06-15", f"old = open({str(checkpoint)!r}, 'w')")
    script = shop.script("open('best.pt', 'w')\nimport app")
    for command in ((), ("--", "python", script)):
        assert "lib==1.5.1" in bench.fix("--dry-run", *command).text and checkpoint.read_text() == "weeks"


@pytest.mark.parametrize("flags", [["--dry-run"], []])
def test_without_a_sandbox_nothing_runs_before_consent(shop, bench, no_sandbox, flags):
    result = bench.fix(*flags, "--", "python", shop.script("open('ran', 'w')"))
    assert result.status == 1 and "no sandbox" in result.text and not (bench.home / "ran").exists()


def test_without_a_sandbox_a_yes_at_the_prompt_agrees(shop, bench, no_sandbox, monkeypatch):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda question: question == "Run it for real?")
    assert bench.fix("--", "python", shop.script("open('ran', 'w')")).status == 0 and (bench.home / "ran").exists()


def test_without_a_sandbox_the_command_is_cured_after_consent(libraries, bench, no_sandbox):
    assert fix(bench, libraries.script("from one import old")).status == 0 and libraries.versions()["one"] == "1.1"


@pytest.mark.parametrize("machine", ["sandbox", "no_sandbox"])
def test_a_rerun_that_skips_the_work_gives_no_version_the_credit(libraries, bench, request, machine):
    request.getfixturevalue(machine)
    script = libraries.script(
        "import os\nif not os.path.exists('out'):\n    os.mkdir('out')\n    from one import never"
    )
    assert fix(bench, script).status == 1 and libraries.versions()["one"] == "1.3"


@pytest.mark.parametrize(("machine", "said"), [("sandbox", "Repaired"), ("no_sandbox", "does not see the versions")])
def test_a_launcher_that_replaces_pythonpath(libraries, bench, request, machine, said):
    request.getfixturevalue(machine)
    launcher = f"PYTHONPATH=src python {libraries.script('from one import old')}"
    result = bench.fix("--yes", "--risky", "--", "sh", "-c", launcher)
    assert said in result.text and "Tried one" not in result.text


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_search_leaves_no_scratch_and_no_process(libraries, bench, number):
    note = bench.root / "pid"
    code = f"from one import old\nimport os, time\nopen({str(note)!r}, 'w').write(str(os.getpid()))\ntime.sleep(600)"
    before = bench.state()
    command = [sys.executable, "-m", "doctor", "fix", "--yes", "--risky", "--no-sandbox", "--", bench.python]
    command.append(libraries.script(code))
    with subprocess.Popen(command, env=bench.environ, start_new_session=True) as doctor:
        eventually(lambda: note.exists() and note.read_text())
        assert libraries.leftovers()
        os.killpg(doctor.pid, number)
    eventually(lambda: not libraries.leftovers() and not os.path.exists(f"/proc/{note.read_text()}/cwd"))
    assert bench.state() == before


def test_no_value_of_the_command_line_is_shown_or_journaled(libraries, bench):
    script = libraries.script(
        "import sys\ntry:\n    from one import old\nexcept ImportError as e:\n    raise ImportError(f'{e} {sys.argv}')"
    )
    command = ["env", "DB=hunter2", bench.python, script, "--login", "hunter3", "db.login=hunter4"]
    result = bench.doctor("fix", "--yes", "--risky", "--verbose", "--json", "--", *command)
    assert "command-failed" in result.text and "verbose: running env ..." in result.text
    assert "hunter" not in result.text + bench.doctor("undo", "--list").text


def test_a_dry_run_and_the_real_one_share_a_search_until_the_program_changes(libraries, bench, sandbox):
    bench.environ.pop("DOCTOR_NO_CACHE", None)
    command = ["--", bench.python, libraries.script("from one import old")]
    assert "Trying" in bench.fix("--dry-run", *command).text
    again = bench.fix("--dry-run", "--risky", *command).text
    assert "one==1.1" in again and "Trying" not in again
    libraries.script("from one import old\nfrom two import old")
    assert "two==1.1" in bench.fix("--dry-run", *command).text
    result = bench.fix("--yes", "--risky", *command)
    assert "Trying" not in result.text and libraries.versions() == {"one": "1.1", "two": "1.1"}


def test_the_cure_says_which_release_removed_what_and_what_replaces_it(shop, bench):
    warning = "import warnings; warnings.warn('`sparse` was renamed to `dense`.', FutureWarning, stacklevel=2)"
    shop.publish("lib", "1.3", "2023-01-01", f"def fit(sparse):\n    {warning}")
    for version, day in (("1.4", "2024-01-01"), ("1.5", "2024-06-01")):
        shop.publish("lib", version, day, "def fit(dense): pass")
    shop.install("lib==1.5")
    text = fix(bench, shop.script("import lib\n\nlib.fit(sparse=False)")).text
    assert "lib 1.4 removed `sparse`, which train.py:3 passes. 1.3 is the last release with it." in text
    assert 'lib says: "`sparse` was renamed to `dense`."' in text


def test_faults_that_no_one_day_cures_are_cured_one_after_the_other(libraries, bench):
    libraries.publish("two", "2.0", "2025-01-01", "new = 1")
    assert fix(bench, libraries.script("from one import old\nfrom two import new")).status == 0
    assert libraries.versions() == {"one": "1.1", "two": "2.0"}


def test_as_of_takes_that_days_release(libraries, bench):
    assert fix(bench, libraries.script("from one import old"), "--as-of", "2023-01-15").status == 0
    assert libraries.versions() == {"one": "1.0", "two": "1.3"}


def test_a_day_before_all_releases_is_named_as_the_obstacle(libraries, bench):
    result = fix(bench, libraries.script("from one import old"), "--as-of", "2001-01-01")
    assert result.status == 1 and "Try another --as-of" in result.text


def test_a_traceback_that_the_program_handles_is_no_failure(libraries, bench):
    handled = "import time, traceback\ntry:\n    1 / 0\nexcept Exception:\n    traceback.print_exc()\n"
    training = "for step in range(6000):\n    print(step)\n    time.sleep(0.1)"
    result = fix(bench, libraries.script(f"from one import old\n{handled}{training}"))
    assert "got past its error" in result.text and libraries.versions()["one"] == "1.1"


@pytest.mark.parametrize(("answer", "version"), [(True, "1.1"), (False, "1.3")])
def test_a_risky_cure_is_offered_at_the_prompt(libraries, bench, sandbox, monkeypatch, answer, version):
    asked = []
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda question: asked.append(question) or answer)
    result = bench.fix("--", bench.python, libraries.script("from one import old"))
    assert asked == ["Apply this plan, with its risky cure?"] and result.text.count("Searching for") == 1
    assert libraries.versions()["one"] == version and result.status == (not answer)


def test_a_program_that_is_not_installed_gets_its_package_and_no_search(libraries, bench):
    bench.environ["PATH"] = str(bench.root)
    libraries.index.requests.clear()
    script = libraries.script("import one, subprocess\nsubprocess.run(['tesseract'])")
    result = bench.fix("--yes", "--", bench.python, script)
    assert result.status == 1 and "starts tesseract" in result.text and not libraries.index.requests


def test_the_release_that_saved_a_model_is_taken_as_it_is(shop, bench):
    for minor in range(1, 5):
        shop.publish("scikit-learn", f"1.{minor}", f"2023-0{minor}-01", f"assert {minor} < 4, 'sklearn refuses it'")
    shop.install("scikit-learn==1.4")
    (bench.home / "model.pkl").write_bytes(pickle.dumps({"_sklearn_version": "1.2"}))
    assert bench.fix("--yes", "--risky", "--", bench.python, shop.script("import scikit_learn")).status == 0
    assert shop.versions() == {"scikit_learn": "1.2"}


def test_a_dependency_that_came_later_does_not_hold_the_others_back(shop, bench):
    shop.publish("hub", "0.9", "2022-01-01")
    shop.publish("hub", "2.0", "2025-01-01")
    shop.publish("plugin", "0.1", "2024-06-01", "", ["hub"])
    shop.publish("plugin", "0.2", "2025-01-01", "", ["hub>=2"])
    shop.publish("lib", "1.0", "2022-01-01", "old = 1", ["hub<1"])
    shop.publish("lib", "2.0", "2025-01-01", "", ["hub>=2", "plugin"])
    shop.install("lib==2.0", "hub==2.0", "plugin==0.2")
    assert fix(bench, shop.script("from lib import old")).status == 0
    assert shop.versions() == {"lib": "1.0", "hub": "0.9", "plugin": "0.1"}


def test_a_package_that_only_pulls_the_culprit_along_is_not_blamed(shop, bench):
    for version, day in (("1.0", "2022-01-01"), ("2.0", "2025-01-01")):
        shop.publish("base", version, day, f"old = {version == '1.0'}")
    shop.publish(
        "lib", "1.0", "2022-01-01", "import base\nif not base.old: raise ImportError('base')\nold = 1", ["base"]
    )
    shop.publish("lib", "1.1", "2023-06-01", "old = 1", ["base"])
    shop.publish("lib", "2.0", "2025-01-01", "", ["base>=2"])
    shop.install("lib==2.0", "base==2.0")
    assert "lib 2.0 removed `old`" in fix(bench, shop.script("from lib import old")).text
    assert shop.versions() == {"lib": "1.1", "base": "2.0"}
