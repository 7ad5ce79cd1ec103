import hashlib
import itertools
import json
import shutil
from datetime import datetime

import pytest

from doctor import api
from doctor.repair import journal
from tests.support.repairs import make_wheel, struck_at, undo_latest, write

YESTERDAY = {"app": "1.0", "lib": "1.0"}


def break_it(user):
    user.run("install", "app", "lib==1.0")
    user.backdate()
    user.doctor("diagnose")
    user.run("install", "plot")
    assert user.bench.really()


def test_the_whole_contract(either):
    break_it(either)
    bench, broken = either.bench, either.bench.state()
    assert "remove plot install lib==1.0" in either.doctor("restore", "--dry-run").text and bench.state() == broken
    result = either.doctor("restore", "--yes")
    assert result.status == 0 and "a real load of app 1.0" in result.text, result.text
    assert either.shop.versions() == YESTERDAY and not bench.really()
    assert (bench.site / "lib-1.0.dist-info/INSTALLER").read_text().strip() == either.installer
    assert "the doctor's repair 1: moved lib 2.0 to 1.0; removed plot 1.0" in either.doctor("changes").text
    restored = bench.state()
    assert either.doctor("restore", "--yes").status == 0 and bench.state() == restored
    assert bench.doctor("undo", "--yes").status == 0 and bench.state() == broken
    assert "undo of repair 1: installed plot 1.0, which moved lib 1.0 to 2.0" in either.doctor("changes").text


def test_the_first_time_it_goes_back_to_an_estimate(either):
    either.run("install", "app", "lib==1.0")
    either.backdate(datetime(2023, 3, 1).timestamp())
    either.run("install", "plot")
    result = either.doctor("restore", "--yes")
    assert "these are estimated" in result.text and either.shop.versions() == YESTERDAY, result.text


def test_back_to_a_time(user):
    break_it(user)
    user.doctor("diagnose")
    user.run("install", "tool")
    assert "no state of that time" in user.doctor("restore", "--yes", "--to", "2020-01-01").text
    assert user.doctor("restore", "--yes", "--to", "Yesterday").status == 0 and user.shop.versions() == YESTERDAY


def test_the_only_install_is_not_taken_back(user):
    user.run("install", "tool")
    assert user.doctor("restore", "--yes").status == 1 and user.shop.versions() == {"tool": "1.0"}


def test_a_build_is_restored_and_not_its_plain_twin(either):
    for version in ("3.0", "3.0+cu126"):
        either.shop.publish("tool", version)
    for wanted, other in itertools.permutations(("3.0", "3.0+cu126")):
        either.run("install", f"tool==={other}")
        freeze = write(either.bench.root / "freeze.txt", f"# saved\r\nTool=={wanted}\r\n")
        result = either.doctor("restore", freeze, "--yes")
        assert either.shop.versions() == {"tool": wanted}, result.text


def test_a_colleagues_snapshot(user):
    user.run("install", "app", "lib==1.0")
    user.doctor("snapshot", "-o", user.bench.root / "theirs.json")
    user.run("install", "plot", "tool")
    assert user.doctor("restore", user.bench.root / "theirs.json", "--yes").status == 0
    assert user.shop.versions() == YESTERDAY


def test_a_lock_gets_its_own_file_where_the_index_has_none(user):
    user.shop.publish("private", "1.0")
    del user.shop.index.files["private"]
    lock = 'lock-version = "1.0"\ncreated-by = "test"\n'
    for name in ("private", "tool"):
        wheel = user.shop.index.directory / f"{name}-1.0-py3-none-any.whl"
        file = f'url = "{wheel.as_uri()}", hashes = {{ sha256 = "{hashlib.sha256(wheel.read_bytes()).hexdigest()}" }}'
        lock += f'[[packages]]\nname = "{name}"\nversion = "1.0"\nwheels = [{{ {file} }}]\n'
    user.run("install", "lib")
    result = user.doctor("restore", write(user.bench.root / "pylock.toml", lock), "--yes")
    assert user.shop.versions() == {"private": "1.0", "tool": "1.0"} and "install tool==1.0" in result.text


def test_a_lock_is_not_served_other_code_under_the_same_name(user):
    make_wheel(user.bench.root, "tool", "1.0", {"tool/__init__.py": "ours = 1"})
    wheel = user.bench.root / "tool-1.0-py3-none-any.whl"
    user.shop.index.files["tool"][0]["hashes"] = {"sha256": "0" * 64}
    file = f'url = "{wheel.as_uri()}", hashes = {{ sha256 = "{hashlib.sha256(wheel.read_bytes()).hexdigest()}" }}'
    lock = 'lock-version = "1.0"\ncreated-by = "a"\n[[packages]]\nname = "tool"\nversion = "1.0"\n'
    lock += f"wheels = [{{ {file} }}]"
    user.doctor("restore", write(user.bench.root / "pylock.toml", lock), "--yes")
    assert not user.bench.really("from tool import ours")


