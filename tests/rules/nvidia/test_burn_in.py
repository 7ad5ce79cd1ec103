"""The verdict on a burn-in's measurements."""

import pytest
from msgspec.structs import replace

from doctor.knowledge.nvidia.cards import measured_tflops
from doctor.model.burn_in import CardRun, Measurement, Reading, StageRun
from doctor.model.gpu import Gpu, GpuUse, Xid
from doctor.rules.nvidia.burn_in import judge_card, reason_to_leave_alone

H100 = Gpu(0, "NVIDIA H100 80GB HBM3", (9, 0), 80 << 30, "GPU-a", peak_bandwidth=3352)
CALM = Reading(celsius=60, uncorrected_errors=4, corrected_errors=9, replays=100, throttles=("power cap",))


def stage(name, **figures):
    measurements = tuple(Measurement(second=1, figure=figure, value=value) for figure, value in figures.items())
    return StageRun(stage=name, outcome="finished", measurements=measurements)


def verdict(gpu=H100, together=None, last=CALM, xids=(), **figures):
    alone = stage("alone", **{"burst": 780, "sustained": 660, "memory": 3000} | figures)
    stages = (alone, *filter(None, [together]))
    card = CardRun(gpu=gpu, stages=stages, readings=(CALM, replace(last, second=120)), new_xids=xids)
    card, findings = judge_card(card, [card])
    return card.state, [f"{finding.id}: {finding.summary}" for finding in findings]


def test_a_power_cap_and_old_counts_of_errors_are_no_fault():
    assert verdict(together=stage("together", sustained=640), last=replace(CALM, replays=110)) == ("passed", [])


@pytest.mark.parametrize(
    ("change", "state", "words"),
    [
        ({"burst": 400}, "failed", "at best: 400 TFLOP/s, 50% of 794, what others measured"),
        ({"sustained": 400}, "failed", "sustained: 400 TFLOP/s"),
        ({"memory": 1500}, "failed", "45% of 3,352, the theoretical peak"),
        ({"together": stage("together", sustained=330)}, "failed", "50% of 660, this card alone"),
        (
            {"together": StageRun(stage="together", outcome="crashed", failure="x")},
            "failed",
            "works alone, and crashes",
        ),
        ({"last": replace(CALM, uncorrected_errors=5)}, "failed", "uncorrected ECC errors rose by 1"),
        ({"xids": (Xid(code=79, device="0000:41:00"),), "burst": 1}, "failed", "the driver logged Xid 79"),
        ({"last": replace(CALM, corrected_errors=12)}, "passed", "corrected ECC errors rose by 3"),
        ({"last": replace(CALM, replays=200)}, "passed", "repeat 100 packets"),
        ({"last": replace(CALM, throttles=("heat",))}, "passed", "heat lowered its clocks"),
        ({"last": replace(CALM, throttles=("power",))}, "passed", "power brake"),
    ],
)
def test_one_fault_is_one_finding(change, state, words):
    found_state, (finding,) = verdict(**change)
    assert found_state == state and words in finding


def test_a_pytorch_that_cannot_start_is_not_the_cards_fault():
    run = StageRun(stage="alone", outcome="raised", step="matrix products", failure="no kernel image")
    card, (finding,) = judge_card(CardRun(gpu=H100, stages=(run,)), [])
    assert (card.state, finding.id) == ("not tested", "burn-in-incomplete") and "no kernel image" in finding.summary


def test_a_model_without_a_reference_is_not_called_slow():
    assert verdict(replace(H100, name="NVIDIA Z9", peak_bandwidth=None), burst=1, memory=1) == ("passed", [])


@pytest.mark.parametrize("name", ["NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA H100 PCIe", "NVIDIA H200 NVL"])
def test_a_slower_namesake_has_no_reference(name):
    assert measured_tflops(name) is None


def test_a_desktop_is_no_obstacle_and_a_hidden_process_is():
    assert reason_to_leave_alone(replace(H100, use=GpuUse(free_bytes=78 << 30, busy_percent=12))) is None
    assert "holds most of its memory" in reason_to_leave_alone(replace(H100, use=GpuUse(free_bytes=9 << 30)))
