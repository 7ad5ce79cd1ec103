"""Any compiled package, with or without CUDA. A real import first confirms each premise."""

import shutil
from ctypes.util import find_library

import pytest

from tests.support.bench import OLD, Bench, only
from tests.support.compiled import calling, defining, library
from tests.support.packages import (
    RPATH,
    RUNPATH,
    SUFFIX,
    absent_library,
    alarms_under,
    compiled_package,
    extension,
    loading,
    make_editable,
)
from tests.support.repairs import write

ZBAR = "libzbar.so.0"


@pytest.mark.skipif(bool(find_library("zbar")), reason="ZBar is here")
@pytest.mark.parametrize(
    ("system", "command"),
    [
        (("debian", "12"), "sudo apt-get install libzbar0\n"),
        (("ubuntu", "24.04"), "sudo apt-get install libzbar0t64\n"),
        (("rocky", "9", "rhel"), "sudo dnf install 'libzbar.so.0()(64bit)'\n"),
        (("arch", ""), "sudo pacman -S --needed zbar\n"),
    ],
)
def test_a_missing_system_library_is_one_finding_with_this_distributions_package(bench, system, command):
    zbar = absent_library(bench, ZBAR)
    for name in ("first", "second"):
        compiled_package(bench, name, "", zbar)
    assert ZBAR in bench.really("import second")
    finding = only(
        alarms_under(bench.snapshot(), *system), "library-missing", "first 1.0 and second 1.0 cannot be imported"
    )
    assert command in finding.remedy + "\n" and finding.libraries == (ZBAR,)


def test_an_unknown_library_gets_the_command_that_finds_its_package(bench):
    compiled_package(bench, "mine", "", absent_library(bench, "libunheardof.so.3"))
    only(alarms_under(bench.snapshot(), "debian", "12"), "library-missing", "  apt-file search libunheardof.so.3")


@pytest.mark.parametrize(
    "code", ["try:\n    from . import _core\nexcept ImportError:\n    pass\n", "def fast():\n    from . import _core\n"]
)
def test_a_module_that_the_package_can_do_without_is_no_fault(bench, code):
    compiled_package(bench, "mine", "", absent_library(bench, "libunheardof.so.3"), code=code)
    assert not bench.really("import mine") and bench.alarms() == []


def test_a_back_end_that_cannot_load_is_no_fault_beside_a_module_that_can(bench):
    extension(bench.site / f"mine/_qt{SUFFIX}", "", absent_library(bench, "libunheardof.so.3"))
    compiled_package(bench, "mine")
    assert not bench.really("import mine") and bench.alarms() == []


def test_a_library_that_is_opened_with_ctypes(bench):
    library(bench.site / "boost/lib/lib_boost.so", "", absent_library(bench, "libunheardof.so.3"))
    write(bench.site / "boost/__init__.py", loading("lib/lib_boost.so"))
    bench.register("boost", "4.5", "boost")
    assert bench.really("import boost")
    only(bench.alarms(), "library-missing", "boost 4.5 cannot be imported", "libunheardof.so.3")


def test_a_symbol_that_nothing_defines(bench):
    compiled_package(bench, "mine", calling("PyGone_Function"))
    assert "undefined symbol" in bench.really("import mine")
    only(bench.alarms(), "symbol-missing", "no library that it loads defines PyGone_Function")


@pytest.mark.parametrize("hook", ["pth", "finder"])
def test_an_editable_extension_is_judged_in_its_checkout(bench, hook):
    checkout, helper = bench.home / "src/project", absent_library(bench, "libhelper.so.1", defining("help"))
    module = extension(checkout / f"mine/ops/_core{SUFFIX}", calling("help"), helper, f"{RUNPATH}{helper.parent}")
    write(checkout / "mine/__init__.py", "from .ops import _core\n")
    make_editable(bench, "mine", "0.1", checkout, hook=hook)
    assert not bench.really("import mine") and bench.alarms() == []
    helper.unlink()
    assert "libhelper.so.1" in bench.really("import mine")
    only(bench.alarms(), "library-missing", "mine 0.1 cannot be imported", module.name)


