"""A fleet on the terminal and as a page: a matrix of hosts, then what sets each group apart."""

from collections.abc import Sequence
from itertools import groupby

from doctor.engine.overview import LINKS
from doctor.model.finding import RowState, worst_state
from doctor.rules.wording import listing
from doctor.snapshots.differences import Difference
from doctor.snapshots.facts import TOPICS
from doctor.workflows.fleet.report import Fleet, Group, Unchecked

from .diff import difference_lines
from .pages import elements
from .pages.diagnosis import badge, banner, finding_card
from .pages.elements import Element, Page, cell, element
from .text import counted, finding_lines, heading, paint, printable, table, verdict, wrap

_DIFFERENCES_FOLDED = 100  # a page for a thousand unlike hosts must still open
_SHOWN_OF_EACH_TOPIC = 3
_VARYING_SHOWN = 8


def fleet_lines(fleet: Fleet) -> list[str]:
    rows = [
        (str(number), _wrappable(group.nodeset), str(len(group.hosts)), _result(group))
        for number, group in enumerate(fleet.groups, 1)
    ]
    rows += [
        ("-", _wrappable(row.nodeset), str(len(row.hosts)), f"not checked: {row.status}") for row in fleet.unchecked
    ]
    styles = [*(worst_state(group.findings) for group in fleet.groups), *["error"] * len(fleet.unchecked)]
    lines = [paint(_headline(fleet), "bold"), "", *table(("Group", "Hosts", "Count", "Result"), rows, styles)]
    for number, group in enumerate(fleet.groups, 1):
        lines += ["", paint(printable(_group_title(number, group)), "bold"), *_group(group, number == 1)]
    for finding in fleet.findings:
        blank, title, *rest = finding_lines([finding])
        lines += [blank, f"{title} on {printable(finding.nodeset)}", *rest]
    return lines


def _wrappable(nodeset: str) -> str:
    return nodeset.replace(",", ", ")


def _result(group: Group) -> str:
    ids = ", ".join(dict.fromkeys(finding.id for finding in group.findings))
    return verdict(group.findings) + (f": {ids}" if ids else "")


def _group(group: Group, is_usual: bool) -> list[str]:
    lines = [line for remark in _group_remarks(group) for line in wrap(remark, "  ", "    ")]
    if is_usual:
        return [line for link in group.chain for line in wrap(link.text or "-", f"  {heading(link.link):11}")] + lines
    first, rest = _first_and_rest(group)
    for topic, differences in groupby(first, key=lambda difference: difference.topic):
        lines += [f"  {TOPICS[topic]}", *difference_lines(list(differences), ("group 1", "here"), "    ")]
    return lines + wrap(_more(rest), "  ")


def fleet_page(fleet: Fleet) -> Page:
    numbered = list(enumerate(fleet.groups, 1))
    rows = [
        *(_group_row(number, group, fleet.groups[0]) for number, group in numbered),
        *map(_unchecked_row, fleet.unchecked),
    ]
    main = element(
        "main",
        banner("Workstation doctor: fleet", _headline(fleet), worst_state(fleet.findings)),
        elements.table(("Hosts", "Result", *map(heading, LINKS)), rows, css="matrix"),
        element("small", "Bold text differs from group 1.") if fleet.groups[1:] else "",
        *(_section(number, group) for number, group in numbered if _has_section(group)),
        element("h2", "Findings") if fleet.findings else "",
        *(finding_card(finding, f"on {finding.nodeset}") for finding in fleet.findings),
    )
    return Page(_headline(fleet), main)


def _has_section(group: Group) -> bool:
    return bool(group.differences or _group_remarks(group))


def _group_row(number: int, group: Group, usual: Group) -> Element:
    name = element("a", group.nodeset, href=f"#group-{number}") if _has_section(group) else group.nodeset
    cells = []
    for link, usual_link in zip(group.chain, usual.chain, strict=True):
        text = link.text if link.text == usual_link.text else element("mark", link.text)
        sign = badge(link.state) if link.state in ("error", "warning") else ""
        cells.append(cell(heading(link.link), sign, text, css=link.state))
    return element(
        "tr",
        element("th", name, element("small", f"group {number}, {counted(len(group.hosts), 'host')}"), scope="row"),
        cell("Result", badge(worst_state(group.findings))),
        *cells,
    )


def _unchecked_row(row: Unchecked) -> Element:
    return element(
        "tr",
        element("th", row.nodeset, element("small", counted(len(row.hosts), "host")), scope="row"),
        cell("Result", element("span", row.status, css="badge absent")),
        element("td", f"Not checked: {row.detail}", colspan=str(len(LINKS))),
    )


def _section(number: int, group: Group) -> Element:
    parts = [element("h2", _group_title(number, group)), *(element("p", remark) for remark in _group_remarks(group))]
    shown, rest = _first_and_rest(group)
    if shown:
        parts.append(_differences(shown))
    if rest:
        cut = element("small", _more(rest[_DIFFERENCES_FOLDED:]))
        parts.append(element("details", element("summary", _more(rest)), _differences(rest[:_DIFFERENCES_FOLDED]), cut))
    return element("section", *parts, id=f"group-{number}")


def _differences(differences: Sequence[Difference]) -> Element:
    sides = ("Group 1", "Here")
    rows = (
        element("tr", element("th", f"{TOPICS[d.topic]}: {d.item}", scope="row"), *map(cell, sides, d.shown()))
        for d in differences
    )
    return elements.table(("What differs", *sides), rows, css="differences")


def _headline(fleet: Fleet) -> str:
    """Such as "40 hosts: 37 ok, 2 with errors, 1 not checked"."""
    words: dict[RowState, str] = {"ok": "ok", "warning": "with warnings", "error": "with errors"}
    counts = dict.fromkeys(words.values(), 0)
    for group in fleet.groups:
        counts[words[worst_state(group.findings)]] += len(group.hosts)
    counts["not checked"] = sum(len(row.hosts) for row in fleet.unchecked)
    parts = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return f"{counted(sum(counts.values()), 'host')}: {parts}"


def _group_title(number: int, group: Group) -> str:
    return f"Group {number}: {group.nodeset}"


def _group_remarks(group: Group) -> list[str]:
    remarks = [f"{finding.severity.capitalize()} {finding.id}: {finding.summary}" for finding in group.findings]
    if group.varies:
        remarks.append(f"Among themselves, these hosts differ only in: {listing(group.varies, _VARYING_SHOWN)}.")
    return remarks


def _first_and_rest(group: Group) -> tuple[list[Difference], list[Difference]]:
    """The first few of each topic, so that twenty libraries cannot hide another driver."""
    first, rest = [], []
    for _, of_topic in groupby(group.differences, key=lambda difference: difference.topic):
        found = list(of_topic)
        first += found[:_SHOWN_OF_EACH_TOPIC]
        rest += found[_SHOWN_OF_EACH_TOPIC:]
    return first, rest


def _more(rest: list[Difference]) -> str:
    return f"And {len(rest):,} more; --json lists them all." if rest else ""
