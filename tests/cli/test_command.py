import os
import pty
import shutil
import subprocess
import sys

import pytest

from doctor import __version__
from doctor.cli.app import COMMANDS
from tests.support.bench import NEW, OLD
from tests.support.compiled import library
from tests.support.lab import run_doctor
from tests.support.repairs import write


def test_help_version_and_completion():
    usage = run_doctor("--help").stdout
    assert all(f"  {name} " in usage for name in COMMANDS)
    assert run_doctor("--version").stdout == f"workstation-doctor {__version__}\n"
    asking = {**os.environ, "_DOCTOR_COMPLETE": "complete_bash", "COMP_WORDS": "doctor di", "COMP_CWORD": "1"}
    script = os.path.join(os.path.dirname(sys.executable), "doctor")
    assert subprocess.check_output([script], env=asking, text=True).split() == ["diagnose", "diff"]


@pytest.mark.parametrize("target", ["/no/such/python", "/etc/passwd", "/bin/true", "/etc"])
def test_a_wrong_python_is_named(bench, target):
    result = bench.doctor("diagnose", "--python", target)
    assert result.status == 2 and target in result.text


def test_a_venv_whose_python_is_gone(bench):
    bench.python.unlink()
    bench.python.symlink_to("/gone/python3.8")
    assert "/gone/python3.8, which is gone" in bench.doctor("diagnose", "--python", bench.prefix).text


def test_the_active_environment_is_the_default_and_the_first_line(bench):
    bench.environ["VIRTUAL_ENV"] = str(bench.prefix)
    assert bench.doctor("diagnose").text.startswith(f"{bench.python} (Python")


def test_the_report_is_plain_in_a_pipe_and_coloured_on_a_terminal(bench):
    bench.linked_framework()
    bench.toolkit(NEW)
    command = [sys.executable, "-m", "doctor", "diagnose", "--python", bench.python]
    environ = {**bench.environ, "COLUMNS": "80", "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    piped = subprocess.run(command, env=environ, capture_output=True, check=False)
    assert piped.returncode == 1 and b"ERROR" in piped.stdout and b"\x1b" not in piped.stdout and not piped.stderr
    assert [line for line in piped.stdout.splitlines() if len(line) > 80 and b"/" not in line] == []
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, env=environ, stdout=theirs):
        assert os.read(ours, 100).startswith(b"\x1b[1m")


def test_checks_lists_and_explains(bench):
    assert "driver-too-old" in [entry["id"] for entry in bench.json("checks")["checks"]]
    assert "minor-version compatibility" in bench.doctor("checks", "Driver-Too-Old").text
    assert bench.doctor("checks", "nonsense").status == 2


def test_a_deleted_current_folder_costs_no_part_of_the_report(bench, monkeypatch):
    folder = write(bench.root / "gone/file").parent
    monkeypatch.chdir(folder)
    (folder / "file").unlink()
    folder.rmdir()
    bench.environ["LD_LIBRARY_PATH"] = "/usr/lib:"
    assert bench.alarms() == []


def test_more_libraries_than_a_login_may_hold_open(bench):
    part = library(bench.root / "part.so", soname="")
    copies = [shutil.copy(part, bench.root / f"part{number}.so") for number in range(80)]
    bench.linked_framework("", *copies)
    bench.toolkit(OLD)
    command = ["bash", "-c", 'ulimit -Sn 50; exec "$@"', "-", sys.executable, "-m", "doctor", "diagnose", "--python"]
    result = subprocess.run([*command, bench.python], env=bench.environ, capture_output=True, text=True, check=False)
    assert "mxnet" in result.stdout and "check-failed" not in result.stdout


def test_a_file_that_cannot_be_written_gives_no_traceback(bench, monkeypatch):
    monkeypatch.setattr("typer._completion_shared._get_shell_name", lambda: "bash", raising=False)
    bench.environ["HOME"] = str(write(bench.root / "a file"))
    result = bench.doctor("--install-completion")
    assert result.status == 1 and "a file" in result.text


def test_help_leads_with_what_people_come_for():
    titles = [line for line in run_doctor("--help").stdout.splitlines() if line.endswith(":") and line[0] != " "]
    assert [title.split()[1] for title in titles[:3]] == ["fails:", "worked", "up"] and titles[-1] == "Options:"


def test_the_gpu_heads_a_report_only_where_it_matters(bench):
    assert "driver" not in bench.doctor("diagnose", "--python", bench.python).text
    assert "driver" in [row["link"] for row in bench.json("diagnose", "--python", bench.python)["overview"]]
    bench.plug_in()
    assert "418.87" in bench.doctor("diagnose", "--python", bench.python).text
    report = bench.doctor("diagnose", "--python", bench.python, "--require", "absent").text
    assert "requirement-unmet" in report and "418.87" not in report


def test_fix_reads_a_day_as_the_other_commands_do(bench):
    assert bench.doctor("fix", "--python", bench.python, "--dry-run", "--as-of", "yesterday").status == 0
    assert "is not a time" in bench.doctor("fix", "--python", bench.python, "--as-of", "2024-13-01").text


def test_fix_takes_no_directory_for_a_command(bench):
    result = bench.doctor("fix", bench.prefix)
    assert result.status == 2 and "use --python" in result.text and "Running" not in result.text


def test_notebook_tells_a_terminal_what_to_type():
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-m", "doctor", "notebook"], stdout=theirs, check=True)
    assert os.read(ours, 4096).endswith(b"magic = !doctor notebook\r\nexec(magic.n)\r\n")
