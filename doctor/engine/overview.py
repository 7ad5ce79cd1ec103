"""Expected against found: the chain from the GPU to the framework, for every form of report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from msgspec import Struct

from doctor.knowledge.nvidia.libraries import CUDART, CUDNN, family, is_driver_library, stem, suffix
from doctor.model.finding import ChainLink, Finding, RowState, errors, worst_state
from doctor.model.loading import Need, Stack
from doctor.model.snapshot import Snapshot
from doctor.model.versions import numbers
from doctor.plugins import kind_of
from doctor.rules.accelerators import computing_cards
from doctor.rules.nvidia.compatibility import oldest_driver_for_all
from doctor.rules.nvidia.driver import usable_driver

_MOST_OTHER_PACKAGES = 6
LINKS: tuple[ChainLink, ...] = get_args(ChainLink)
_WORST_FIRST: tuple[RowState, ...] = ("error", "warning", "ok", "absent")
_ROWS_NAMED = 2


class Row(Struct, frozen=True):
    link: ChainLink
    item: str
    expected: str
    found: str
    state: RowState


def overview(snapshot: Snapshot, findings: Sequence[Finding]) -> list[Row]:
    """At least one row for each link, in the chain's order."""
    on_gpu = [stack for stack in snapshot.stacks if stack.gpu_build and not stack.host]
    return [
        _gpu_row(snapshot, on_gpu, findings),
        _driver_row(snapshot, on_gpu, findings),
        _toolkit_row(snapshot, on_gpu, findings),
        *_library_rows(snapshot, on_gpu, findings),
        *_framework_rows(snapshot, findings),
    ]


def _marking(link: ChainLink, findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if kind_of(finding.id).link == link]


def _joined(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, texts)))


def _gpu_row(snapshot: Snapshot, stacks: list[Stack], findings: Sequence[Finding]) -> Row:
    cards = [card for card in computing_cards(snapshot) if card.name or card.address]
    names = Counter(card.label for card in cards)
    found = _joined([f"{count} x {name}" if count > 1 else name for name, count in names.items()])
    largest = max((k for stack in stacks for k in stack.kernels), key=lambda kernels: kernels.size, default=None)
    built = sorted({numbers(name)[0] for name in largest.sass + largest.ptx if numbers(name)}) if largest else []
    expected = f"sm_{built[0]} to sm_{built[-1]}" if built else ""
    absent = "none" if snapshot.examined("driver") else "unknown"
    return Row("GPU", "GPU", expected, found or absent, worst_state(_marking("GPU", findings), found))


def _driver_row(snapshot: Snapshot, stacks: list[Stack], findings: Sequence[Finding]) -> Row:
    driver = snapshot.driver
    needed, found = oldest_driver_for_all(stacks, snapshot), driver.version
    if usable := usable_driver(snapshot):
        found += f" with libcuda {usable.version}" if usable.version != driver.version else ""
        found += f" (up to CUDA {usable.cuda})" if usable.cuda else ""
    state = worst_state(_marking("driver", findings), found)
    return Row("driver", "driver", needed and f"{needed} or newer", found or "none", state)


def _toolkit_row(snapshot: Snapshot, stacks: list[Stack], findings: Sequence[Finding]) -> Row:
    found = _joined(
        [f"{t.version or 'unknown'} ({'wheels' if t.kind == 'pip' else t.root})" for t in snapshot.toolkits]
    )
    bundled = [n for stack in stacks for n in stack.needs if stem(n.name) == CUDART and n.met and n.library]
    found = found or _joined([need.library.path for need in bundled if need.library])
    if not found and stacks and not any(family(need.name) for stack in stacks for need in stack.needs):
        found = "built into the framework"
    state = worst_state(_marking("toolkit", findings), found)
    return Row("toolkit", "CUDA", _joined(stack.cuda for stack in stacks), found or "none", state)


