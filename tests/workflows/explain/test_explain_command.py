import json
import sys

import pytest
from typer.testing import CliRunner

from doctor.cli.app import create_app
from doctor.knowledge.signatures import Signature
from doctor.model.errors import InputError
from doctor.model.finding import Finding
from doctor.model.snapshot import Snapshot
from doctor.rules import messages
from doctor.workflows.explain import scanning, workflow

LOG = "ImportError: libcublas.so.10.0: cannot open shared object file: No such file or directory"
SAME = Finding("library-missing", "warning", "needs CUDA 10.0", (), "doctor fix", libraries=("libcublas.so.10.0",))
OTHER_LIBRARY = Finding("library-missing", "error", "needs NCCL", libraries=("libnccl.so.2",))
OTHER_FAULT = Finding("driver-missing", "error", "no driver")


def run(*arguments, log=LOG):
    return CliRunner().invoke(create_app(("explain",)), ["explain", *arguments], input=log, catch_exceptions=False)


@pytest.fixture
def machine(monkeypatch):
    """The findings of this machine's diagnosis."""
    findings = []
    monkeypatch.setattr("doctor.probes.collect.collect", lambda target, python: Snapshot())
    monkeypatch.setattr(workflow, "diagnose", lambda snapshot: findings)
    return findings


def test_the_machine_adds_evidence_and_its_remedy_but_never_lowers_the_verdict(machine):
    machine += [OTHER_FAULT, OTHER_LIBRARY, SAME]
    result = run("-", "--json")
    report = json.loads(result.stdout)
    (finding,) = report["findings"]
    assert (result.exit_code, finding["severity"], finding["remedy"]) == (1, "error", "doctor fix")
    assert finding["evidence"][-1] == "this machine: needs CUDA 10.0"
    assert report["confirmation"]["confirmed"] == ["library-missing"]


def test_the_machines_other_faults_stay_out(machine):
    machine += [OTHER_FAULT, OTHER_LIBRARY]
    result = run("-")
    assert result.exit_code == 1 and "does not confirm library-missing" in " ".join(result.stdout.split())
    assert "NCCL" not in result.stdout and "no driver" not in result.stdout


def test_a_harmless_log_on_a_broken_machine_exits_0(machine):
    machine.append(OTHER_FAULT)
    assert run("-", "--python", "any", log="TF-TRT Warning: Could not find TensorRT").exit_code == 0


def test_a_full_dev_shm_is_a_fault_only_where_the_machine_shows_it(machine):
    log = "This might be caused by insufficient shared memory (shm)."
    assert [finding.severity for finding in workflow.explain(log).findings] == ["info"]
    machine.append(Finding("shared-memory-small", "warning", "/dev/shm holds only 64 MiB"))
    (finding,) = workflow.explain(log).findings
    assert (finding.id, finding.severity) == ("shared-memory-small", "warning")


def test_a_fault_of_another_framework_confirms_nothing(machine):
    log = "AssertionError: Torch not compiled with CUDA enabled"
    machine.append(Finding("cpu-only-build", "error", "torch is mentioned in this prose", packages=("jaxlib",)))
    assert workflow.explain(log).confirmation.confirmed == ()
    machine.append(Finding("cpu-only-build", "error", "a CPU build", packages=("torch",)))
    assert workflow.explain(log).confirmation.confirmed == ("cpu-only-build",)


def test_a_plugin_adds_messages_and_a_bad_one_is_reported(machine, monkeypatch):
    good = Signature(id="site-quota", source="us", texts=("quota of {package} is spent",), summary="{package} is out.")
    bad = Signature(id="site-bad", source="us", texts=("an unknown {placeholder}",), summary="")
    monkeypatch.setattr(messages, "load_plugins", lambda group, wanted: ([good, bad], []))
    caches = (messages.patterns, messages._from_plugins, scanning._cue_index)
    for cached in caches:
        cached.cache_clear()
    try:
        quota, failure = workflow.explain("the quota of vision is spent").findings
    finally:
        for cached in caches:
            cached.cache_clear()
    assert (quota.id, quota.summary) == ("site-quota", "vision is out.")
    assert failure.id == "check-failed" and "site-bad" in failure.summary


def test_on_another_system_the_log_alone_is_explained(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    report = json.loads(run("-", "--json").stdout)
    assert report["findings"][0]["id"] == "library-missing" and not report["confirmation"]["examined"]


def test_a_machine_without_python_is_still_examined(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    (tmp_path / "träin log").write_text(LOG)
    report = json.loads(run(str(tmp_path / "träin log"), "--json").stdout)
    assert report["findings"][0]["id"] == "library-missing"
    assert report["confirmation"] == {"examined": True, "python": "", "confirmed": []}


def test_bad_paths_are_named(tmp_path):
    for arguments in ([str(tmp_path / "gone")], [str(tmp_path)], ["-", "--python", str(tmp_path / "gone")]):
        with pytest.raises(InputError, match=tmp_path.name):
            run(*arguments)


def test_a_log_alone_promises_no_plan(machine):
    said = " ".join(run("-").stdout.split())
    assert "doctor fix --dry-run" not in said and "`doctor diagnose` says whether" in said


def test_an_empty_pipe_gets_the_likely_reason():
    assert "2>&1" in run("-", log="").stdout