def test_what_cannot_be_fetched_is_named_and_nothing_changes(user):
    user.run("install", "tool")
    freeze, before = write(user.bench.root / "freeze.txt", "gone==1\nlib==1.1\nplot==0.1\n"), user.bench.state()
    for flag in ("--dry-run", "--yes"):
        result = user.doctor("restore", freeze, flag)
        assert result.status == 1 and "gone 1 and plot 0.1 cannot be fetched again" in result.text
        assert user.bench.state() == before
    assert user.doctor("restore", freeze, "--yes", "--keep", "gone", "--keep", "Plot").status == 0
    assert user.shop.versions() == {"lib": "1.1"}


def test_editable_installs_and_edited_files_are_kept(user):
    bench = user.bench
    user.run("install", "lib==1.0")
    user.doctor("diagnose")
    user.run("install", "plot", "tool")
    write(bench.register("mine", "0.1") / "direct_url.json", '{"url": "file:///src", "dir_info": {"editable": true}}')
    edited = write(bench.site / "tool/__init__.py", "my = 'work'")
    freeze = write(bench.root / "freeze.txt", "lib==1.0\n")
    text = user.doctor("restore", freeze, "--yes").text
    assert "mine stays as it is" in text and "tool stays as it is" in text and edited.read_text() == "my = 'work'"
    assert user.shop.versions() == {"lib": "1.0", "mine": "0.1", "tool": "1.0"}, text
    assert user.doctor("restore", freeze, "--yes", "--risky").status == 0 and not edited.exists()
    assert user.doctor("restore", freeze, "--yes").status == 0
    assert bench.doctor("undo", "--yes").status == 0 and edited.read_text() == "my = 'work'"


def test_a_restore_that_breaks_something_is_rolled_back(user):
    user.run("install", "app", "lib==1.0")
    before = user.bench.state()
    result = user.doctor("restore", write(user.bench.root / "freeze.txt", "app==1.0\nlib==2.0\n"), "--yes")
    assert result.status == 1 and "did not work" in result.text and user.bench.state() == before
    assert len(user.changes()) == 1


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("lib>=1\n", "has no exact version"),
        ("", "lists no packages"),
        ("{}", "not a snapshot"),
        ("[project]", "is no snapshot"),
    ],
)
def test_a_file_without_exact_versions_is_refused(user, text, said):
    result = user.doctor("restore", write(user.bench.root / "file", text), "--dry-run")
    assert result.status == 2 and said in result.text


def test_undo_restores_everything_after_a_kill_at_any_point_of_a_restore(user, monkeypatch):
    break_it(user)
    bench, before, half_done = user.bench, user.bench.state(), set()
    monkeypatch.setattr("os.environ", bench.environ)
    planned = api.plan_restore(bench.python)
    # The probes only read, and would take most of the time.
    for module in ("repair.actions.layout", "probes.python.interpreter"):
        monkeypatch.setattr(f"doctor.{module}.probe_interpreter", lambda *_: planned.snapshot.environment.python)
    monkeypatch.setattr("doctor.repair.plans.collect", lambda *_: planned.snapshot)
    monkeypatch.setattr("doctor.repair.verify.Verification.__call__", lambda _: "")
    (history,) = bench.root.glob("state/*/history/*")
    noted = history.read_text()
    for call in itertools.count(1):
        killed = struck_at(call, lambda: api.apply(planned))
        half_done.add(str(bench.state()))
        assert undo_latest() == [] and bench.state() == before, f"killed at call {call}"
        assert {note["installer"] for note in json.loads(history.read_text())["notes"][2:]} <= {"doctor"}
        history.write_text(noted)
        shutil.rmtree(journal.journal_folder(), ignore_errors=True)
        if not killed:
            break
    assert len(half_done) > 10


@pytest.mark.parametrize("noted", [True, False], ids=["noted", "first time"])
def test_the_search_tries_the_earlier_versions_first(user, noted):
    """Left to itself it would take lib 1.1, the nearest that works."""
    user.run("install", "app", "lib==1.0")
    user.backdate(datetime(2023, 3, 1).timestamp())
    if noted:
        user.doctor("diagnose")
    user.run("install", "lib==2.0")
    text = user.doctor("fix", "--dry-run", "--risky").text
    assert "Trying the versions before the change of" in text and ("lib==1.0" if noted else "lib==1.") in text, text