def _library_rows(snapshot: Snapshot, stacks: list[Stack], findings: Sequence[Finding]) -> Iterator[Row]:
    """cuDNN has a row of its own, and so has each other library only while something is wrong with it."""
    needs = {n.name: n for stack in snapshot.stacks for n in stack.needs if not is_driver_library(n.name)}
    blamed = {name for finding in findings if finding.severity != "info" for name in finding.libraries}
    rest = []
    for name, need in needs.items():
        if stem(name) == CUDNN or name in blamed:
            known = family(name)
            built = next((stack.cudnn for stack in stacks if stem(name) == CUDNN and need in stack.needs), "")
            expected = name if not built or built == suffix(name) else f"{built} or newer"
            state = worst_state((finding for finding in findings if name in finding.libraries), need.met)
            yield Row("libraries", known.label if known else stem(name), expected, _found(need), state)
        elif need.when != "optional":
            rest.append(need)
    if rest or not needs:
        met = sum(need.met for need in rest)
        state = worst_state((f for f in _marking("libraries", findings) if not f.libraries), rest and met == len(rest))
        item = "other libraries" if len(rest) < len(needs) else "libraries"
        yield Row("libraries", item, str(len(rest) or ""), f"{met} found" if rest else "none needed", state)


def _found(need: Need) -> str:
    library = need.library
    if library is None:
        others = _joined(c.library.soname for c in need.candidates if c.library.soname != need.name)
        elsewhere = any(c.library.soname == need.name for c in need.candidates)
        return "not on the search path" if elsewhere else f"only {others}" if others else "none"
    if need.met:
        return library.version or library.path
    return "a broken file" if library.defect else "a file that does not fit"


def _framework_rows(snapshot: Snapshot, findings: Sequence[Finding]) -> Iterator[Row]:
    """One for each framework and CUDA package, and for each other package that a finding calls broken."""
    about: defaultdict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        link = kind_of(finding.id).link
        if finding.severity == "error" or (finding.severity == "warning" and link in ("libraries", "framework")):
            for name in finding.victims:
                about[name].append(finding)
    rows = {
        stack.package: Row("framework", stack.package, "", _build(stack), worst_state(about[stack.package]))
        for stack in snapshot.stacks
        if stack.framework or stack.host or stack.gpu_build
    }
    broken = [name for name in about if name not in rows and errors(about[name])]
    for package in filter(None, map(snapshot.environment.package, broken[:_MOST_OTHER_PACKAGES])):
        rows[package.name] = Row("framework", package.name, "", package.version, "error")
    yield from rows.values()
    if not rows:
        yield Row("framework", "framework", "", "none", worst_state(_marking("framework", findings), present=False))


def _build(stack: Stack) -> str:
    if stack.cuda or stack.gpu_build:
        return f"{stack.version} for CUDA {stack.cuda}".rstrip()
    # With unresolved symbols it fails before any code for a GPU is reached, so we cannot tell.
    return stack.version if stack.unresolved else f"{stack.version} without CUDA"


class LinkSummary(Struct, frozen=True):
    link: ChainLink
    state: RowState
    text: str


def chain(rows: Sequence[Row]) -> list[LinkSummary]:
    return [_summarize(link, [row for row in rows if row.link == link]) for link in LINKS]


def _summarize(link: ChainLink, rows: list[Row]) -> LinkSummary:
    state: RowState = next((state for state in _WORST_FIRST if any(row.state == state for row in rows)), "absent")
    phrases = list(dict.fromkeys(_phrase(row) for row in rows if row.state == state))
    more = f" and {len(phrases) - _ROWS_NAMED} more" if phrases[_ROWS_NAMED:] else ""
    return LinkSummary(link, state, ", ".join(phrases[:_ROWS_NAMED]) + more)


def _phrase(row: Row) -> str:
    """What was found, with the item's name where the link has several items."""
    if row.link not in ("libraries", "framework") or row.item == row.link:
        return row.found
    if row.link == "libraries" and (row.state != "ok" or "/" in row.found):
        return row.item  # the details are too long for a summary
    return f"{row.item}: {row.found}" if row.link == "libraries" else f"{row.item} {row.found}"
