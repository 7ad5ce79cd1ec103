"""Packages whose files are damaged."""

from collections.abc import Iterator, Sequence

from doctor.knowledge.frameworks import framework_of
from doctor.model import paths
from doctor.model.environment import Damage
from doctor.model.finding import Finding, Kind, Severity
from doctor.model.imports import ImportFault
from doctor.model.snapshot import Snapshot
from doctor.plugins import check
from doctor.rules.imports.failures import import_failures
from doctor.rules.imports.wording import severity_of, what_fails
from doctor.rules.libraries.causes import Fault, faults_in, loaded_files, severity
from doctor.rules.packages.requirements import installed_packages
from doctor.rules.toolchain.training import needed_late_for
from doctor.rules.wording import effect, listing, need_line

_MOST_FILES = 5

PACKAGE_DAMAGED = Kind(
    id="package-damaged",
    title="Files of an installed package are missing or damaged",
    link="framework",
    explanation="Files that a package's installer listed are gone or cut short, or its metadata cannot be read. A full "
    "disk, a clean-up script, or removing another wheel that owned the same files does this. `pip check` reads only "
    "metadata, and passes. The doctor compares names and sizes. Of a package that fails to import, and with "
    "`--live`, it also compares the content with the recorded hashes.",
    example="torch 2.9.1 cannot be imported: nvidia-cudnn-cu12 9.10.2.21 is damaged (libcudnn.so.9).",
    cure="`doctor fix` installs the same version again.",
)


@check("package-damaged", "environment-unreadable")
def damaged_packages(snapshot: Snapshot) -> Iterator[Finding]:
    """Files that a package's installer listed are gone, cut short or closed to this user."""
    environment = snapshot.environment
    load_faults = faults_in(snapshot, "damage")
    overlapping = {name for overlap in environment.overlaps for name in overlap.packages}
    closed = {damage.package: damage for damage in environment.damage if damage.unreadable}
    damaged = {d.package: d for d in environment.damage if not d.unreadable_metadata and d.package not in overlapping}
    for name in dict.fromkeys([*load_faults, *damaged]):
        if name not in closed:
            yield _damaged(damaged.get(name, Damage(name)), load_faults.get(name, []), snapshot)
    if closed:
        yield _closed(list(closed.values()), snapshot)
    for damage in environment.damage:
        if damage.unreadable_metadata and not damage.unreadable:
            yield _without_metadata(damage, snapshot)


def _closed(damages: Sequence[Damage], snapshot: Snapshot) -> Finding:
    """One install under a strict umask closes many packages at once."""
    places = [path for damage in damages for path in damage.unreadable]
    labels = listing(snapshot.environment.label(damage.package) for damage in damages)
    return Finding(
        id="environment-unreadable",
        severity="error",
        summary=f"You may not read the files of {labels}, so Python cannot import them.",
        evidence=tuple(f"{path} is there, but closed to this user" for path in places[:_MOST_FILES]),
        remedy="Ask their owner to make them readable, with `chmod -R a+rX`. An install under umask 077 does this.",
        packages=tuple(damage.package for damage in damages),
        paths=tuple(places),
    )


def _without_metadata(damage: Damage, snapshot: Snapshot) -> Finding:
    has_another = damage.package in installed_packages(snapshot)
    outcome = "installers may misjudge it" if has_another else "neither installers nor this report know it"
    return Finding(
        id=PACKAGE_DAMAGED.id,
        severity="warning" if framework_of(damage.package) and not has_another else "info",
        summary=f"The metadata of {damage.package} cannot be read, so {outcome}.",
        evidence=(f"{damage.unreadable_metadata} gives no name and version",),
        remedy="If it is left from a removed package, delete that directory. Otherwise install the package again.",
        paths=(damage.unreadable_metadata,),
    )


