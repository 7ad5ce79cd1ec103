"""`doctor onboard requirements.txt`, on small wheels in a local index."""

import os
import re
import subprocess
from datetime import date

import pytest

from doctor.model.versions import numbers
from doctor.packages.pythons import installed_pythons
from tests.support.repairs import write
from tests.support.sandboxes import require_sandbox
from tests.support.shop import BACKEND


@pytest.fixture
def requirements(shop, bench):
    """Its one package works only with the dependency of its own day."""
    shop.publish("pip", "23.0", "2023-01-01")
    shop.publish("setuptools", "67.0", "2023-01-01")
    shop.publish("lib", "1.0", "2023-01-01", "old = 1")
    shop.publish("lib", "2.0", "2024-01-01")
    shop.publish("app", "1.0", "2023-02-01", "from lib import old", ["lib"])
    return write(bench.home / "repository/requirements.txt", "app==1.0\n")


def installed(prefix):
    return {info.stem for info in prefix.glob("lib/*/site-packages/*.dist-info")}


def test_what_is_unpinned_comes_from_the_day_of_the_pins(bench, requirements):
    prefix = bench.home / "repository/.venv"
    assert bench.doctor("onboard", requirements, "--prefix", prefix, "--yes").status == 0
    assert {"app-1.0", "lib-1.0"} <= installed(prefix)
    subprocess.run([prefix / "bin/python", "-B", "-c", "import app"], check=True)
    assert bench.doctor("undo", "--yes").status == 0 and not prefix.exists()


def test_the_lock_gives_the_next_machine_the_same_versions(shop, bench, requirements):
    first, second = bench.home / "first", bench.home / "second"
    assert bench.doctor("onboard", requirements, "--prefix", first, "--yes").status == 0
    shop.publish("lib", "1.1", "2023-01-15", "old = 1")
    result = bench.doctor("onboard", requirements, "--prefix", second, "--lock", first / "pylock.toml", "--yes")
    assert result.status == 0 and installed(second) == installed(first)


def test_an_environment_that_is_not_right_is_kept_with_the_next_step(shop, bench, requirements):
    shop.publish("app", "1.1", "2023-03-01", "from lib import never_there", ["lib"])
    write(requirements, "app==1.1\n")
    result = bench.doctor("onboard", requirements, "--prefix", bench.home / "new", "--yes")
    assert result.status == 1 and "never_there" in result.text and "doctor fix --python" in result.text
    assert "app-1.1" in installed(bench.home / "new")


def onboard(bench, source, *arguments):
    return bench.doctor("onboard", source, "--prefix", bench.home / "new", "--yes", *arguments)


def test_a_stated_day_before_all_releases_is_not_claimed_to_be_met(bench, requirements):
    write(requirements, "lib\n")
    assert "nothing so old of lib" in onboard(bench, requirements, "--as-of", "2001-01-01").text


def test_a_stated_day_wins_over_the_pins(shop, bench, requirements):
    shop.publish("lib", "1.1", "2023-06-01", "old = 1")
    assert onboard(bench, requirements, "--as-of", "2023-06-01").status == 0
    assert "lib-1.1" in installed(bench.home / "new")


def test_the_day_moves_on_to_what_the_index_still_has(shop, bench, requirements):
    shop.publish("late", "2.0", "2025-12-01")  # uploaded again
    shop.publish("late", "3.0", "2023-05-01")
    shop.publish("late", "4.0", "2025-05-01")
    write(requirements, "app==1.0\nlate\n")
    report = bench.json("onboard", requirements, "--dry-run")
    assert report["as_of"] == "2023-05-02" and "late==3.0" in report["actions"][0]["pip"]


def test_a_pin_that_the_index_has_deleted_gets_the_next_release(shop, bench, requirements):
    shop.publish("tqdm", "4.1", "2023-02-01")
    shop.publish("tqdm", "5.0", "2025-02-01")
    write(requirements, "tqdm==4.0\nlib==1.0\n")
    report = bench.json("onboard", requirements, "--dry-run")
    assert "tqdm==4.1" in report["actions"][0]["pip"] and any("tqdm==4.0" in note for note in report["notes"])
    write(requirements, "app==0.9\n")  # it may be a private package
    assert not bench.json("onboard", requirements, "--dry-run")["actions"]


def test_a_directory_gets_what_its_code_imports_in_its_own_venv(shop, bench, requirements):
    shop.publish("tqdm", "4.0", "2023-01-01")
    write(requirements.parent / "train.py", "import app, tqdm\n")
    assert bench.doctor("onboard", requirements.parent, "--yes").status == 0
    assert {"app-1.0", "tqdm-4.0"} <= installed(requirements.parent / ".venv")


def test_a_directory_with_nothing_to_install_is_refused(bench):
    result = onboard(bench, write(bench.home / "empty/a.py", "import os\n").parent)
    assert result.status == 2 and "asks for no package" in result.text


def planned(bench, code, *flags):
    script = write(bench.home / "paper/train.py", f"import tqdm\n{code}\n")
    report = bench.json("onboard", script.parent, "--dry-run", *flags)
    return report["actions"][0]["pip"], " ".join(report["notes"])


@pytest.fixture
def namesakes(shop, requirements):
    shop.publish("tqdm", "4.0", "2023-01-01")
    for name, day in (("rare-graphs", "2023-01-01"), ("settings", "2023-01-01"), ("brand-new", f"{date.today()}")):
        shop.publish(name, "1.0", day, "class Graph: ...")
    return shop


