"""Many environments of one machine, on the terminal."""

from doctor.model.finding import Finding, worst_state
from doctor.workflows.diagnose.survey import Survey, SurveyedEnvironment

from .terminal import MARKS
from .text import counted, finding_lines, heading, paint, printable, verdict


def survey_report(survey: Survey, *, in_full: bool) -> str:
    """One line for each environment. The findings of the working ones are spelt out only `in_full`."""
    lines = []
    for row in survey.environments:
        lines.append(_line(row))
        if in_full and row.findings:
            lines += [*finding_lines(row.findings), ""]
    summed_up = {finding for row in survey.environments if row.version or in_full for finding in row.findings}
    lines += finding_lines(finding for finding in _alarms(survey.findings) if finding not in summed_up)
    total = f"{counted(len(survey.environments), 'environment')}: {verdict(survey.findings)}."
    lines += ["", paint(heading(total), worst_state(survey.findings))]
    if not in_full and _alarms(tuple(summed_up)):
        lines.append("`doctor diagnose --python PATH` gives the evidence and the remedy.")
    return "\n".join(lines)


def _alarms(findings: tuple[Finding, ...]) -> list[Finding]:
    return [finding for finding in findings if finding.severity != "info"]


def _line(row: SurveyedEnvironment) -> str:
    state = worst_state(row.findings)
    about = [
        f"{row.version} {row.kind}" if row.version else "not examined",
        *(f"kernel {name}" for name in row.kernels),
    ]
    ids = ", ".join(dict.fromkeys(finding.id for finding in _alarms(row.findings)))
    mark = MARKS[state if row.version or ids else "absent"]
    line = printable(f"{mark:4}  {row.python} ({', '.join(about)})  {ids}".rstrip())
    return paint(line, "" if state == "ok" else state)
