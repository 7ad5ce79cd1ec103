"""The doctor's work as functions with typed results. None prints, prompts or exits. docs/api.md has examples.

Bad input raises InputError, and work that cannot be done raises DoctorError. Each workflow is imported when it is
first used, since start-up time is most of a diagnosis.
"""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec import Struct

from doctor.model.errors import DoctorError as DoctorError
from doctor.model.errors import InputError as InputError
from doctor.model.finding import Finding
from doctor.model.secrets import redact
from doctor.model.snapshot import Snapshot

# Where each name lives. A new one gets a row here, and an import below for type checkers.
_HOMES = {
    "Gates": "doctor.engine.gates:Gates",
    "examine": "doctor.workflows.diagnose.workflow:examine",
    "diagnose_all": "doctor.workflows.diagnose.workflow:diagnose_all",
    "project_gates": "doctor.workflows.diagnose.settings:project_gates",
    "explain": "doctor.workflows.explain.workflow:explain",
    "checks": "doctor.workflows.checks:checks",
    "changes": "doctor.workflows.history.changes:changes",
    "plan_restore": "doctor.workflows.history.restore:plan_restore",
    "plan": "doctor.workflows.fix:plan_repair",
    "apply": "doctor.repair.plans:apply_repair",
    "prefix_to_repair": "doctor.workflows.fix:prefix_to_repair",
    "Budget": "doctor.search.budget:Budget",
    "NoSandbox": "doctor.system.sandbox:NoSandbox",
    "list_repairs": "doctor.repair.undo:list_repairs",
    "to_undo": "doctor.repair.undo:to_undo",
    "undo": "doctor.repair.undo:undo",
    "discard": "doctor.repair.undo:discard",
    "unfinished": "doctor.repair.undo:unfinished",
    "recover": "doctor.repair.executor:recover",
    "preflight": "doctor.workflows.preflight.workflow:preflight",
    "compat": "doctor.workflows.compat.workflow:compat",
    "plan_onboarding": "doctor.workflows.onboard.workflow:plan_onboarding",
    "require_applicable": "doctor.workflows.onboard.installing:require_applicable",
    "onboard": "doctor.workflows.onboard.installing:apply_onboarding",
    "build": "doctor.workflows.building.workflow:build",
    "burn_in": "doctor.workflows.burn_in:burn_in",
    "load_snapshot": "doctor.snapshots.file:load_snapshot",
    "save_snapshot": "doctor.snapshots.file:save_snapshot",
    "encode_snapshot": "doctor.snapshots.file:encode_snapshot",
    "with_stated_hardware": "doctor.rules.nvidia.stated:with_stated_hardware",
    "compare": "doctor.snapshots.differences:compare",
    "fleet": "doctor.workflows.fleet.workflow:fleet",
}

if TYPE_CHECKING:
    from doctor.engine.gates import Gates as Gates
    from doctor.engine.report import DiagnosisReport
    from doctor.repair.executor import recover as recover
    from doctor.repair.plans import apply_repair
    from doctor.repair.undo import discard as discard
    from doctor.repair.undo import list_repairs as list_repairs
    from doctor.repair.undo import to_undo as to_undo
    from doctor.repair.undo import undo as undo
    from doctor.repair.undo import unfinished as unfinished
    from doctor.rules.nvidia.stated import with_stated_hardware as with_stated_hardware
    from doctor.search.budget import Budget as Budget
    from doctor.snapshots.differences import compare as compare
    from doctor.snapshots.file import encode_snapshot as encode_snapshot
    from doctor.snapshots.file import load_snapshot as load_snapshot
    from doctor.snapshots.file import save_snapshot as save_snapshot
    from doctor.system.sandbox import NoSandbox as NoSandbox
    from doctor.workflows.building.workflow import build as build
    from doctor.workflows.burn_in import burn_in as burn_in
    from doctor.workflows.checks import checks as checks
    from doctor.workflows.compat.workflow import compat as compat
    from doctor.workflows.diagnose.settings import project_gates as project_gates
    from doctor.workflows.diagnose.workflow import diagnose_all as diagnose_all
    from doctor.workflows.diagnose.workflow import examine as examine
    from doctor.workflows.explain.workflow import explain as explain
    from doctor.workflows.fix import plan_repair
    from doctor.workflows.fix import prefix_to_repair as prefix_to_repair
    from doctor.workflows.fleet.workflow import fleet as fleet
    from doctor.workflows.history.changes import changes as changes
    from doctor.workflows.history.restore import plan_restore as plan_restore
    from doctor.workflows.onboard.installing import apply_onboarding
    from doctor.workflows.onboard.installing import require_applicable as require_applicable
    from doctor.workflows.onboard.workflow import plan_onboarding as plan_onboarding
    from doctor.workflows.preflight.workflow import preflight as preflight

    plan = plan_repair
    apply = apply_repair
    onboard = apply_onboarding
else:
    __all__ = ["Diagnosis", "DoctorError", "InputError", "diagnose", *_HOMES]

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module, _, attribute = _HOMES[name].partition(":")
        return getattr(import_module(module), attribute)

    def __dir__():
        return __all__


class Diagnosis(Struct, frozen=True):
    """It prints as the terminal report, and draws itself in Jupyter."""

    snapshot: Snapshot
    findings: tuple[Finding, ...]
    ignored: tuple[Finding, ...]
    ok: bool  # whether the command would exit with 0

    def report(self) -> "DiagnosisReport":
        """What `doctor diagnose --json` prints."""
        from doctor.engine.report import diagnosis_report

        return diagnosis_report(self.snapshot, self.findings, self.ignored)

    def __repr__(self) -> str:
        from doctor.render.terminal import terminal_report

        return redact(terminal_report(self.snapshot, self.report()))

    def _repr_html_(self) -> str:
        from doctor.render.pages.diagnosis import diagnosis_page
        from doctor.render.pages.html import as_fragment

        return redact(as_fragment(diagnosis_page(self.snapshot, self.report())))


def diagnose(
    subject: Snapshot | str | os.PathLike[str] | None = None, *, live: bool = False, gates: "Gates | None" = None
) -> Diagnosis:
    """Judge a snapshot, or examine and judge an environment: by default the one that this code runs in."""
    from doctor.engine import diagnosis
    from doctor.engine.gates import Gates

    gates = gates or Gates()
    gates.validate()
    if isinstance(subject, Snapshot):
        snapshot = subject
    else:
        from doctor.workflows.diagnose.workflow import examine

        snapshot = examine(subject or sys.executable, live=live, gates=gates)
    found = diagnosis.diagnose(snapshot)
    findings = gates.apply(found, snapshot)
    return Diagnosis(snapshot, findings, ignored=tuple(filter(gates.ignores, found)), ok=gates.passes(findings))
