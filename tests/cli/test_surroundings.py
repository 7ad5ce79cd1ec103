"""The doctor runs in any environment that it is to judge."""

import json
import os
import subprocess
import sys

import pytest
from pyfakefs.helpers import reset_ids, set_gid, set_uid

from doctor.checks.packages import damaged_packages
from doctor.model.environment import Environment, Interpreter
from doctor.model.snapshot import Snapshot
from doctor.probes.python.integrity import probe_damage
from doctor.probes.python.packages import probe_packages
from doctor.target import this_machine
from tests.support.repairs import write

DOCTOR = os.path.join(os.path.dirname(sys.executable), "doctor")
# Before anything of the doctor's is imported, as on the real system.
_ELSEWHERE = """
import sys, typer
sys.platform = sys.argv.pop(1)
for name in ("fcntl", "grp", "pwd", "resource", "termios"):
    sys.modules[name] = None
from doctor.__main__ import main
main()
"""
_NO_ACCOUNT = """
import pwd
def unknown(number):
    raise KeyError(number)
pwd.getpwuid = unknown
from doctor.__main__ import main
main()
"""


def run(*argv, **options):
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=False, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


@pytest.mark.parametrize("start", [[DOCTOR], [sys.executable, "-m", "doctor"]], ids=["command", "module"])
def test_backports_on_the_users_pythonpath_stay_out_of_the_doctor(bench, start):
    theirs = bench.root / "theirs"
    names = ("dataclasses", "typing", "msgspec", "argparse", "random")
    for name in names:
        write(theirs / f"{name}.py", "raise SystemExit('a backport was imported')\n")
    environ = {**bench.environ, "PYTHONPATH": str(theirs)}
    result = run(*start, "diagnose", "--python", bench.python, "--json", env=environ, cwd=theirs)
    assert json.loads(result.stdout)["python"]["prefix"] == str(bench.prefix)
    assert len(os.listdir(theirs)) == len(names)


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
@pytest.mark.parametrize("command", ["diagnose", "fix", "snapshot -o -"])
def test_a_closed_stream_is_no_fault(bench, command, closed):
    line = f'"$0" {command} --python "$1" {closed}'
    assert run("sh", "-c", line, DOCTOR, bench.python, env=bench.environ).returncode == 0


def test_a_closed_input_reads_as_empty(bench):
    result = run("sh", "-c", '"$0" diagnose --snapshot - <&-', DOCTOR, env=bench.environ)
    assert result.returncode == 2 and "standard input is empty" in result.stderr


@pytest.mark.parametrize("arguments", [["diagnose"], ["diagnose", "--all"], ["fix", "--dry-run"], ["undo", "--list"]])
def test_a_user_with_no_home_and_no_account(bench, arguments):
    environ = {"PATH": f"{bench.prefix}/bin:/usr/bin:/bin"}
    result = run(sys.executable, "-c", _NO_ACCOUNT, *arguments, env=environ, cwd=bench.root)
    assert "check-failed" not in result.stdout
    assert result.stdout or "HOME" in result.stderr


def test_a_system_without_the_modules_of_unix(bench):
    def doctor(*arguments, **options):
        return run(sys.executable, "-c", _ELSEWHERE, "darwin", *arguments, env=bench.environ, **options)

    assert doctor("--help").returncode == doctor("--version").returncode == 0
    assert doctor("compat", "torch", "2.1").returncode == 0
    assert (
        "libcublas.so.10.0"
        in doctor("explain", "-", input="ImportError: libcublas.so.10.0: cannot open shared object file").stdout
    )
    refusal = doctor("diagnose")
    assert refusal.returncode == 2 and "needs Linux or Windows" in refusal.stderr


def test_unreadable_packages_are_not_called_healthy(bench, monkeypatch):
    may = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != str(bench.site) and may(path, mode))
    result = bench.doctor("diagnose", "--python", bench.python)
    assert result.status == 1 and "environment-unreadable" in result.text


@pytest.mark.parametrize("closed", ["app", "app/__init__.py", "app-1.0.dist-info"])
def test_a_package_that_this_user_may_not_read_is_not_called_gone(fs, closed):
    fs.create_file("/site/app/__init__.py")
    fs.create_file("/site/app-1.0.dist-info/METADATA", contents="Name: app\nVersion: 1.0\n")
    fs.create_file("/site/app-1.0.dist-info/RECORD", contents="app/__init__.py,,\n")
    for directory in ("/", "/site", "/site/app", "/site/app-1.0.dist-info"):
        os.chmod(directory, 0o755)
    os.chmod(f"/site/{closed}", 0)
    set_uid(os.getuid() + 1)
    set_gid(os.getgid() + 1)
    try:
        inventory = probe_packages(this_machine({}), Interpreter(path=("/site",)))
        environment = Environment(inventory.python, damage=probe_damage(inventory, ["app"]))
    finally:
        reset_ids()
    fs.pause()  # the check reads the doctor's own tables
    (finding,) = damaged_packages.run(Snapshot(environment=environment))
    assert (finding.id, finding.paths) == ("environment-unreadable", (f"/site/{closed}",))


def test_the_checks_run_without_the_doctors_own_metadata(bench, monkeypatch):
    monkeypatch.setattr("doctor.plugins._entry_points", list)
    bench.linked_framework()
    assert bench.doctor("diagnose", "--python", bench.python).status == 1


def test_verbose_logs_what_was_probed_and_run(bench):
    result = run(DOCTOR, "diagnose", "--verbose", "--python", bench.python, "--json", env=bench.environ)
    assert f"verbose: running {bench.python}" in result.stderr and "verbose: probed packages" in result.stderr
    assert json.loads(result.stdout)["schema"] == 1


_LISTS_ITS_MODULES = """
import atexit, os, sys
os.sched_getaffinity = lambda process: {0}  # so that one process does it all
import doctor.target.cache
doctor.target.cache.SETTLING_SECONDS = 0
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from doctor.__main__ import main
main()
"""
_OF_A_FIRST_DIAGNOSIS = ("doctor.loading.python.walk", "doctor.loading.glibc.loader", "doctor.probes.native.stacks")
_OF_NO_PLAIN_DIAGNOSIS = (
    *("doctor.packages", "doctor.search", "doctor.repair", "doctor.probes.live", "doctor.probes.calls"),
    *("asyncio", "ctypes", "email", "importlib.metadata", "pefile", "pydantic", "rich", "ssl", "tomlkit", "yaml"),
    "typer",
)


def test_a_diagnosis_imports_only_what_it_needs(bench):
    """Start-up is most of a repeated diagnosis."""
    bench.linked_framework()
    argv = sys.executable, "-c", _LISTS_ITS_MODULES, "diagnose", "--python", bench.python
    first, repeated = (set(run(*argv, env=bench.environ, cwd=bench.home).stderr.split()) for _ in range(2))
    assert first.issuperset(_OF_A_FIRST_DIAGNOSIS)
    assert first.isdisjoint(_OF_NO_PLAIN_DIAGNOSIS), first.intersection(_OF_NO_PLAIN_DIAGNOSIS)
    assert repeated.isdisjoint({"doctor.loading", *_OF_A_FIRST_DIAGNOSIS})