def _damaged(damage: Damage, load_faults: Sequence[Fault], snapshot: Snapshot) -> Finding:
    needs = list({fault.need.name: fault.need for fault in load_faults}.values())
    level, summary = _verdict(damage, load_faults, snapshot)
    loaded = loaded_files(needs)
    evidence = [f"{path} is gone" for path in damage.missing[:_MOST_FILES]]
    evidence += [f"{path}: {defect}" for path, defect in damage.broken.items() if path not in loaded][:_MOST_FILES]
    evidence += [f"{path} has another size than was installed" for path in damage.resized[:_MOST_FILES]]
    evidence += [f"{path} no longer has its recorded hash" for path in list(damage.edited)[:_MOST_FILES]]
    if evidence and (package := installed_packages(snapshot).get(damage.package)):
        evidence.append(f"{package.metadata}/RECORD lists them")
    stopped = [fault.stack.package for fault in load_faults]
    return Finding(
        id=PACKAGE_DAMAGED.id,
        severity=level,
        summary=summary,
        evidence=(*map(need_line, needs[:_MOST_FILES]), *evidence),
        remedy="Install the same version again.",
        culprit=damage.package,
        libraries=tuple(need.name for need in needs),
        paths=(*damage.missing, *damage.broken) or (*damage.resized, *damage.edited) or tuple(loaded),
        affects=tuple(dict.fromkeys([*stopped, damage.package])) if stopped else (),
    )


def _verdict(damage: Damage, load_faults: Sequence[Fault], snapshot: Snapshot) -> tuple[Severity, str]:
    label, needs = snapshot.environment.label(damage.package), [fault.need for fault in load_faults]
    lost = [*damage.missing, *damage.broken]
    files = listing(map(paths.basename, lost or [need.name for need in needs] or damage.resized))
    if severity(needs, snapshot) == "error":
        stack = load_faults[0].stack
        culprit = "it" if stack.package == damage.package else label
        return "error", f"{stack.label} {effect(needs, snapshot)}: {culprit} is damaged ({files})."
    if work := next(filter(None, (needed_late_for(path, snapshot) for path in lost)), None):
        return "error", f"{label} is damaged, and {work} will fail without {files}."
    if any(map(_is_there_to_be_imported, lost)):
        return "error", f"{label} is damaged, and will fail where it needs {files}."
    if lost or needs:
        return "warning", f"{label} is damaged ({files}), though nothing here is known to load that."
    if damage.edited:
        return _verdict_on_edits(damage, label, snapshot)
    return severity(needs, snapshot), f"{label} was changed after it was installed ({files}), and still loads."


def _verdict_on_edits(damage: Damage, label: str, snapshot: Snapshot) -> tuple[Severity, str]:
    """An edit is the cause where an import ends in that file, or misses a name in it.

    Added code that raises an error may be right to, so there the error's own words stay the finding.
    """
    level: Severity = "info"
    for failure in import_failures(snapshot):
        faults = [fault for fault in failure.faults if not _is_raised_by_added_code(fault, damage)]
        ends = [path for f in faults for path in (f.module_path, *(step.path for step in f.chain[-1:]))]
        if culprits := [paths.basename(path) for path in ends if path and path in damage.edited]:
            cause = f"{listing(culprits)} of {label} was edited since its install"
            return severity_of(failure, snapshot), f"{what_fails(failure, snapshot)}: {cause}."
        if any(package and package.name == damage.package for package in (failure.importer, failure.dependency)):
            level = "warning"
    doubt = ", which may be why an import fails" if level == "warning" else ""
    return level, f"{label} was edited since its install ({listing(map(paths.basename, damage.edited))}){doubt}."


def _is_raised_by_added_code(fault: ImportFault, damage: Damage) -> bool:
    is_a_slip = fault.message.startswith(("SyntaxError", "IndentationError", "NameError", "TypeError"))
    return fault.problem == "raised" and not is_a_slip and any(s.path in damage.extended for s in fault.chain[-1:])


def _is_there_to_be_imported(path: str) -> bool:
    """True of Python code, extension modules and their bundled libraries. A plain library may never be loaded."""
    return not paths.basename(path).startswith(("lib", "ptxas")) or ".libs/" in path
