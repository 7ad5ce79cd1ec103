import json
import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from doctor.model.actions import AppendText, Link, WriteFile
from doctor.model.errors import InputError
from doctor.repair import journal, undo
from tests.support.lab import run_doctor
from tests.support.repairs import repair, state, undo_latest, write


def journal_of(outcome):
    return Path(journal.read(outcome.id).folder, "journal.jsonl")


def test_bytecode_that_python_wrote_since_goes_with_the_repair(env):
    repair(env, WriteFile(f"{env}/hook.py", ""), WriteFile(f"{env}/package/module.py", ""))
    write(env / "__pycache__/hook.cpython-311.pyc")
    write(env / "package/__pycache__/module.cpython-37.pyc")
    assert undo_latest() == [] and state(env) == {}


def test_a_file_that_the_user_changed_is_kept_and_the_rest_is_undone(env):
    config = write(env / "config", "original")
    outcome = repair(env, WriteFile(str(config), "repaired"), Link(f"{env}/lib/a.so", "x"))
    config.write_text("the user's")
    result = run_doctor("undo", "--yes")
    assert result.returncode == 1 and f"Kept {config}: changed since" in " ".join(result.stdout.split())
    assert os.listdir(env) == ["config"] and config.read_text() == "the user's"
    assert Path(re.search(r"original is in (.+?)\. ", " ".join(result.stdout.split()))[1]).read_text() == "original"
    config.write_text("repaired")
    assert run_doctor("undo", outcome.id, "--yes").returncode == 0
    assert config.read_text() == "original"


def test_a_folder_that_the_user_has_put_files_in_stays(env):
    repair(env, Link(f"{env}/made/lib/a.so", "x"))
    notes = write(env / "made/lib/notes.txt", "mine")
    assert [kept.path for kept in undo_latest()] == [str(notes.parent)]
    assert list(notes.parent.iterdir()) == [notes]


def test_only_the_added_lines_leave_a_shell_file_that_was_edited_since(env):
    rc = write(env / ".bashrc", "one\n")
    repair(env, AppendText(str(rc), "export A=1\n"))
    rc.write_text(f"zero\n{rc.read_text()}two\n")
    assert undo_latest() == [] and rc.read_text() == "zero\none\ntwo\n"


def test_added_lines_that_the_user_rewrote_stay(env):
    rc = write(env / ".bashrc", "one\n")
    repair(env, AppendText(str(rc), "export A=1\n"))
    rc.write_text("one\nexport A=2\n")
    assert [kept.path for kept in undo_latest()] == [str(rc)] and rc.read_text() == "one\nexport A=2\n"


def test_a_deleted_environment_is_not_brought_back(env):
    repair(env, WriteFile(str(write(env / "lib/a", "old")), "new"))
    shutil.rmtree(env)
    assert len(undo_latest()) == 1 and not env.exists()


def test_a_damaged_backup_is_not_restored(env):
    outcome = repair(env, WriteFile(str(write(env / "a", "old")), "new"))
    next(Path(journal.read(outcome.id).backups).iterdir()).write_text("rot")
    assert "backup is missing or damaged" in undo_latest()[0].reason
    assert (env / "a").read_text() == "new"


def test_list_consent_and_undo_in_turn(env):
    assert "nothing to undo" in run_doctor("undo", "--yes").stdout
    path = write(env / "a", "0" * 5000)
    for text in "12":
        repair(env, WriteFile(str(path), text))
    listed = json.loads(run_doctor("undo", "--list", "--json").stdout)["repairs"]
    assert [(r["id"], r["state"], r["backup_bytes"]) for r in listed] == [("1", "applied", 5000), ("2", "applied", 1)]
    assert "--discard" in run_doctor("undo", "--list").stdout
    assert "--yes" in run_doctor("undo").stderr and path.read_text() == "2"
    assert json.loads(run_doctor("undo", "--yes", "--json").stdout)["undone"] == "2" and path.read_text() == "1"
    assert run_doctor("undo", "../1", "--yes").returncode == 2


def test_the_list_and_the_preview_keep_a_path_with_spaces_whole(tmp_path):
    env = tmp_path / ("my project " * 9).strip()
    repair(env, WriteFile(str(write(env / "a", "old")), "new"))
    assert str(env) in run_doctor("undo", "--list").stdout
    assert str(env) in run_doctor("undo", "--yes").stdout


def test_discarding_frees_the_space_and_keeps_the_repair(env):
    outcome = repair(env, WriteFile(str(write(env / "a", "0" * 500_000)), "new"))
    assert "Freed 500 kB" in run_doctor("undo", "--discard", "--yes").stdout
    assert "discarded" in run_doctor("undo", outcome.id, "--yes").stderr
    assert (env / "a").read_text() == "new"


