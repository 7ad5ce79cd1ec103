"""Says which findings a search for versions may cure. The search itself belongs to `doctor fix`."""

from collections.abc import Iterator

from doctor.knowledge.builds import companion_for
from doctor.model.actions import Fix
from doctor.model.finding import Finding
from doctor.model.snapshot import Snapshot
from doctor.plugins import fixer
from doctor.rules.libraries.causes import mismatched_hosts, unmet_libraries
from doctor.rules.packages.remedies import SEARCH
from doctor.rules.packages.replacing import obstacle
from doctor.rules.packages.requirements import installer_of


@fixer("import-broken", "old-call")
def versions_that_import(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    yield from _search(finding, snapshot)


@fixer("package-conflict", "numpy-abi")
def versions_that_agree(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    if not finding.culprit or installer_of(finding.culprit, snapshot) == "conda":
        return  # conda solves the known constraint by itself
    if host := mismatched_hosts(snapshot).get(finding.culprit):
        if not companion_for(finding.culprit, host.package, host.version):
            yield from _search(finding, snapshot)
    elif not finding.libraries:  # a library is found by its place in the environment, so no overlay can replace it
        yield from _search(finding, snapshot)


@fixer("library-broken", "symbol-missing")
def release_that_suits_this_glibc(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    needs = unmet_libraries(finding, snapshot)[1]
    if any(need.name == "libc.so.6" or (need.library and need.library.executable_stack) for need in needs):
        yield from _search(finding, snapshot)


def _search(finding: Finding, snapshot: Snapshot) -> Iterator[Fix]:
    if finding.severity == "error":
        refused = obstacle((), snapshot) or ""
        yield Fix(method=SEARCH, tier="safe", title="Search for the nearest versions that work", refused=refused)
