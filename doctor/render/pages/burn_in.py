"""The burn-in as a page, which can go to the vendor."""

from collections.abc import Iterator, Mapping

from doctor.model.burn_in import CardRun, CardState, Figure
from doctor.model.finding import RowState, worst_state
from doctor.render.burn_in import COLUMNS, all_reduce_line, card_facts, figure_cells, outcome
from doctor.render.text import heading
from doctor.workflows.burn_in import BurnInReport

from .diagnosis import banner, finding_card
from .elements import Element, Page, cell, element, table
from .plot import Point, plot

_STATES: dict[CardState, RowState] = {"passed": "ok", "failed": "error", "not tested": "absent"}
_PLOTS = {"sustained": "TFLOP/s", "celsius": "Temperature, °C", "watts": "Power, W", "megahertz": "Clock, MHz"}


def burn_in_page(report: BurnInReport) -> Page:
    about = {
        "Host": report.host,
        "Began": report.began,
        "Load": f"{report.minutes * 60:g} s",
        "Driver": report.driver,
        "PyTorch": report.torch,
    }
    plots = list(_plots(report))
    main = element(
        "main",
        banner("Workstation doctor: burn-in", outcome(report), worst_state(report.findings)),
        _facts(about),
        element("h2", "Findings") if report.findings else "",
        *map(finding_card, report.findings),
        element("h2", "Over time") if plots else "",
        element("div", *plots, css="plots"),
        element("p", all_reduce_line(report)),
        *map(_card, report.cards),
    )
    return Page(f"Burn-in of {report.host}: {outcome(report)}", main)


def _plots(report: BurnInReport) -> Iterator[Element]:
    seconds = max((reading.second for card in report.cards for reading in card.readings), default=0)
    for name, title in _PLOTS.items():
        lines = {f"GPU {card.gpu.index}": _points(card, name) for card in report.cards if card.readings}
        if any(lines.values()):
            yield plot(title, lines, seconds)


def _points(card: CardRun, name: str) -> list[Point]:
    measured = [(m.second, m.value) for run in card.stages for m in run.measurements if m.figure == name]
    return measured or [(r.second, value) for r in card.readings if (value := getattr(r, name, None)) is not None]


def _card(card: CardRun) -> Element:
    return element(
        "section",
        element("h2", card.gpu.label, " ", element("span", card.state, css=f"badge {_STATES[card.state]}")),
        table(COLUMNS, map(_row, card.figures)) if card.figures else "",
        _facts({"UUID": card.gpu.uuid, "PCI address": card.gpu.address, **card_facts(card)}),
    )


def _row(figure: Figure) -> Element:
    name, *others = figure_cells(figure)
    cells = (cell(column, text) for column, text in zip(COLUMNS[1:], others, strict=True))
    return element("tr", element("th", heading(name), scope="row"), *cells, css="error" * (figure.normal is False))


def _facts(facts: Mapping[str, str | None]) -> Element:
    pairs = ((element("dt", heading(name)), element("dd", value)) for name, value in facts.items() if value)
    return element("dl", *(part for pair in pairs for part in pair))