@pytest.mark.parametrize(
    ("old", "new", "message"), [('"format": 1', '"format": 2', "newer doctor"), ('"steps"', "st", "is damaged")]
)
def test_an_unreadable_journal_is_named_and_never_passed_over(env, old, new, message):
    repair(env, Link(f"{env}/a", "x"))
    file = journal_of(repair(env, Link(f"{env}/b", "x")))
    file.write_text(file.read_text().replace(old, new))
    result = run_doctor("undo", "--yes")
    assert result.returncode == 2 and message in result.stderr and len(os.listdir(env)) == 2
    assert "unreadable" in run_doctor("undo", "--list").stdout
    run_doctor("undo", "2", "--discard", "--yes")
    assert undo_latest() == [] and os.listdir(env) == ["b"]


def test_a_line_that_a_power_cut_tore_is_ignored(env):
    outcome = repair(env, Link(f"{env}/a", "x"))
    file = journal_of(outcome)
    file.write_bytes(file.read_bytes()[:-9])
    assert undo_latest() == [] and os.listdir(env) == []
    assert journal.read(outcome.id).state == "undone"


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 500), st.integers(0, 30), st.binary(max_size=8))
def test_a_corrupt_journal_gives_a_message_or_a_repair(env, start, length, junk):
    outcome = repair(env, Link(f"{env}/a", str(len(journal.repair_ids()))))
    file = journal_of(outcome)
    content = file.read_bytes()
    file.write_bytes(content[:start] + junk + content[start + length :])
    try:
        assert journal.read(outcome.id).state in ("applying", "applied")
    except InputError as error:
        assert str(file) in str(error)
    file.write_bytes(content)


def test_the_preview_gives_a_package_one_line(env):
    package = env / "lib/site-packages/big"
    repair(env, *(WriteFile(f"{package}/module{number}.py", "") for number in range(30)))
    assert "remove  lib/site-packages/big (31 paths)\n" in run_doctor("undo").stdout


def test_a_refused_undo_is_taken_up_again_before_any_earlier_repair(env):
    repair(env, WriteFile(f"{env}/a", "A"))
    repair(env, WriteFile(f"{env}/b", "B"))
    (env / "b").write_text("edited")
    for _ in range(2):
        result = run_doctor("undo", "--yes")
        assert result.returncode == 1 and "Nothing was changed" in result.stdout and "The rest" not in result.stdout
    (env / "b").write_text("B")
    assert undo.undo().undone == "2" and os.listdir(env) == ["a"]


def test_discarding_a_repair_that_cannot_be_undone_opens_the_way_to_earlier_ones(env):
    repair(env, WriteFile(f"{env}/a", "A"))
    repair(env, WriteFile(f"{env}/b", "B"))
    (env / "b").write_text("edited")
    assert not undo.undo().ok and undo.discard("2").discarded == ("2",)
    assert undo.undo().undone == "1" and os.listdir(env) == ["b"]


@pytest.mark.parametrize(
    ("edited", "left"),
    [
        (b"one\nexport A=1\n", b"one\n"),
        (b"one\n# Added\n", b"one\n"),
        (b"one\ntwo\n", b"one\ntwo\n"),
        (b"one\r\n# Added\r\nexport A=1\r\n", b"one\r\n"),
        (b"export A=1\none\n# Added\ntwo\n", b"one\ntwo\n"),
        (b"one\n# Added\n# export A=1\n", b"one\n# export A=1\n"),
    ],
)
def test_added_lines_leave_however_the_file_was_edited_around_them(env, edited, left):
    rc = write(env / ".bashrc", "one\n")
    repair(env, AppendText(str(rc), "# Added\nexport A=1\n"))
    rc.write_bytes(edited)
    assert undo_latest() == [] and rc.read_bytes() == left


def test_a_line_that_stays_is_never_called_undone(env):
    rc = write(env / ".bashrc", "one\n")
    repair(env, AppendText(str(rc), "# Added\nexport A=1\n"))
    rc.write_text("one\nif true; then\n  export A=1\nfi\n")
    for _ in range(2):
        result = run_doctor("undo", "1", "--yes")
        assert result.returncode == 1 and "is undone" not in result.stdout and re.search(r"by\s+hand", result.stdout)


def test_a_missing_backup_is_not_pointed_to(env):
    outcome = repair(env, WriteFile(str(write(env / "a", "old")), "new"))
    shutil.rmtree(journal.read(outcome.id).backups)
    report = json.loads(run_doctor("undo", "--yes", "--json").stdout)
    assert report["changed"] is False and [kept["backup"] for kept in report["kept"]] == [""]
