"""What `doctor burn-in` prints."""

from doctor.model.burn_in import CardRun, Figure
from doctor.model.finding import worst_state
from doctor.workflows.burn_in import BurnInReport

from .text import counted, finding_lines, heading, paint, printable, table, verdict, wrap

COLUMNS = ("Figure", "Measured", "Normal?", "Compared with")


def figure_cells(figure: Figure) -> tuple[str, str, str, str]:
    return figure.name, figure.text, {True: "yes", False: "NO", None: ""}[figure.normal], figure.comparison


def card_facts(card: CardRun) -> dict[str, str]:
    """What stands below a card's figures."""
    precision = next((run.precision for run in card.stages if run.precision), None)
    source = next((figure.source for figure in card.figures if figure.source), None)
    about = {"precision": precision, "source of the measured reference": source}
    return {name: value for name, value in about.items() if value} | card.conditions


def all_reduce_line(report: BurnInReport) -> str:
    run = report.all_reduce
    if run is None or run.gigabytes_per_second is None:
        return ""
    return (
        f"An all-reduce across {run.processes} cards is right, at {run.gigabytes_per_second:.1f} GB/s (no reference)."
    )


def outcome(report: BurnInReport) -> str:
    passed = sum(card.state == "passed" for card in report.cards)
    of_cards = f"{passed} of {counted(len(report.cards), 'card')} passed" if report.cards else "no card was tested"
    return f"{heading(of_cards)}; {verdict(report.findings)}"


def burn_in_lines(report: BurnInReport) -> list[str]:
    lines = []
    for card in report.cards:
        lines += ["", paint(printable(f"{card.gpu.label}: {card.state}"), "bold")]
        if card.figures:
            styles = ["error" if figure.normal is False else "" for figure in card.figures]
            lines += table(COLUMNS, map(figure_cells, card.figures), styles)
        lines += (line for name, value in card_facts(card).items() for line in wrap(value, f"{name}: ", "  "))
    if line := all_reduce_line(report):
        lines += ["", *wrap(line)]
    lines += finding_lines(report.findings)
    return [*lines[1:], "", paint(f"{outcome(report)}.", worst_state(report.findings))]
