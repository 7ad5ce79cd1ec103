import json
import re

import msgspec
import pytest
from typer.testing import CliRunner

from doctor.cli.app import create_app
from doctor.knowledge.compat import FRAMEWORKS, cuda_releases, rows
from doctor.model.errors import InputError
from doctor.model.gpu import Driver
from doctor.model.versions import numbers
from tests.support.lab import workstation


def compat(*arguments):
    return CliRunner().invoke(create_app(("compat",)), ["compat", *arguments], catch_exceptions=False).stdout


def answer(*arguments):
    return json.loads(compat(*arguments, "--json"))


def test_what_tensorflow_1_12_needs_with_user_reports_set_apart():
    found = answer("tensorflow", "1.12", "--os", "linux")["rows"]
    assert [(row["cuda"], row["cudnn"], row["status"]) for row in found] == [
        ("", "", "tested"),
        ("9.0", "7", "tested"),
        ("9.0", "7.1.4", "reported"),
    ]
    tested, reported = compat("tensorflow", "1.12", "--os", "linux").split("reported by users")
    assert "7.1.4" in reported and "7.1.4" not in tested


def test_what_runs_on_a_toolkit_comes_with_its_driver():
    result = answer("--cuda", "10.1.243")
    assert {row["cuda"] for row in result["rows"]} == {"10.1"}
    assert {("tensorflow", "2.3.0"), ("torch", "1.8"), ("cupy", "9.6.0")} <= {
        (row["framework"], row["version"]) for row in result["rows"]
    }
    assert [(driver["linux"], driver["windows"]) for driver in result["drivers"]] == [("418.39", "418.96")]


def test_a_span_of_toolkits_covers_its_ends_and_no_more():
    covered = [release.cuda for release in cuda_releases() if rows("cupy", "10.6", release.cuda)]
    assert (covered[0], covered[-1]) == ("10.2", "11.7")


@pytest.mark.parametrize(
    ("name", "framework"),
    [("PyTorch", "torch"), ("TF", "tensorflow"), ("tensorflow_gpu", "tensorflow"), ("mxnet-cu101", "mxnet")],
)
def test_names_as_users_type_them(name, framework):
    assert {row["framework"] for row in answer(name)["rows"]} == {framework}


@pytest.mark.parametrize("arguments", [("torch", "2.1"), ("torch", "v2.1.2+cu121"), ("torch==2.1.0",)])
def test_2_1_is_not_2_10(arguments):
    assert {row["version"] for row in answer(*arguments)["rows"]} == {"2.1"}


def test_a_patch_release_gets_its_own_row_or_else_those_of_its_series():
    assert {row.version for row in rows("torch", "1.7.1")} == {"1.7.1"}
    assert {row.version for row in rows("tensorflow", "1.15.5")} == {"1.15.0"}


@pytest.mark.parametrize(
    "arguments", [("tensorflow", "7.0"), ("cuda", "99"), ("--cuda", "99"), ("tf", "2.15", "--cuda", "10.0")]
)
def test_beyond_the_tables_nothing_is_guessed(arguments):
    assert "unknown" in compat(*arguments)
    assert answer(*arguments)["rows"] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(("caffe",), "'caffe' is unknown"), (("tf", "new"), "not a version"), (("--os", "beos"), "--os takes")],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        compat(*arguments)


@pytest.mark.parametrize("name", [*FRAMEWORKS, "torchvision", "cuda"])
def test_every_table_fits_80_columns(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, compat(name).splitlines())) <= 80


def test_every_row_has_a_source_and_can_be_found_by_its_cuda():
    for row in rows():
        assert row.source and re.fullmatch(r"\d+(\.\d+)+", row.version), row
        assert not row.cuda or cuda_releases(row.cuda), row


def test_no_pytorch_release_is_left_out():
    series = {numbers(row.version)[:2] for row in rows("torch", os="linux")}
    assert series == {(1, minor) for minor in range(14)} | {(2, minor) for minor in range(max(series)[1] + 1)}


def wheels(*arguments):
    return [build["requirement"] for build in answer(*arguments)["builds"]]


def test_each_build_shows_its_architectures():
    by_cuda = {row["cuda"]: row["architectures"] for row in answer("torch", "2.9", "--os", "linux")["rows"]}
    assert (by_cuda["12.6"][0], by_cuda["13.0"][0], by_cuda["13.0"][-1]) == ("5.0", "7.5", "12.0")
    assert "5.0 6.0 7.0" in compat("torch", "2.9")


@pytest.mark.parametrize("arguments", [("torchvision", "0.20.1"), ("TorchAudio==2.5.1+cu121",)])
def test_a_companion_leads_to_its_torch(arguments):
    assert wheels(*arguments) == ["torch==2.5.1", "torch==2.5.1+cu121", "torch==2.5.1+cu118"]
    assert {row["version"] for row in answer(*arguments)["rows"]} == {"2.5"}


def test_an_unknown_companion_release_is_not_guessed():
    assert "torchvision 0.4.0 to" in answer("torchvision", "0.99")["unknown"]


def test_torch_for_cuda_13_2_is_not_paired_with_the_torchaudio_that_refuses_it():
    builds = [build for build in answer("torch")["builds"] if build["cuda"] == "13.2"]
    assert {build["companions"]["torchaudio"] for build in builds} == {"2.11.1"}


def test_on_windows_every_cuda_build_of_torch_comes_from_its_own_index():
    builds = answer("torch", "--os", "windows")["builds"]
    assert builds and all(build["index"].endswith(build["requirement"].partition("+")[2]) for build in builds)
    assert wheels("jax", "--os", "windows") == []


def test_only_what_suits_the_stated_hardware_is_listed():
    result = answer("torch", "2.9.1", "--gpu", "gtx 1080ti", "--driver", "550.54")
    assert [build["requirement"] for build in result["builds"]] == ["torch==2.9.1+cu126"]
    assert [row["cuda"] for row in result["rows"]] == ["12.6"]
    assert "needs driver 580" in str(result["unsuitable"]) and "compute capability 6.1" in str(result["unsuitable"])


def test_a_release_that_cannot_run_on_the_card_says_why():
    text = " ".join(compat("torch", "1.13.1", "--gpu", "RTX 5090").split())
    assert "nothing in the tables suits" in text and "no code for compute capability 12.0" in text
    assert min(numbers(row["cuda"]) for row in answer("torch", "--gpu", "RTX 5090")["rows"]) == (12, 8)


def test_windows_has_its_own_minimum_drivers():
    assert wheels("torch", "2.6.0", "--driver", "526.98")[0] == "torch==2.6.0"
    assert wheels("torch", "2.6.0", "--driver", "526.98", "--os", "windows") == ["torch==2.6.0+cu118"]


def test_a_snapshot_gives_the_hardware(tmp_path):
    path = tmp_path / "node.json"
    path.write_bytes(msgspec.json.encode(workstation()))
    assert wheels("torch", "2.14.1", "--snapshot", str(path)) == ["torch==2.14.1+cu126"]
    assert wheels("torch", "2.14.1", "--snapshot", str(path), "--driver", "580")[0] == "torch==2.14.1"
    path.write_bytes(msgspec.json.encode(msgspec.structs.replace(workstation(), driver=Driver())))
    with pytest.raises(InputError, match="no working NVIDIA driver"):
        compat("--snapshot", str(path))
