"""The diagnosis as a page, and the parts that other pages share with it."""

import re
from collections.abc import Iterator
from itertools import groupby

from doctor.engine.overview import LinkSummary, Row
from doctor.engine.report import DiagnosisReport
from doctor.model.finding import Finding, RowState, worst_state
from doctor.model.remedy import Remedy, ShellCommand
from doctor.model.snapshot import Snapshot
from doctor.render.text import heading, verdict

from .elements import Element, Page, cell, element, table

_STATE_WORDS: dict[RowState, str] = {"error": "broken", "warning": "warning", "ok": "ok", "absent": "absent"}
_QUOTED_COMMAND = re.compile(r"(?<![^ (])`(\w[\w ./=+-]*)`(?![\w/`])")  # backticks inside a path stay text


def diagnosis_page(snapshot: Snapshot, report: DiagnosisReport) -> Page:
    findings = report.findings
    facts = [part for label, value in _about(snapshot) for part in (element("dt", label), element("dd", value))]
    main = element(
        "main",
        banner("Workstation doctor", verdict(findings), worst_state(findings)),
        element("dl", *facts),
        element("ol", *map(_link, report.chain), css="chain", **{"aria-label": "From the GPU to the framework"}),
        element("h2", "Findings") if findings else "",
        *map(finding_card, findings),
        element("h2", "Expected and found"),
        table(("Item", "Expected", "Found", "State"), map(_row, report.overview)),
    )
    return Page(f"{snapshot.host.name or 'Workstation'}: {verdict(findings)}", main)


def banner(product: str, headline: str, state: RowState) -> Element:
    return element("header", element("p", product), element("h1", heading(headline)), css=state)


def badge(state: RowState) -> Element:
    """A word and a sign as well as a colour."""
    return element("span", _STATE_WORDS[state], css=f"badge {state}")


def finding_card(finding: Finding, where: str = "") -> Element:
    severity = element("span", finding.severity, css=f"badge {finding.severity}")
    return element(
        "article",
        element("p", severity, " ", element("code", finding.id), " ", where, css="kind"),
        element("h3", finding.summary),
        element("ul", *(element("li", fact) for fact in finding.evidence)) if finding.evidence else "",
        element("div", element("h4", "Remedy"), *_steps(finding.remedy), css="remedy") if finding.remedy else "",
        css=finding.severity,
    )


def _steps(remedy: str) -> Iterator[Element]:
    """A paragraph for each line of prose, and a block for each run of commands."""
    for _, run in groupby(filter(None, Remedy(remedy).steps), key=lambda step: isinstance(step, ShellCommand)):
        steps = list(run)
        yield from (_prose(step) for step in steps if isinstance(step, str))
        if commands := [step.line for step in steps if isinstance(step, ShellCommand)]:
            yield element("pre", "\n".join(commands))


def _prose(text: str) -> Element:
    spans = enumerate(_QUOTED_COMMAND.split(text))  # every other one is a command
    return element("p", *(element("code", span) if index % 2 else span for index, span in spans))


def _link(link: LinkSummary) -> Element:
    return element("li", element("b", heading(link.link)), badge(link.state), element("p", link.text), css=link.state)


def _row(row: Row) -> Element:
    return element(
        "tr",
        element("th", row.item, scope="row"),
        cell("Expected", row.expected),
        cell("Found", row.found),
        cell("State", badge(row.state)),
        css=row.state,
    )


def _about(snapshot: Snapshot) -> list[tuple[str, str]]:
    """What a reader of a bug report asks first, as labels and values."""
    host, python = snapshot.host, snapshot.environment.python
    system = [host.distribution, host.machine, host.kernel and f"Linux {host.kernel}"]
    system += [host.glibc and f"glibc {host.glibc}", "WSL2" if host.wsl else "", "container" if host.container else ""]
    lines = {
        "Python": python.executable and f"{python.executable} ({python.version}, {python.kind})",
        "Image": host.image,
        "Host": host.name,
        "System": ", ".join(filter(None, system)),
        "CPU": snapshot.cpu.name,
        "Examined": snapshot.taken and f"{snapshot.taken} by workstation-doctor {snapshot.doctor_version}",
    }
    return [(label, value) for label, value in lines.items() if value]