@pytest.mark.parametrize("hook", ["pth", "finder"])
def test_an_editable_pytorch_with_cuda_is_not_called_cpu_only(bench, hook):
    bench.plug_in()
    checkout, runtime = bench.home / "pytorch", bench.toolkit(OLD) / f"libcudart.so.{OLD}"
    core = library(checkout / "torch/lib/libtorch_cuda.so", calling("cudaMalloc"), runtime)
    extension(checkout / f"torch/_C{SUFFIX}", "", core, f"{RUNPATH}$ORIGIN/lib")
    write(checkout / "torch/version.py", f"cuda = '{OLD}'\n")
    write(checkout / "torch/__init__.py", "from . import _C\n")
    make_editable(bench, "torch", "2.9.0a0+git1234", checkout, hook=hook)
    snapshot = bench.snapshot()
    assert not bench.really("import torch") and bench.alarms() == []
    assert (snapshot.stack("torch").gpu_build, snapshot.stack("torch").cuda) == (True, OLD)


@pytest.mark.parametrize("directory", ["nvidia", "stubs", "tests", "cusparselt"])
def test_the_names_of_the_directories_above_an_environment_do_not_matter(tmp_path, monkeypatch, capfd, directory):
    bench = Bench(tmp_path / directory, monkeypatch, capfd)
    bench.plug_in()
    runtime = bench.toolkit(OLD) / f"libcudart.so.{OLD}"
    compiled_package(bench, "mine", calling("cudaMalloc"), runtime)
    assert not bench.really("import mine") and bench.alarms() == []
    shutil.rmtree(runtime.parents[1])
    only([f for f in bench.alarms() if f.severity == "error"], "library-missing", "mine 1.0 cannot be", runtime.name)


def test_a_module_in_nvidias_namespace_is_judged_like_any_other(bench):
    extension(bench.site / f"nvidia/dali/backend{SUFFIX}", "", absent_library(bench, "libunheardof.so.3"))
    write(bench.site / "nvidia/dali/__init__.py", "from . import backend\n")
    bench.register("nvidia-dali", "1.0", "nvidia/dali")
    assert bench.really("import nvidia.dali")
    only(bench.alarms(), "library-missing", "nvidia-dali 1.0 cannot be imported")


def test_a_wheels_cxx_symbols_are_looked_up_once_one_of_its_files_is_not_its_own(bench):
    core = library(bench.site / "torch/lib/libc10.so", defining("_ZN3c105laterEv"))
    extension(bench.site / f"torch/_C{SUFFIX}", calling("_ZN3c105laterEv"), core, f"{RUNPATH}$ORIGIN/lib")
    write(bench.site / "torch/__init__.py", "from . import _C\n")
    write(bench.register("torch", "2.5.1", "torch") / "WHEEL", "Tag: py3-none-manylinux_2_28_x86_64\n")
    assert not bench.really("import torch") and bench.alarms() == []
    bench.export("LD_LIBRARY_PATH", library(bench.root / "libtorch/libc10.so").parent)
    assert "undefined symbol" in bench.really("import torch")
    assert [finding.id for finding in bench.alarms()] == ["symbol-missing"]


@pytest.fixture
def two_runtimes(bench):
    """As in a conda environment: `late` finds a newer libstdc++ than the system's, which `early` gets."""
    newer = library(bench.prefix / "lib/libstdc++.so.6", defining("recent"), version="GLIBCXX_9.9")
    compiled_package(bench, "early", "", "-lstdc++")
    compiled_package(bench, "late", calling("recent"), newer, f"{RPATH}{newer.parent}")
    bench.proof = "import early, late"
    return bench


def test_the_systems_cxx_runtime_loaded_ahead_of_a_newer_one(two_runtimes):
    assert "GLIBCXX_9.9' not found" in two_runtimes.really() and not two_runtimes.really("import late, early")
    mentions = ("late 1.0 can fail, depending on the order", "early loads the older", "Import late before early")
    only(two_runtimes.alarms(), "library-shadowed", *mentions, severity="warning")


@pytest.mark.parametrize(("version", "flag"), [("1.4.0", "RTLD_LAZY"), ("1.5.0", "RTLD_NOW")])
def test_old_torch_binds_lazily_and_so_survives_an_undefined_function(bench, version, flag):
    library(bench.site / "torch/_C.abi3.so", calling("throw_nccl_error"))
    opening = f"import ctypes, os\nassert ctypes.CDLL(None).dlopen(__path__[0].encode() + b'/_C.abi3.so', os.{flag})"
    write(bench.site / "torch/__init__.py", opening)
    write(bench.site / "torch/version.py", "cuda = None\n")
    bench.register("torch", version, "torch")
    assert bool(bench.alarms()) == bool(bench.really("import torch")) == (flag == "RTLD_NOW")