@pytest.mark.parametrize("code", ["from rare_graphs import Graph", "import rare_graphs as rg\nrg.Graph()"])
def test_a_package_that_only_its_name_and_files_vouch_for_is_risky(bench, namesakes, code):
    pins, notes = planned(bench, code)
    assert "rare-graphs==1.0" not in pins and "rare-graphs 1.0" in notes and "--risky adds it" in notes
    assert "rare-graphs==1.0" in planned(bench, code, "--risky")[0]


@pytest.mark.parametrize(
    "code",
    [
        "from rare_graphs import load_my_data",
        "import rare_graphs",
        "from settings import Graph",
        "from brand_new import Graph",
    ],
)
def test_a_namesake_that_does_not_suit_is_never_taken(bench, namesakes, code):
    pins, notes = planned(bench, code, "--risky")
    assert {pin.partition("=")[0] for pin in pins} == {"tqdm", "pip"} and "No package is known" in notes
    assert not [request for request in namesakes.index.requests if "settings" in request]


def test_a_listed_package_may_be_what_provides_an_unknown_module(bench, namesakes):
    namesakes.index.add("our-graphs", "1.0", "2023-01-01", {"rare_graphs/__init__.py": "Graph = 1"})
    write(bench.home / "paper/requirements.txt", "our-graphs\n")
    assert "rare-graphs==1.0" not in planned(bench, "from rare_graphs import Graph", "--risky")[0]


def test_a_package_that_fails_on_the_planned_python_gets_an_older_one(shop, bench, requirements):
    write(requirements, "lib\n")
    bench.environ["PYENV_ROOT"] = os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv")
    plan = bench.doctor("onboard", requirements, "--dry-run", "--", "python")
    planned_python = re.search(r"Python 3\.(\d+) suits", plan.text)[1]
    if not any(numbers(python) < (3, int(planned_python)) for python in installed_pythons(bench.environ)):
        pytest.skip("no older Python is installed")
    shop.publish("picky", "1.0", "2023-01-01", f"import sys\nassert sys.version_info.minor < {planned_python}")
    write(requirements, "picky\n")
    result = onboard(bench, requirements, "--", "python", "-c", "import picky")
    assert result.status == 0 and "older one was taken" in " ".join(result.text.split())


def test_the_command_is_the_judge_and_the_lock_holds_what_it_chose(shop, bench, requirements):
    write(requirements, "lib\n")
    script = write(requirements.parent / "train.py", "from lib import old\n")
    assert onboard(bench, requirements, "--", "python", script).status == 0
    assert "lib-1.0" in installed(bench.home / "new") and "lib-1.0" in (bench.home / "new/pylock.toml").read_text()
    assert bench.doctor("undo", "--yes").status == 0 and not (bench.home / "new").exists()


def test_the_search_does_not_move_a_pin_of_the_repository(shop, bench, requirements):
    write(requirements, "lib==2.0\n")
    result = onboard(bench, requirements, "--", "python", write(bench.home / "train.py", "from lib import old\n"))
    assert result.status == 1 and "rule out" in result.text and "lib-2.0" in installed(bench.home / "new")


def test_metadata_that_installers_now_refuse(shop, bench, requirements):
    shop.publish("app", "1.1", "2023-03-01", "from lib import old", ["lib (>=1.0.*)"])
    write(requirements, "app==1.1\n")
    assert onboard(bench, requirements).status == 0
    assert {"app-1.1", "lib-1.0"} <= installed(bench.home / "new")


def test_a_freeze_from_conda(bench, requirements):
    write(requirements, "app==1.0\nlib @ file:///tmp/build/80754af9/lib_1614/work\nmkl-fft==1.3.0\n")
    result = onboard(bench, requirements)
    assert result.status == 0 and "left out" in result.text and "lib-1.0" in installed(bench.home / "new")


def test_an_environment_that_drifted_from_its_lock_says_how(shop, bench, requirements):
    assert onboard(bench, requirements).status == 0
    assert onboard(bench, requirements).status == 0
    bench.python = bench.home / "new/bin/python"
    shop.install("lib==2.0")
    result = onboard(bench, requirements, "--lock", bench.home / "new/pylock.toml")
    assert result.status == 1 and "lib: the lock has 1.0, and the environment 2.0" in result.text


def test_a_pin_that_changed_since_is_not_called_installed(bench, requirements):
    assert onboard(bench, requirements).status == 0
    write(requirements, "app==1.0\nlib==2.0\n")
    result = onboard(bench, requirements)
    assert result.status == 1 and "asks for lib==2.0, and the lock has 1.0" in result.text


@pytest.fixture
def legacy(shop, bench, requirements):
    """A source archive, whose build tool comes from the index."""
    shop.publish_legacy()
    shop.publish("tool", "2.0", "2026-06-01", "raise SystemExit('no longer supported')")
    write(requirements, "app==1.0\nlegacy==1.0\n")
    return requirements


def test_an_archive_is_built_with_the_tools_of_its_day_in_the_sandbox(shop, bench, legacy):
    require_sandbox(bench.root / "probe", bench.environ)
    shop.publish("tool", "1.0", "2023-01-01", BACKEND.format(trace=str(bench.home / "trace")))
    assert onboard(bench, legacy).status == 0
    assert "legacy-1.0" in installed(bench.home / "new") and not (bench.home / "trace").exists()


def test_a_failed_build_costs_only_its_own_package(bench, legacy):
    result = onboard(bench, legacy)
    assert result.status == 1 and "building legacy" in result.text and "app-1.0" in installed(bench.home / "new")
    assert bench.doctor("undo", "--yes").status == 0 and not (bench.home / "new").exists()


def test_a_command_that_cannot_start_leaves_word_of_the_environment(bench, requirements):
    write(requirements, "lib\n")
    result = onboard(bench, requirements, "--", "no-such-program")
    assert result.status == 2 and "is kept; `doctor undo 1` removes it" in result.text
