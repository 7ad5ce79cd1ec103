import time

from doctor.engine.planning import Choice, Plan
from doctor.model.finding import Finding
from doctor.model.remedy import Promise, Remedy
from doctor.model.snapshot import Snapshot
from doctor.render.plan import plan_lines
from doctor.render.repairs import repair_lines
from doctor.repair.plans import RepairPlan
from doctor.repair.undo import RepairList, RepairSummary


def test_the_journal_is_listed_in_local_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC-9")
        time.tzset()
        repairs = (RepairSummary(id="1", state="applied", title="Install six", started="2024-01-31T20:00:00+00:00"),)
        lines = repair_lines(RepairList(repairs=repairs))
    time.tzset()
    assert "2024-02-01 05:00" in lines[1]


def test_a_plan_without_a_cure_does_not_advise_doctor_fix():
    remedy = Remedy("Use other versions.", Promise("`doctor fix` can search for them."))
    finding = Finding(id="import-broken", severity="error", summary="It fails.", remedy=remedy)
    plan = Plan(choices=(Choice(finding, None, "No cure.", ()),))
    text = " ".join(plan_lines(RepairPlan(Snapshot(), (finding,), plan), final=True))
    assert "Use other versions." in text and "doctor fix" not in text
