"""What only the files of the wheels show, and what follows where they are not read."""

import os
import random
import sys

import pytest

from doctor.model.errors import InputError
from doctor.workflows.preflight.workflow import preflight
from tests.support.bench import only
from tests.support.compiled import calling, defining, library
from tests.support.repairs import write

OWN = f"3.{sys.version_info.minor}"


def noise(size):
    return random.Random(0).randbytes(size)


@pytest.fixture
def here(index, tmp_path):
    """The preflight of a text for this machine and this Python."""

    def run(text, **options):
        environ = index.environ() | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "DOCTOR_NO_CACHE": ""}
        path = write(tmp_path / "requirements.txt", text)
        return preflight(str(path), python=sys.executable, environ=environ, **options)

    return run


@pytest.fixture
def drifted(index, tmp_path):
    trace = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    index.wheel("app", "1", ["hub"], uploaded="2024-01-01", files={"app/__init__.py": "from hub import fetch"})
    index.wheel("hub", "1", uploaded="2023-12-01", files={"hub/__init__.py": f"{trace}def fetch(): ..."})
    index.wheel("hub", "2", uploaded="2024-06-01", files={"hub/__init__.py": trace})


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error" and finding.packages]


def test_a_name_that_a_dependency_dropped_and_its_cure(here, drifted, tmp_path):
    report = here("app\n")
    only(errors(report), "import-broken", "hub.fetch", "It works with `hub<=1`")
    assert not errors(here("app\n" + report.changes[0].new)) and not (tmp_path / "ran").exists()


def test_a_pin_is_set_free_where_no_older_dependency_helps(here, index):
    index.wheel("app", "1", files={"app/__init__.py": "import nowhere"})
    index.wheel("app", "2")
    assert [change.new for change in here("app==1\n").changes] == ["app==2"]


def test_the_cure_of_a_conflict_names_the_error_that_it_uncovers(here, index):
    index.wheel("app", "1", files={"app/__init__.py": "import nowhere"})
    only(errors(here("app==2\n")), "package-conflict", "It installs with `app==1`", "But then", "nowhere")


def test_the_releases_of_an_earlier_day(here, drifted):
    report = here("app\n", as_of="2024-02-01")
    assert not errors(report) and [package.version for package in report.packages] == ["1", "1"]


def test_a_day_before_all_releases(here, drifted):
    only(errors(here("app\n", as_of="2001-01-01")), "package-conflict", "up to 2001-01-01", "no release of app")


def test_with_metadata_alone_nothing_is_read_and_the_report_says_so(here, drifted):
    report = here("app\n", max_download=0)
    assert not errors(report) and report.read_bytes == 0 and report.unread == {"app": [], "hub": []}
    with pytest.raises(InputError, match="max-download"):
        here("app\n", max_download=-1)


def test_a_module_that_was_not_read_is_not_taken_for_empty(here, index):
    index.wheel("app", "1", ["hub"], files={"app/__init__.py": "from hub import fetch"})
    index.wheel("hub", "1", files={"hub/__init__.py": "def fetch(): ...\n#" + "x" * 200_000})
    report = here("app\n", max_download=0.001)
    assert not errors(report) and report.unread == {"hub": ["hub/__init__.py"]}
    assert "imports" in report.facts[0].text


def test_a_missing_module_is_unknown_beside_an_archive_that_may_hold_it(here, index):
    index.wheel("app", "1", files={"app/__init__.py": "import six"})
    index.wheel("six", "1")
    index.source("silent", "1", {"setup.py": ""})
    index.source("telling", "1", {"setup.py": "", "telling.egg-info/top_level.txt": "telling\n"})
    assert not errors(here("app\nsilent\n"))
    only(errors(here("app\ntelling\n")), "import-broken", "six", "It works with `six`")


def test_files_go_where_an_installer_puts_them(here, index):
    files = {
        "app/__init__.py": "from helper import absent",
        "app-1.data/purelib/helper.py": "",
        "a.data/purelib//out": "",
    }
    index.wheel("app", "1", files=files)
    only(errors(here("app\n")), "import-broken", "site-packages/app/__init__.py:1", "'absent' from 'helper'")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc")
def test_a_missing_system_library_counts_only_on_this_machine(here, judge, index, tmp_path):
    absent = library(tmp_path / "libabsent.so.1", defining("solve"))
    module = library(tmp_path / "core.so", calling("solve"), absent).read_bytes()
    index.wheel("fast", "1", files={"fast/__init__.py": "from . import core", "fast/core.abi3.so": module})
    only(errors(here("fast\n")), "library-missing", "libabsent.so.1")
    assert judge("fast\n", python=OWN).findings == ()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc")
def test_a_large_library_stays_on_the_index_and_the_rest_in_the_cache(here, index, tmp_path):
    large = library(tmp_path / "liblarge.so", defining("other"))
    module = library(tmp_path / "core.so", calling("solve"), large, "-Wl,-rpath,$ORIGIN").read_bytes()
    files = {"fast/__init__.py": "from . import core", "fast/core.abi3.so": module}
    wheel = index.wheel("fast", "1", files=files | {"fast/liblarge.so": large.read_bytes() + noise(4_000_000)})
    report = here("fast\n", max_download=0.01)
    assert not errors(report) and report.unread == {"fast": ["fast/liblarge.so"]}
    assert report.read_bytes < wheel["size"] / 4
    only(errors(here("fast\n")), "symbol-missing", "solve")
    index.bytes_sent.clear()
    assert here("fast\n").read_bytes == wheel["size"] and sum(index.bytes_sent.values()) < wheel["size"] / 4
    assert os.listdir(tmp_path / "cache/workstation-doctor/wheels")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc")
def test_a_library_that_was_not_read_may_have_loaded_what_another_needs(here, index, tmp_path):
    blas = library(tmp_path / "libcublas.so.12", defining("cublasCreate_v2"))
    large = library(tmp_path / "libtorch.so", "", blas, "-Wl,-rpath,$ORIGIN/../nvidia").read_bytes() + noise(2_000_000)
    files = {
        "torch/_C.abi3.so": large,
        "torch/version.py": "cuda = '12.4'",
        "nvidia/libcublas.so.12": blas.read_bytes(),
    }
    index.wheel("torch", "9.0.0", files=files)
    files = {"bitsandbytes/libbitsandbytes_cuda124.so": library(tmp_path / "libbits.so", "", blas).read_bytes()}
    index.wheel("bitsandbytes", "0.45.0", ["torch"], files=files)
    report = here("bitsandbytes\n", max_download=0.01, gpu="RTX 4090", driver="580.95")
    assert not errors(report) and report.unread == {"torch": ["torch/_C.abi3.so"]}


def test_an_old_extension_of_a_torch_whose_functions_were_not_read(judge, index, tmp_path):
    module = library(tmp_path / "_C.so", calling("add"), library(tmp_path / "libtorch.so", defining("add")))
    files = {"fast/__init__.py": "from . import _C", "fast/_C.abi3.so": module.read_bytes()}
    index.wheel("fast", "1", ["torch"], uploaded="2025-02-01", files=files)
    report = judge("torch==2.8.0\nfast\n")
    only(report.findings, "package-conflict", "torch of 2025-02-01", "It works with `torch==2.6.*`")
