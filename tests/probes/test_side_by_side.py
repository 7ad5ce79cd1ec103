"""A diagnosis in two processes gives what one gives, and fails as one fails."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.repairs import write

pytestmark = pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
_DOCTOR = """
import os, signal, sys, time
import doctor.target.cache, doctor.target.patience
from doctor.target.files import HostFiles
doctor.target.cache.SETTLING_SECONDS, doctor.target.patience.PATIENCE = 0, 1
parent, stat = os.getpid(), HostFiles.stat
def noted(self, path, follow):
    in_fork = os.getpid() != parent
    if path.endswith("/app/inner.py"):
        print("followed in the", "fork" if in_fork else "parent", file=sys.stderr, flush=True)
    if path.endswith("/METADATA") and in_fork:
        print("listed in the fork", os.getpid(), file=sys.stderr, flush=True)
    {also}
    return stat(self, path, follow)
HostFiles.stat = noted
from doctor.__main__ import main
main()
"""


@pytest.fixture
def app(bench):
    write(bench.site / "app/__init__.py", "from . import inner\n")
    write(bench.site / "app/inner.py", "import gone\n")
    bench.register("app", "1.0", "app")
    bench.linked_framework()
    return bench


def start(bench, *arguments, also=""):
    argv = [sys.executable, "-c", _DOCTOR.format(also=also), "diagnose", "--python", bench.python, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, env=bench.environ, cwd=bench.home, text=True, **pipes)


def diagnose(bench, *arguments, also=""):
    with start(bench, *arguments, also=also) as doctor:
        return (*doctor.communicate(), doctor.returncode)


def test_two_processes_and_no_parser_report_what_one_does_with_it(app):
    app.environ["DOCTOR_NO_CACHE"] = "1"
    report, notes, status = diagnose(app)
    alone, notes_alone, status_alone = diagnose(app, "--verbose", "--format", "text")
    assert "listed in the fork" in notes and "followed in the parent" in notes and "in the fork" not in notes_alone
    assert (report, status) == (alone, status_alone) and "gone" in report and "libcublas" in report


def test_the_cache_watches_what_the_parent_has_read(app):
    assert "gone" in diagnose(app)[0]
    assert f"the packages of {app.python}: nothing has changed" in diagnose(app, "--verbose")[1]
    write(app.site / "app/inner.py", "import absent\n")
    assert "absent" in diagnose(app)[0]


def test_the_parent_does_the_work_of_a_fork_that_was_killed(app):
    report, _, status = diagnose(app, also='if in_fork and ".so" in path: os.kill(os.getpid(), signal.SIGKILL)')
    assert status == 1 and "gone" in report and "libcublas" in report and "check-failed" not in report


def test_a_fork_that_is_done_before_its_parent_has_answered_keeps_its_result():
    code = """
import time
from doctor.system import forking
forking.is_allowed = True
print(forking.in_a_fork(lambda: forking.hand_back(time.sleep) and "done", (), 0.3))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "done\n"


def test_a_wrong_python_is_refused_once(app):
    app.python = app.root / "no-python"
    _, message, status = diagnose(app)
    assert status == 2 and message.count("does not exist") == 1 and "Traceback" not in message


def test_a_dead_mount_under_the_import_model_is_reported(app):
    report, *_ = diagnose(app, "--json", also='if path.endswith("/app/inner.py"): time.sleep(600)')
    assert any("app/inner.py" in str(f) and "answer" in f["summary"] for f in json.loads(report)["findings"])


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_the_fork_ends_with_its_parent(app, number, status):
    with start(app, also='while in_fork and path.endswith("/METADATA"): time.sleep(600)') as doctor:
        assert "listed in the fork" in doctor.stderr.readline()
        time.sleep(0.1)
        doctor.send_signal(number)
        assert "Traceback" not in doctor.communicate(timeout=60)[1]  # the fork holds these pipes while it lives
    assert doctor.returncode == status


def test_a_reader_that_has_left_is_no_fault(app):
    app.environ["PYTHONUNBUFFERED"] = "1"
    with start(app) as doctor:
        doctor.stdout.close()
        assert "Broken" not in doctor.stderr.read()
