"""The search for versions, on small wheels in a local index. The judge is a real import in a new process."""

import pytest

from tests.support.index import unreachable_index
from tests.support.repairs import write


@pytest.mark.parametrize("dated", [True, False])
def test_the_dependency_moves_to_the_nearest_release_that_works(shop, bench, dated):
    shop.drifted(dated)
    before = bench.state()
    report = bench.json("fix", "--python", bench.python, "--yes")
    assert shop.versions() == {"app": "1.0", "lib": "1.5"} and not bench.really() and not shop.leftovers()
    assert report["findings"] == [] and report["repair"] and "a real load of app 1.0" in report["proof"]
    assert bench.doctor("undo", "--yes").status == 0 and bench.state() == before


def test_only_the_plan_that_was_shown_is_applied(shop, bench):
    shop.drifted()
    before = bench.state()
    shown = bench.json("fix", "--python", bench.python, "--dry-run")["plan_id"]
    assert bench.state() == before
    shop.publish("lib", "1.5.1", "2023-06-15", "old = 1")
    bench.environ["DOCTOR_NO_CACHE"] = "1"
    result = bench.fix("--yes", "--plan", shown)
    assert result.status == 1 and f"not {shown}" in result.text and bench.state() == before
    shown = bench.json("fix", "--python", bench.python, "--dry-run")["plan_id"]
    assert bench.fix("--yes", "--plan", shown).status == 0 and shop.versions()["lib"] == "1.5.1"


def test_a_dependency_that_objects_follows_and_all_others_stay(shop, bench):
    shop.publish("lib", "1.0", "2023-01-01", "old = 1", ["base"])
    shop.publish("lib", "2.0", "2024-01-01", "", ["base"])
    for version, day in (("1.0", "2023-01-01"), ("2.0", "2024-01-01")):
        shop.publish("base", version, day)
        shop.publish("helper", version, day, "", [f"lib>={version}"])
    shop.publish("app", "1.0", "2023-02-01", "import helper\nfrom lib import old", ["lib", "helper"])
    shop.install("app==1.0", "lib==2.0", "helper==2.0", "base==2.0")
    assert bench.fix("--yes").status == 0
    assert shop.versions() == {"app": "1.0", "lib": "1.0", "helper": "1.0", "base": "2.0"}


def test_a_package_that_must_follow_goes_no_further_back_than_the_day(shop, bench):
    shop.publish("helper", "0.1", "2019-01-01", "")  # so old that it limits nothing
    for version, day, code in (("1.0", "2023-01-01", "old = 1"), ("2.0", "2024-01-01", "")):
        shop.publish("lib", version, day, code)
        shop.publish("base", version, day)
        shop.publish("helper", version, day, "", [f"lib>={version}", f"base=={version}"])
    shop.publish("app", "2.0", "2024-01-01")
    shop.publish("app", "1.0", "2023-02-01", "import helper\nfrom lib import old", ["lib", "helper"])
    shop.install("app==1.0", "lib==2.0", "helper==2.0", "base==2.0")
    assert bench.fix("--yes").status == 0
    assert shop.versions() == {"app": "1.0", "lib": "1.0", "helper": "1.0", "base": "1.0"}


def test_a_dependency_whose_releases_of_that_day_are_deleted_takes_its_first(shop, bench):
    for version, day, code in (("1.5", "2024-06-01", "old = 1"), ("2.0", "2025-01-01", "")):
        shop.publish("lib", version, day, code)
    shop.publish("app", "1.0", "2023-02-01", "from lib import old", ["lib"])
    shop.publish("app", "2.0", "2025-02-01", "import lib", ["lib"])
    shop.install("app==1.0", "lib==2.0")
    result = bench.fix("--yes", "--verbose")
    assert shop.versions() == {"app": "1.0", "lib": "1.5"} and "Trying the versions of February 2023" in result.text


def test_a_dependency_that_its_dependent_rules_out_moves_and_the_dependent_stays(shop, bench):
    for version, day in (("1.0", "2021-01-01"), ("2.0", "2024-01-01")):
        shop.publish("base", version, day, f"v{version[0]} = 1")
        shop.publish("lib", version, day, f"from base import v{version[0]}", [f"base=={version}"])
        shop.publish("app", version, day, "import lib", [f"lib>={version}", f"base>={version}"])
    shop.install("app==2.0", "lib==1.0", "base==2.0")
    assert bench.fix("--yes", "--risky", "--", bench.python, shop.script("import lib")).status == 0
    assert shop.versions() == {"app": "2.0", "lib": "2.0", "base": "2.0"}


def test_a_private_packages_constraint_holds_so_the_package_itself_moves_as_a_risky_cure(shop, bench):
    shop.drifted()
    write(bench.site / "inhouse/__init__.py")
    bench.register("inhouse", "0.1", "inhouse", requires=["lib>=1.8"])
    withheld = bench.fix("--yes").text
    assert "add --risky" in withheld and shop.versions()["app"] == "1.0"
    assert "Possible cure: Install" in withheld and "Or:" not in withheld
    assert bench.fix("--yes", "--risky").status == 0
    assert shop.versions() == {"app": "2.0", "lib": "1.9", "inhouse": "0.1"}


