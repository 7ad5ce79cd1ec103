"""What is said of `doctor fix` comes from the fixers."""

import re

import pytest
from msgspec.structs import replace

from doctor.engine import planning
from doctor.engine.promises import with_promises
from doctor.model.environment import Environment, Interpreter, Package
from doctor.model.finding import Finding
from doctor.model.host import Shell
from doctor.model.snapshot import Snapshot
from doctor.plugins import kinds, load_fixers

PYTHON = Interpreter("/my env/bin/python", "3.11.9", "/my env", site_packages="/my env/site")
SIX = Package("six", "1.17.0", location=PYTHON.site_packages, installer="pip")
DAMAGED = Finding("package-damaged", "error", "", remedy="Install it again.", culprit="six")
REINSTALL = ("/my env/bin/python", "-m", "pip", "install", "--force-reinstall", "--no-deps", "six==1.17.0")


def promised(finding, package=SIX):
    return with_promises([finding], Snapshot(environment=Environment(PYTHON, (package,))))[0]


def test_a_cure_is_promised_with_its_own_commands():
    finding = promised(DAMAGED)
    assert finding.remedy.startswith("Install it again.\n`doctor fix` can install six==1.17.0 with pip. By hand:")
    assert finding.commands == (REINSTALL,)


def test_a_cure_that_is_refused_is_not_promised():
    assert promised(DAMAGED, replace(SIX, editable=True)) == DAMAGED


def test_the_wording_of_a_remedy_does_not_hide_the_cure():
    assert promised(replace(DAMAGED, remedy="Ask us before you run doctor fix.")).commands == (REINSTALL,)


def test_no_fixer_is_loaded_while_nothing_is_wrong(monkeypatch):
    monkeypatch.setattr(planning, "load_fixers", lambda: pytest.fail("the fixers were loaded"))
    information = replace(DAMAGED, severity="info")
    assert with_promises([], Snapshot()) == [] and promised(information) == information


def test_the_reference_promises_a_cure_only_where_there_is_a_fixer():
    """`doctor fix -- COMMAND` needs none: it searches, with the command as its judge."""
    promising = {kind.id for kind in kinds().values() if re.search("`doctor fix(?! -- )", kind.cure)}
    assert promising - {finding_id for fixer in load_fixers()[0] for finding_id in fixer.ids} == set()


def test_advice_to_run_conda_allows_for_a_shell_without_it():
    advice = replace(DAMAGED, severity="info", remedy="Run:\n  conda install six")
    assert "use micromamba" in promised(advice).remedy
    assert with_promises([advice], Snapshot(shell=Shell(installers=("conda",)))) == [advice]


def test_advice_to_run_conda_names_the_micromamba_that_is_there():
    advice = replace(DAMAGED, severity="info", remedy="Run:\n  conda install six")
    (finding,) = with_promises([advice], Snapshot(shell=Shell(installers=("micromamba", "uv"))))
    assert finding.remedy == "Run:\n  micromamba install six"
