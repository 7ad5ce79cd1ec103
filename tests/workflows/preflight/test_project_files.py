"""Each kind of file that a preflight reads: as tools write it, as people save it, and broken."""

import subprocess

import pytest
import yaml

from doctor.model.errors import InputError
from doctor.model.host import Host
from doctor.packages.solving.uv import uv_program
from tests.support.bench import only
from tests.support.repairs import make_conda_package, require_conda, write
from tests.support.wheels import COMPILED, served_wheels

PROJECT = '[project]\nname = "paper"\nversion = "1"\nrequires-python = "==3.11.*"\ndependencies = [\n{}\n]\n'
POETRY_LOCK = """
[[package]]
name = "torch"
version = "1.13.1"
files = [{file = "torch-1.13.1-cp311-cp311-manylinux_2_17_x86_64.whl", hash = "sha256:0"}]

[[package]]
name = "pywin32"
version = "306"
files = [{file = "pywin32-306-cp311-cp311-win_amd64.whl", hash = "sha256:0"}]

[metadata]
lock-version = "2.0"
python-versions = "^3.10"
"""


def versions(report):
    return {package.name: package.version for package in report.packages}


def test_a_pyproject_with_its_own_index_for_one_package(judge, tmp_path):
    with served_wheels(tmp_path / "own") as own:
        own.wheel("torch", "2.6.0+cpu", tag=COMPILED)
        tool = f'[tool.uv]\nsources.torch.index = "cpu"\nindex = [{{name = "cpu", url = "{own.url}", explicit = true}}]'
        report = judge(PROJECT.format('"numpy",\n"torch",') + tool, "pyproject.toml")
    assert versions(report) == {"numpy": "2.2.0", "torch": "2.6.0+cpu"}
    only(report.findings, "cpu-only-build", "pyproject.toml:7")


def test_poetrys_own_table(judge):
    text = '[tool.poetry.dependencies]\npython = "^3.10"\nnumpy = "^1.20"\ntorch = {version = "~2.6"}\n'
    report = judge(text + 'absent = {version = "*", optional = true}\n', "pyproject.toml")
    assert versions(report) == {"numpy": "1.26.4", "torch": "2.6.0"}


def test_a_project_that_rules_out_this_python(judge):
    only(judge(PROJECT.format('"numpy"'), "pyproject.toml", python="3.9").findings, "python-unsupported", "Python 3.11")


def test_locks_as_uv_writes_them(judge, index, tmp_path):
    index.wheel("for-windows", "1")
    write(tmp_path / "pyproject.toml", PROJECT.format('"torch==1.13.1", "for-windows ; os_name == \'nt\'"'))
    project = (tmp_path / "pyproject.toml").read_text().replace("==3.11.*", ">=3.10")
    write(tmp_path / "pyproject.toml", project)
    for arguments in (["lock"], ["export", "--no-emit-project", "-o", "pylock.toml"]):
        subprocess.run([uv_program(), "-q", *arguments], cwd=tmp_path, env=index.environ(), check=True)
    for name in ("uv.lock", "pylock.toml"):
        report = judge(None, name, gpu="RTX 5090")
        assert versions(report) == {"torch": "1.13.1"} and report.download_bytes
        only(report.findings, "gpu-arch-unsupported", "torch==2.8.0")
        assert judge(None, name).findings == ()
        only(judge(None, name, python="3.12").findings, "python-unsupported", "Use Python 3.11")


def test_a_poetry_lock(judge):
    report = judge(POETRY_LOCK, "poetry.lock", gpu="RTX 5090")
    assert versions(report) == {"torch": "1.13.1"} and report.download_bytes
    only(report.findings, "gpu-arch-unsupported")


def test_a_conda_lock_for_windows(judge):
    entry = {"name": "pytorch", "version": "2.5.1", "manager": "conda", "platform": "win-64"}
    text = yaml.safe_dump({"version": 1, "package": [entry | {"url": "pytorch-2.5.1-cpu_mkl.conda"}]})
    only(judge(text, "conda-lock.yml", host=Host(system="windows", machine="AMD64")).findings, "cpu-only-build")
    with pytest.raises(InputError, match="was locked for win-64, and this machine is linux-64"):
        judge(text, "conda-lock.yml")


