"""The timeline of `doctor changes`."""

from doctor.workflows.history.changes import Timeline

from .text import heading, paint, printable, wrap


def changes_lines(timeline: Timeline, most: int) -> list[str]:
    lines = [paint(printable(timeline.python), "bold"), ""]
    for summary in timeline.summaries[:most] or ["it has no packages of its own"]:
        lines += wrap(f"{heading(summary)}.", "", "  ")
    if older := timeline.changes[most:]:
        lines.append(f"`--all` shows {len(older)} more.")
    own = [change for change in timeline.changes if not change.of_machine]
    if own[1:]:
        advice = "`doctor restore` takes back your last install or removal."
        if any(move.before_from == "unknown" for move in own[0].packages):
            advice += " The doctor kept no history then, so what that replaced is unknown; `--estimate` works it out."
        lines += ["", *wrap(advice)]
    return lines