def test_a_cure_that_would_break_another_package_is_passed_over(shop, bench):
    shop.drifted()
    shop.publish(
        "other", "1.0", "2023-10-01", "import importlib.metadata as m\n1 / (m.version('lib') != '1.5')", ["lib"]
    )
    shop.install("other==1.0")
    assert bench.fix("--yes").status == 0
    assert shop.versions()["lib"] == "1.4" and not bench.really("import app, other")


def test_live_cures_what_only_a_real_import_shows(shop, bench):
    shop.publish("lib", "1.0", "2023-01-01", "def make(proxies=None): pass")
    shop.publish("lib", "2.0", "2024-01-01", "def make(): pass")
    shop.publish("app", "1.0", "2023-02-01", "import lib\nlib.make(proxies=1)", ["lib"])
    shop.install("app==1.0", "lib==2.0")
    assert "nothing to repair" in bench.fix("--yes").text
    assert bench.fix("--yes", "--live").status == 0 and shop.versions() == {"app": "1.0", "lib": "1.0"}


def test_an_undeclared_dependency_comes_from_the_table(shop, bench):
    shop.index.add("pyyaml", "6.0", "2023-01-01", {"yaml/__init__.py": ""})
    shop.publish("yaml", "9.9", "2023-01-01")
    shop.publish("app", "1.0", "2023-02-01", "import yaml")
    shop.install("app==1.0")
    assert bench.fix("--yes").status == 0 and shop.versions() == {"app": "1.0", "pyyaml": "6.0"}


def test_a_dependency_that_another_package_stopped_bringing_comes_back(shop, bench):
    shop.publish("tool", "1.0", "2023-01-01")
    shop.publish("lib", "1.0", "2023-01-01", "", ["tool"])
    shop.publish("lib", "2.0", "2024-01-01")
    shop.publish("app", "1.0", "2023-02-01", "import tool", ["lib"])
    shop.install("app==1.0", "lib==2.0")
    assert bench.fix("--yes").status == 0 and shop.versions() == {"app": "1.0", "lib": "2.0", "tool": "1.0"}


@pytest.mark.parametrize("requires", [[], ["labtools @ file:///srv/checkouts/labtools"]])
def test_a_namesake_on_the_index_is_never_installed(shop, bench, requires):
    shop.publish("labtools", "9.9", "2023-01-01")
    write(bench.site / "app/__init__.py", "import labtools")
    bench.register("app", "1.0", "app", requires=requires)
    result = bench.fix("--yes", "--risky")
    assert result.status == 1 and shop.versions() == {"app": "1.0"}
    assert ("file:///srv/checkouts/labtools" if requires else "No package is known to provide") in result.text
    assert not [request for request in shop.index.requests if "labtools" in request]


def test_a_search_that_finds_nothing_says_what_it_tried(shop, bench):
    shop.publish("lib", "1.0", "2023-01-01")
    shop.publish("lib", "2.0", "2024-01-01")
    shop.publish("app", "1.0", "2023-02-01", "from lib import never", ["lib"])
    shop.install("app==1.0", "lib==2.0")
    before = bench.state()
    result = bench.fix("--yes", "--risky")
    assert result.status == 1 and "Tried lib 1.0: " in result.text and bench.state() == before


def test_the_download_budget_is_kept(shop, bench):
    shop.drifted()
    shop.index.requests.clear()
    result = bench.fix("--yes", "--risky", "--max-download", "0")
    assert result.status == 1 and "more than the budget" in result.text and shop.versions()["lib"] == "1.9"


def test_without_an_index_nothing_changes_and_nothing_is_left(shop, bench):
    shop.drifted()
    before = bench.state()
    with unreachable_index() as address:
        bench.environ |= {"PIP_INDEX_URL": address, "UV_DEFAULT_INDEX": address}
        result = bench.fix("--yes")
    assert result.status == 1 and "cannot be reached" in result.text
    assert bench.state() == before and not shop.leftovers()


def test_a_frameworks_own_index_that_is_closed_does_not_end_the_search(shop, bench, monkeypatch):
    for version, day, code in (("1.0", "2023-01-01", "old = 1"), ("2.0", "2024-01-01", "")):
        shop.publish("lib", version, day, code)
        shop.publish("torchaudio", f"{version}+cpu", day)
    code = "import lib, torchaudio\nif not hasattr(lib, 'old'):\n    torchaudio.gone"
    shop.publish("app", "1.0", "2023-02-01", code, ["lib", "torchaudio"])
    shop.install("app==1.0", "lib==2.0", "torchaudio==2.0+cpu")
    with unreachable_index() as address:
        monkeypatch.setattr("doctor.knowledge.builds._PYTORCH_INDEX", address)
        result = bench.fix("--yes", "--risky", "--live")
    assert result.status == 0, result.text
    assert shop.versions() == {"app": "1.0", "lib": "1.0", "torchaudio": "2.0+cpu"}


def test_a_misspelled_module_is_never_offered_for_install(shop, bench):
    shop.publish("lightning", "1.0")
    shop.install("lightning==1.0")
    result = bench.fix("--yes", "--", bench.python, shop.script("import lightening"))
    assert result.status == 1 and "misspelling of lightning" in result.text and "pip install" not in result.text