def test_an_environment_is_solved_by_conda_and_then_by_uv(judge, tmp_path):
    require_conda()
    make_conda_package(tmp_path / "channel", "python", "3.11.9", {"lib/python": ""})
    make_conda_package(tmp_path / "channel", "pip", "24", {"lib/pip": ""}, ["python"])
    text = f"channels: ['{(tmp_path / 'channel').as_uri()}']\ndependencies:\n- python\n- pip:\n  - torch==1.13.1\n"
    report = judge(text, "environment.yml", gpu="RTX 5090", python="3.9")
    assert versions(report) == {"python": "3.11.9", "pip": "24", "torch": "1.13.1"}
    only(report.findings, "gpu-arch-unsupported", "environment.yml:5")
    profile = judge(text + "\ndoctor: {newest_build_of: [tensorflow]}", "environment.yml", python="3.9")
    assert any("leaves out tensorflow" in note for note in profile.notes)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbftorch==2.6.0\r\nnumpy<2\r\n",
        "torch==2.6.0\r\nnumpy<2\r\n".encode("utf-16"),
        b"# caf\xe9\r\rTorch == 2.6.0  # pinned\r\t NumPy<2 \r\r",
    ],
)
def test_requirements_as_people_save_them(judge, content):
    assert versions(judge(content)) == {"numpy": "1.26.4", "torch": "2.6.0"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("requirements.txt", "# nothing\n", "lists no requirements"),
        ("requirements.txt", "numpy\ntorch=2.6.0\n", r"requirements.txt:2: .* conda's way"),
        ("requirements.txt", "My packages\nnumpy\n", "requirements.txt:1: 'My packages' is not a requirement"),
        ("requirements.txt", "-r requirements.txt\n", "includes itself"),
        ("requirements.txt", "-r other.txt\n", "other.txt, which does not exist"),
        ("requirements.txt", "--index-ulr x\nnumpy\n", "--index-ulr is not an option"),
        ("requirements.txt", b"\x7fELF\x02\x01\x01\0\0\0", "not a text file"),
        pytest.param("requirements.txt", "#" * 1_000_001, "the limit for such a file is 1 MB", id="huge"),
        pytest.param("requirements.txt", "numpy\n" * 100_000, "the limit is 5,000 requirements", id="many"),
        ("absent.txt", None, "cannot be read"),
        ("pyproject.toml", "[project\n", "not valid TOML"),
        ("pyproject.toml", '[project]\ndynamic = ["dependencies"]\n', "only a build could tell"),
        ("uv.lock", 'version = 1\n[[package]]\nname = "a"\n', "the project's own entry is missing"),
        ("pylock.toml", 'lock-version = "2.0"\n', "version 2.0 is not supported"),
        ("pylock.toml", 'lock-version = "1.0"\nrequires-python = "new"\n', "'new' in 'requires-python'"),
        ("poetry.lock", POETRY_LOCK.partition("[metadata]")[0], "is not a whole"),
        ("conda-lock.yml", "version: 1\npackage:\n- name: a\n", "not a whole conda-lock.yml"),
        ("Dockerfile", "RUN true\n", "has no FROM"),
        ("Dockerfile", "FROM debian\nRUN <<EOF\ntrue\n", "Dockerfile:2: the heredoc"),
        ("compose.yaml", "services: {}\n", "lists no services"),
        ("setup.py", "", "does not read setup.py"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(judge, name, content, cause):
    with pytest.raises(InputError, match=cause):
        judge(content, name)


@pytest.mark.parametrize("line", ["-e ./absent", "gone @ file:absent/work", "./index"])
def test_a_path_that_holds_no_package(judge, line):
    only(judge(f"numpy\n{line}").findings, "package-conflict", "requirements.txt:2")


def test_a_path_for_another_system(judge):
    assert judge('numpy\n./absent ; os_name == "nt"\n./absent[gpu];os_name=="nt"').findings == ()


def test_an_upper_bound_on_python_counts_as_it_does_for_pip(judge, index):
    for version, python in (("1", ">=3.8"), ("2", ">=3.8,<3.11"), ("3", "<3.11")):
        index.wheel("speech", version, python=python)
    index.wheel("app", "1", ["speech"])
    report = judge("app")
    assert (versions(report), report.findings) == ({"app": "1", "speech": "1"}, ())
    only(judge("speech==3").findings, "python-unsupported", "Use Python 3.10")
