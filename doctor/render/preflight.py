"""What `doctor preflight` prints."""

from collections.abc import Iterator, Sequence

from doctor.model.finding import worst_state
from doctor.rules.wording import listing
from doctor.workflows.preflight.amending import LineChange
from doctor.workflows.preflight.report import PreflightReport

from .text import counted, finding_lines, heading, paint, printable, size, verdict, wrap

_SOURCES = {"metadata": "From metadata: ", "table": "From the doctor's tables: ", "unknown": "Unknown: "}


def preflight_lines(report: PreflightReport) -> list[str]:
    hardware = [listing(report.gpus), f"driver {report.driver}" if report.driver else None]
    lines = [paint(line, "bold") for line in wrap(report.file)]
    lines += wrap(", ".join(filter(None, [report.platform, *hardware])), "  For ", "  ")
    if found := finding_lines(report.findings) + change_lines(report.changes):
        lines += [*found, ""]
    if report.packages:
        lines += wrap(_download(report), "  ")
    for note in (*_unread(report), *(f"{_SOURCES[fact.source]}{fact.text}." for fact in report.facts), *report.notes):
        lines += wrap(note, "  ", "    ")
    ending = heading(verdict(report.findings))
    return [
        *lines,
        *([""] if lines[-1] else []),
        paint(f"{ending}. Nothing was installed, and no package's code ran.", worst_state(report.findings)),
    ]


def change_lines(changes: Sequence[LineChange]) -> list[str]:
    lines = ["", "The changed lines:"] if changes else []
    for change in changes:
        place = f"  ({change.file}, line {change.line})" if change.line else ""
        if change.old:
            lines.append(paint(printable(f"  - {change.old}{place}"), "error"))
        if change.new:
            lines.append(paint(printable(f"  + {change.new}"), "ok"))
    return lines


def _download(report: PreflightReport) -> str:
    packages = counted(len(report.packages), "package")
    unknown = sum(package.download_bytes is None for package in report.packages)
    if report.download_bytes is None:
        return f"{packages}; the size of the download is unknown."
    return f"{packages}, {'at least ' if unknown else ''}{size(report.download_bytes)} to download."


def _unread(report: PreflightReport) -> Iterator[str]:
    if report.read_bytes:
        yield f"{size(report.read_bytes)} of their wheels were read."
    if whole := [name for name, files in report.unread.items() if not files]:
        yield f"Not read, and judged by metadata alone: {listing(whole, 8)}."
    if parts := sorted((name for name, files in report.unread.items() if files), key=lambda name: "nvidia" in name):
        files = counted(sum(map(len, report.unread.values())), "file")
        yield f"Not read: {files} of {listing(parts, 4)}. --max-download sets the limit."
