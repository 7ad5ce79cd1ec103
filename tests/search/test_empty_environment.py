"""A program whose packages are not installed."""

import pytest
from msgspec.structs import replace

from doctor.knowledge.modules import Provider
from doctor.model.gpu import Gpu
from doctor.rules.imports.absent import requirement_of
from doctor.search.budget import Budget, Spending
from doctor.search.choosing.catalog import Catalog
from doctor.search.choosing.resolver import Resolver
from doctor.search.choosing.space import space_of
from doctor.search.sources import open_sources
from doctor.system.scratch import scratch_space
from tests.support.bench import driver
from tests.support.repairs import write
from tests.support.sandboxes import require_sandbox
from tests.support.shop import BACKEND

IMPORTS = "import yaml\nfrom google.cloud import storage\nfrom google.cloud import bigquery\n"
NEEDED = {"pyyaml": "6.0", "google_cloud_storage": "2.0", "google_cloud_bigquery": "3.0"}


@pytest.fixture
def index(shop):
    shop.index.add("pyyaml", "6.0", "2023-01-01", {"yaml/__init__.py": ""})
    shop.index.add("google-cloud-storage", "2.0", "2023-01-01", {"google/cloud/storage/__init__.py": ""})
    shop.index.add("google-cloud-bigquery", "3.0", "2023-01-01", {"google/cloud/bigquery/__init__.py": ""})
    for name in ("google", "utils", "datasets"):
        shop.publish(name, "1.0", "2023-01-01")
    return shop


@pytest.mark.parametrize(("rest", "status"), [("", 0), ("raise SystemExit('give me a data set')", 1)])
def test_a_command_gets_all_its_packages_in_one_repair(index, bench, rest, status):
    before = bench.state()
    result = bench.fix("--yes", "--", bench.python, index.script(IMPORTS + rest))
    assert (result.status, index.versions()) == (status, NEEDED), result.text
    assert bench.doctor("undo", "--yes").status == 0 and bench.state() == before


@pytest.mark.parametrize("module", ["utils", "google", "datasets"])
def test_a_name_that_may_be_the_users_own_is_never_asked_for(index, bench, module):
    write(bench.home / "project/setup.py", "")
    write(bench.home / "project/src/datasets.py", "")
    result = bench.fix("--yes", "--", bench.python, write(bench.home / "project/train.py", f"import {module}"))
    assert result.status == 1 and f"install {module}" not in result.text.lower()
    assert not [request for request in index.index.requests if module in request]


def test_a_framework_comes_as_the_build_for_the_card(shop):
    for version in ("2.10.0", "2.11.0"):  # the second is for CUDA 13
        shop.publish("torch", version, "2026-01-01")
    shop.publish("timm", "1.0", "2026-01-01", "", ["torch"])
    snapshot = replace(shop.bench.snapshot(), driver=driver("570.86", "12.8", Gpu(0, "RTX 4090", (8, 9))))
    with scratch_space() as scratch:
        solver, _ = open_sources(snapshot, shop.bench.environ, scratch, Spending(Budget()))
        changes = Resolver(space_of(snapshot), Catalog(solver)).resolve({"timm": ""}, kept=())
    assert [package.pin for package in changes] == ["timm==1.0", "torch==2.10.0"]
    assert requirement_of(Provider("jax"), snapshot).startswith("jax[cuda12]==")


def test_a_script_gets_the_known_ones_without_being_run(index, bench):
    result = bench.fix("--yes", index.script(f"{IMPORTS}import utils\n"))
    assert (result.status, index.versions()) == (1, NEEDED), result.text


def test_a_namesake_is_tried_only_with_risky(index, bench):
    index.publish("rare-graphs", "1.0", "2023-01-01", "class Graph: ...")
    script = index.script("import yaml\nfrom rare_graphs import Graph")
    assert bench.fix("--yes", "--", bench.python, script).status == 1
    assert not [request for request in index.index.requests if "rare" in request]
    result = bench.fix("--yes", "--risky", "--", bench.python, script)
    assert (result.status, index.versions()) == (0, {"pyyaml": "6.0", "rare_graphs": "1.0"}), result.text
    assert "stranger's" in result.text


def test_no_trial_waits_for_the_compiling_of_an_older_releases_dependency(shop, bench):
    require_sandbox(bench.root / "probe", bench.environ)
    write(bench.root / "legacy-1.0/kernel.c")
    write(bench.root / "legacy-1.0/meson.build")
    shop.publish_legacy()
    shop.publish("tool", "1.0", "2023-01-01", BACKEND.format(trace=str(bench.home / "trace")))
    shop.publish("tqdm", "4.0", "2023-01-01", "import legacy", ["legacy"])
    shop.publish("tqdm", "5.0", "2026-01-01", "raise ImportError")
    shop.install("tqdm==5.0")
    result = bench.fix("--yes", "--risky", "--", bench.python, shop.script("import tqdm"))
    assert result.status == 1 and shop.versions() == {"tqdm": "5.0"}


def test_a_dependency_without_a_wheel_is_built_in_the_sandbox_and_is_risky(shop, bench):
    require_sandbox(bench.root / "probe", bench.environ)
    shop.publish_legacy()
    shop.publish("tool", "1.0", "2023-01-01", BACKEND.format(trace=str(bench.home / "trace")))
    shop.publish("tqdm", "4.0", "2023-01-01", "import legacy", ["legacy"])
    command = ("--", bench.python, shop.script("import tqdm"))
    result = bench.fix("--yes", *command)
    assert result.status == 1 and "--risky" in result.text and not (bench.home / "trace").exists(), result.text
    assert bench.fix("--yes", "--risky", *command).status == 0 and shop.versions() == {"tqdm": "4.0", "legacy": "1.0"}


def test_a_name_that_an_added_package_lacks_is_not_blamed_on_the_program(index, bench):
    result = bench.fix("--yes", "--", bench.python, index.script("import yaml\nfrom yaml import gone"))
    assert result.status == 1 and "imports no installed package" not in " ".join(result.text.split())


def test_a_namesake_stays_while_the_search_goes_back(shop, bench):
    for version, day, code in (("3.0", "2019-01-01", "old = 1"), ("4.0", "2023-01-01", "")):
        shop.publish("tqdm", version, day, code)
    shop.publish("rare-graphs", "1.0", "2023-06-01", "from tqdm import old as Graph")
    result = bench.fix("--yes", "--risky", "--", bench.python, shop.script("from rare_graphs import Graph"))
    assert (result.status, shop.versions()) == (0, {"tqdm": "3.0", "rare_graphs": "1.0"}), result.text
