"""What is gathered from a repository's files and code."""

import json
import os
import subprocess

import pytest

from doctor.workflows.onboard.repository.reading import read_repository
from tests.support.repairs import write


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("doctor.packages.headless.find_library", lambda name: "libGL.so.1")

    def read(files, source=".", command=()):
        for name, text in files.items():
            write(tmp_path / name, text)
        return read_repository(source, command, {})

    return read


def lines(repository):
    return {entry.text: str(entry.place) for entry in repository.specification.wanted}


def test_imports_stand_in_for_a_missing_list(read):
    repository = read(
        {
            "train.py": "import os, cv2\nfrom sklearn.svm import SVC\nimport datasets, utils, nobody_has_this\n",
            "datasets/__init__.py": "from . import x\ndef load():\n    import yaml\n",
            "old.py": "import tqdm\nprint 'Python 2'\n",
            "extra.py": "try:\n    import wandb\nexcept ImportError:\n    wandb = None\n",
            "tests/test_it.py": "import pytest\n",
            "venv/pyvenv.cfg": "",
            "venv/lib/x.py": "import flask\n",
        }
    )
    assert lines(repository) == {
        "opencv-python": "train.py:1",
        "scikit-learn": "train.py:2",
        "pyyaml": "datasets/__init__.py:3",
        "tqdm": "old.py:1",
    }
    assert [entry.module for entry in repository.unknown] == ["utils", "nobody_has_this"]
    assert "old.py is Python 2" in repository.notes[0]


def test_only_what_the_files_forgot_is_added(read):
    repository = read(
        {
            "Requirements.txt": "opencv-python-headless==4.5.1.48\r\nsklearn\r\npickle\r\npytorch==1.7\r\n",
            "requirements-dev.txt": "black\n",
            "README.md": "```\n$ pip install tqdm==4.64.0 ultralytics\nconda create -n x python=3.8\n```\n",
            "train.py": "import cv2, sklearn, tqdm\ndef export():\n    import onnx\n",
        }
    )
    assert lines(repository) == {
        "opencv-python-headless==4.5.1.48": "Requirements.txt:1",
        "scikit-learn": "Requirements.txt:2",
        "torch==1.7": "Requirements.txt:4",
        "tqdm==4.64.0": "README.md:2",
    }
    assert repository.python == "3.8" and repository.negotiable == {"tqdm"}


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("setup.py", "open('ran', 'w')\nNEEDS = [\n  'torch>=1.7.*']\nsetup(install_requires=NEEDS)\n", "setup.py:3"),
        ("setup.cfg", "[options]\ninstall_requires =\n    torch>=1.7.*\n", "setup.cfg:3"),
    ],
)
def test_setup_files_are_read_and_not_run(read, name, text, place):
    assert lines(read({name: text})) == {"torch>=1.7": place}
    assert not os.path.exists("ran")


def test_without_a_list_the_readme_is_one(read):
    readme = "You can pip install the rest later.\nRun `python -m pip install openpyxl mylib` first.\n"
    repository = read({"README.md": readme, "mylib/__init__.py": "import pandas\n"})
    assert lines(repository) == {"pandas": "mylib/__init__.py:1", "openpyxl": "README.md:2"}


def test_a_script_needs_only_what_it_leads_to(read):
    files = {"run.py": "from lib.a import f\n", "lib/__init__.py": "", "lib/a.py": "from .b import g\n"}
    files |= {"lib/b.py": "import numpy\n", "lib/unused.py": "import torch\n"}
    assert list(lines(read(files, "run.py"))) == ["numpy"]


def test_a_notebook_gets_its_own_install_line_and_a_kernel(read):
    cells = [{"cell_type": "code", "source": ['!pip install -q "pandas==1.3.0"\n', "import pandas, seaborn"]}]
    repository = read({"a.ipynb": json.dumps({"cells": cells}, indent=1)}, "a.ipynb")
    assert set(lines(repository)) == {"pandas==1.3.0", "seaborn", "ipykernel"}


def test_a_conda_file_tells_the_versions_of_what_is_imported(read):
    conda = "dependencies:\n- python=3.8.5\n- pytorch=1.7.1=py3.8_cuda\n- mkl=2020.2\n- pip:\n  - einops==0.3.0\n"
    repository = read({"environment.yml": conda, "train.py": "import torch, einops\n"})
    assert set(lines(repository)) == {"torch==1.7.1.*", "einops==0.3.0"} and repository.python == "3.8"


def test_a_part_of_torch_that_needs_another_package(read):
    code = "import torch\nfrom torch.utils.tensorboard import SummaryWriter\n"
    assert list(lines(read({"a.py": code}))) == ["torch", "tensorboard"]


@pytest.mark.parametrize(
    ("listed", "taken"),
    [
        ("", "opencv-python-headless"),
        ("opencv_python==4.5.1.48", "opencv-python-headless==4.5.1.48"),
        ("opencv-python==4.5.1.48\nopencv-python-headless==4.6.0.66", "opencv-python-headless==4.6.0.66"),
    ],
)
def test_a_server_gets_the_opencv_that_opens_no_windows(read, monkeypatch, listed, taken):
    monkeypatch.setattr("doctor.packages.headless.find_library", lambda name: None)
    repository = read({"a.py": "import cv2\n", "requirements.txt": listed})
    assert list(lines(repository)) == [taken] and repository.imported == {"opencv-python-headless"}


def test_the_day_is_that_of_the_code_and_not_of_the_readme(read, tmp_path):
    for day, name in (("2022-01-15", "train.py"), ("2025-03-01", "README.md")):
        write(tmp_path / name, "import numpy\n")
        git = "git init -q && git add -A && git -c user.name=a -c user.email=a@example.org commit -qm a --date="
        subprocess.run(f"{git}{day}T12:00", shell=True, check=True)
    assert f"{read({}).last_commit:%Y-%m-%d}" == "2022-01-15"
