"""The diagnosis, for a terminal or a pipe."""

from msgspec.structs import replace

from doctor.engine.overview import Row
from doctor.engine.report import DiagnosisReport
from doctor.model.finding import RowState, worst_state
from doctor.model.snapshot import Snapshot

from .text import finding_lines, heading, paint, printable, table, verdict, wrap

MARKS: dict[RowState, str] = {"ok": "ok", "warning": "warn", "error": "FAIL", "absent": "-"}
_CHOSEN_BY = {
    "VIRTUAL_ENV": ", active",
    "CONDA_PREFIX": ", active",
    "project": ", this project's",
    "PATH": ", first on PATH",
}
_NOT_RUN = "No package was imported and no GPU was used; `--live` does both."
_NOT_RUN_IN_AN_IMAGE = "Nothing in it was run."


def title_lines(snapshot: Snapshot) -> list[str]:
    python = snapshot.environment.python
    title = f"{python.executable} (Python {python.version}, {python.kind}{_CHOSEN_BY.get(python.chosen_by, '')})"
    place = f"{snapshot.host.image}: " if snapshot.host.image else ""
    return [paint(printable(place + title), "bold")]


def _rows_that_matter(report: DiagnosisReport) -> list[Row]:
    """The chain from the GPU up, unless there is no GPU and no build for one, or the fault lies elsewhere."""
    rows = [row for row in report.overview if (row.item, row.found) != ("framework", "none")]
    hardware = [row for row in rows if row.link in ("GPU", "driver", "toolkit")]
    uses_a_gpu = any(row.expected or (row.state == "ok" and row.link != "toolkit") for row in hardware)
    unmet = [row for row in rows if row.link == "libraries" and row.state == "error"]
    if any(row.state in ("error", "warning") for row in hardware) or (uses_a_gpu and (report.ok or unmet)):
        return rows
    return [row for row in rows if row.link == "framework"] if report.ok else [row for row in unmet if row.expected]


def terminal_report(snapshot: Snapshot, report: DiagnosisReport) -> str:
    python, rows, findings = snapshot.environment.python, _rows_that_matter(report), report.findings

    def short(text: str) -> str:
        """The title names the environment, and its full path would fill every line."""
        return text.replace(python.site_packages, "site-packages") if python.site_packages else text

    cells = [(MARKS[row.state], row.item, row.expected, short(row.found)) for row in rows]
    styles = [row.state if row.state in ("error", "warning") else "" for row in rows]
    lines = title_lines(snapshot)
    lines += ["", *table(("", "", "expected", "found"), cells, styles)] if rows else []
    lines += finding_lines(
        replace(finding, summary=short(finding.summary), evidence=tuple(map(short, finding.evidence)))
        for finding in findings
    )
    left_out = f" ({len(report.ignored)} ignored)" if report.ignored else ""
    lines += ["", paint(f"{heading(verdict(findings))}{left_out}.", worst_state(findings))]
    if report.ok and not snapshot.ran_live:
        lines += wrap(_NOT_RUN_IN_AN_IMAGE if snapshot.host.image else _NOT_RUN)
    return "\n".join(lines)
