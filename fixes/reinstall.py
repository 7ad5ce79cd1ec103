"""Pinned reinstalls and changes of version that need no search."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from doctor.knowledge.builds import companion_for
from doctor.model.actions import Fix
from doctor.model.finding import Finding
from doctor.model.snapshot import Snapshot
from doctor.model.versions import numbers
from doctor.plugins import fixer
from doctor.rules.libraries.causes import mismatched_hosts, unmet_libraries
from doctor.rules.packages.remedies import clean_install, package_cure
from doctor.rules.packages.requirements import (
    installed_packages,
    is_satisfiable,
    limits_on,
    same_version,
    tightest,
    wanted_version,
    wheels_for,
)
from doctor.rules.wording import listing

_LAST_NUMPY_1 = "1.26.4"
_LAST_PYTHON_FOR_NUMPY_1 = (3, 12)


@fixer("package-damaged", "python-unsupported")
def same_version_again(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    if finding.packages:
        requirements = [same_version(name, snapshot) for name in finding.packages]
        edited = [damage.package for damage in snapshot.environment.damage if any(damage.edited.values())]
        risks = [f"The edits in {name} may be somebody's work." for name in finding.packages if name in edited]
        yield package_cure(requirements, "A fresh copy has the files that this one lacks.", snapshot, risks=risks)


@fixer("package-overlap")
def keep_one(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    if finding.culprit and not finding.other_packages:
        yield clean_install(finding.culprit, snapshot)
    elif finding.culprit:
        kept = finding.other_packages
        why = f"Removing {finding.culprit} takes the shared files too, so {listing(kept)} is installed again."
        yield package_cure([same_version(name, snapshot) for name in kept], why, snapshot, remove=[finding.culprit])


@fixer("package-conflict")
def version_asked_for(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    if finding.culprit and (host := mismatched_hosts(snapshot).get(finding.culprit)):
        if match := companion_for(finding.culprit, host.package, host.version):
            why = f"It is the one built for {host.label}."
            yield package_cure([match.requirement], why, snapshot, index_url=match.index_url, other_build=True)
        return
    names = [name for name in finding.packages if not all(pin.met for pin in limits_on(name, snapshot))]
    if names:
        changed = [stack.label for name in names if (stack := snapshot.stack(name))]
        wanted = {name: wanted_version(name, snapshot) for name in names}
        disputed = [name for name in names if not is_satisfiable(SpecifierSet(wanted[name].removeprefix(name)))]
        yield package_cure(
            list(wanted.values()),
            "That is what the installed packages need.",
            snapshot,
            with_dependencies=any(name not in installed_packages(snapshot) for name in names),
            risks=[f"This changes the version of {label}; your code may behave differently." for label in changed],
            refused=f"no version of {listing(disputed)} suits every package that needs it." if disputed else None,
        )


@fixer("library-missing", "cuda-mismatch", "cudnn-mismatch")
def wheels_of_the_extras(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    stack, needs = unmet_libraries(finding, snapshot)
    if stack and (wheels := wheels_for((need.name for need in needs), stack, snapshot)):
        why = f"{stack.label} names these wheels for its GPU support."
        yield package_cure(wheels, why, snapshot, with_dependencies=True)


@fixer("numpy-abi")
def back_to_numpy_1(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    python = snapshot.environment.python.version
    excluding = [pin for pin in limits_on("numpy", snapshot) if _LAST_NUMPY_1 not in pin.specifier]
    # A pin that rules out both this NumPy and the last NumPy 1 asks for an older one still.
    needing_2 = [pin.by.label for pin in excluding if pin.met]
    constraint = tightest([SpecifierSet("<2"), *(pin.specifier for pin in excluding)])
    requirement = f"numpy{constraint}" if excluding and not needing_2 else f"numpy=={_LAST_NUMPY_1}"
    refused = None
    if numbers(python)[:2] > _LAST_PYTHON_FOR_NUMPY_1:
        refused = f"NumPy 1 was never released for Python {python}"
    elif needing_2:
        refused = f"{listing(needing_2)} needs another NumPy than {_LAST_NUMPY_1}"
    why = f"It is the last NumPy that {listing(finding.other_packages)} can work with."
    yield package_cure([requirement], why, snapshot, refused=refused)
