"""The real uv, against a local index."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from hashlib import sha256

import pytest
from msgspec.structs import replace

from doctor.model.errors import InputError
from doctor.packages.index.failures import IndexUnreachable
from doctor.packages.index.settings import IndexSettings, read_index_settings
from doctor.packages.platforms import Platform
from doctor.packages.solving.solver import Held, NoSolution, SolveRequest
from doctor.packages.solving.uv import UvSolver
from tests.support.index import served_index, unreachable_index


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with served_index(tmp_path_factory.mktemp("index")) as index:
        index.add("app", "1.0", "2022-01-10", requires=["core>=1", "colors; sys_platform == 'win32'"])
        index.add("colors", "1.0", "2020-01-01")
        for version, day in (("1.0", "2021-01-01"), ("1.5", "2022-01-01"), ("2.0", "2024-01-01")):
            index.add("core", version, day)
        for file in index.files["core"]:  # or uv would fetch each wheel for its hash
            file["hashes"] = {"sha256": sha256((index.directory / file["filename"]).read_bytes()).hexdigest()}
        index.files["old"] = [{"filename": "old-1.0.tar.gz", "url": "/old-1.0.tar.gz", "hashes": {}}]
        yield index


def solver_of(index, **options):
    return UvSolver(settings=IndexSettings(**options), environ=index.environ())


def solved(index, *requirements, **options):
    return solver_of(index).solve(SolveRequest(requirements=requirements, **options))


@pytest.mark.parametrize(
    ("options", "pins"),
    [
        ({}, "app==1.0 core==2.0"),
        ({"as_of": datetime(2022, 2, 1, tzinfo=timezone.utc)}, "app==1.0 core==1.5"),
        ({"constraints": ("core<1.5",)}, "app==1.0 core==1.0"),
        ({"preferences": ("core==1.5", "unused==1")}, "app==1.0 core==1.5"),
        ({"held": (Held("core", "1.2+private"),)}, "app==1.0"),
        ({"held": (Held("core", "not a version"),)}, "app==1.0"),
        ({"held": (Held("private", "1", ("core<2",)),)}, "app==1.0 core==1.5"),
        ({"held": (Held("private", "1", ("core!=1.5",)),), "as_of": datetime(2023, 1, 1)}, "app==1.0 core==1.0"),
        ({"overrides": ("core==1.0",)}, "app==1.0 core==1.0"),
        ({"with_dependencies": False}, "app==1.0"),
        ({"platform": Platform(system="windows", python="3.9")}, "app==1.0 colors==1.0 core==2.0"),
    ],
)
def test_versions_follow_the_request(index, options, pins):
    assert [package.pin for package in solved(index, "app", **options)] == pins.split()


def test_a_solution_has_addresses_sizes_and_dates(index):
    app, core = solved(index, "app")
    assert app.requires == ("core",)
    assert core.file.url.endswith("/core-2.0-py3-none-any.whl")
    assert core.size == (index.directory / "core-2.0-py3-none-any.whl").stat().st_size
    assert core.uploaded == datetime(2024, 1, 1, 12, tzinfo=timezone.utc)


def test_a_page_that_was_just_fetched_is_not_fetched_again(index):
    solved(index, "app")
    index.requests.clear()
    solver = replace(solver_of(index), listed=frozenset({"app", "core"}))
    assert solver.solve(SolveRequest(requirements=("core<2",), with_dependencies=False))[0].version == "1.5"
    assert not index.requests
    # The cache has the metadata of core 2.0 alone, which must not decide the choice.
    assert solver.solve(SolveRequest(requirements=("core",), resolution="lowest"))[0].version == "1.0"


def test_threads_share_a_solver(index):
    requests = [SolveRequest(requirements=("core",), held=(Held("own", "1", (f"core<={v}",)),)) for v in (1, 1.5, 2)]
    with ThreadPoolExecutor() as pool:
        assert [core.version for (core,) in pool.map(solver_of(index).solve, requests)] == ["1.0", "1.5", "2.0"]


def test_a_held_package_does_not_give_way(index):
    with pytest.raises(NoSolution, match="core"):
        solved(index, "app", held=(Held("core", "0.5"),))


def test_the_index_of_the_users_project_is_asked(index, tmp_path):
    with served_index(tmp_path / "own") as own:
        own.add("private", "1.0")
        (tmp_path / "pyproject.toml").write_text(f'[[tool.uv.index]]\nurl = "{own.url}"\n')
        solver = UvSolver(
            settings=read_index_settings(index.environ(), project=str(tmp_path), prefer_uv=True),
            environ=index.environ(),
        )
        solution = solver.solve(SolveRequest(requirements=("private",)))
    assert [package.pin for package in solution] == ["private==1.0"]


def test_a_contradiction_is_explained(index):
    with pytest.raises(NoSolution, match=r"app depend on core>=1.* you require app"):
        solved(index, "app", "core<1")


def test_a_source_package_is_never_fetched(index):
    with pytest.raises(NoSolution) as failure:
        solved(index, "old")
    assert failure.value.source_only == ("old",)
    assert "/old-1.0.tar.gz" not in index.requests


@pytest.mark.parametrize("line", ["core >>> 1", "--no-index", "core\n--no-index"])
def test_a_line_that_is_no_requirement_is_bad_input(index, line):
    with pytest.raises(InputError):
        solved(index, line)


def test_no_network_is_told_from_no_solution_and_shows_no_password(index):
    with unreachable_index() as url, pytest.raises(IndexUnreachable) as failure:
        solver_of(index, index_url=url.replace("://", "://ada:hunter2@")).solve(SolveRequest(requirements=("core",)))
    assert "hunter2" not in str(failure.value)


def test_pips_extra_index_offers_its_versions_and_hides_no_others(index, tmp_path):
    with served_index(tmp_path / "extra") as extra:
        extra.add("core", "1.1")
        extra.add("private", "1.0")
        environ = index.environ() | {"PIP_EXTRA_INDEX_URL": extra.url, "PIP_FIND_LINKS": str(tmp_path / "gone")}
        solver = UvSolver(settings=read_index_settings(environ), environ=environ)
        solution = solver.solve(SolveRequest(requirements=("core", "private")))
    assert [package.pin for package in solution] == ["core==2.0", "private==1.0"]


@pytest.mark.parametrize("variable", ["PIP_CONSTRAINT", "UV_CONSTRAINT"])
@pytest.mark.parametrize("prefer_uv", [False, True])
def test_the_users_constraint_files_hold_beside_the_requests_own(index, tmp_path, variable, prefer_uv, monkeypatch):
    (tmp_path / "limits.txt").write_text("core!=1.5\n")
    monkeypatch.chdir(tmp_path)
    environ = index.environ() | {variable: "limits.txt"}
    settings = read_index_settings(environ, prefer_uv=prefer_uv)
    request = SolveRequest(requirements=("core",), constraints=("core<2",))
    assert UvSolver(settings=settings, environ=environ).solve(request)[0].version == "1.0"


def test_pips_files_override_each_other_in_pips_order(fs):
    fs.create_file("/etc/pip.conf", contents="[global]\nindex-url = http://system\ncert = /ca.pem\n")
    user = "\ufeff[install]\r\nExtra_Index_URL =\r\n  http://a/%20\r\n  http://b\r\n[global]\r\nindex-url = http://user\r\n"
    fs.create_file("/home/ada/.config/pip/pip.conf", contents=user, encoding="utf-8")
    fs.create_file("/env/pip.conf", contents="[global]\nindex-url = http://site\nextra-index-url = http://c\n")
    home = {"HOME": "/home/ada"}
    assert read_index_settings(home).index_url == "http://user"
    settings = read_index_settings(home, prefix="/env")
    assert (settings.index_url, settings.cert) == ("http://site", "/ca.pem")
    assert settings.extra_index_urls == ("http://a/%20", "http://b")
    assert read_index_settings(home | {"PIP_INDEX_URL": "http://set"}, prefix="/env").index_url == "http://set"
    assert read_index_settings(home | {"PIP_CONFIG_FILE": "/dev/null"}).index_url is None


def test_a_uv_project_keeps_its_own_index(fs):
    fs.create_file("/paper/pyproject.toml", contents='[[tool.uv.index]]\nurl = "http://project"\n')
    environ = {"HOME": "/home/ada", "PIP_INDEX_URL": "http://pip"}
    assert read_index_settings(environ, project="/paper/src", prefer_uv=True).index_url is None
    assert read_index_settings(environ, project="/other", prefer_uv=True).index_url == "http://pip"


def test_a_broken_pip_conf_is_named(fs):
    fs.create_file("/etc/pip.conf", contents="index-url = http://ada:hunter2@host\n")
    with pytest.raises(InputError, match=r"/etc/pip\.conf") as failure:
        read_index_settings({"HOME": "/home/ada"})
    assert "hunter2" not in str(failure.value)
