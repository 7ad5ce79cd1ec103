"""Which packages would supply the modules that an import lacks."""

import re

from doctor.knowledge.builds import OfficialBuild, families, family_name
from doctor.knowledge.modules import Provider, distribution_for
from doctor.model.imports import ImportFault
from doctor.model.snapshot import Snapshot
from doctor.rules.accelerators import builds_without_cuda
from doctor.rules.nvidia.builds import suitable_builds
from doctor.rules.once import once_per_snapshot
from doctor.rules.packages.requirements import installed_packages

_IMPORT_LINE = re.compile(r"(?m)^\s+(?:from ([\w.]+) )?import \(?([\w.]+)")


def providers_for(fault: ImportFault, snapshot: Snapshot, traceback: str = "") -> list[Provider]:
    """Of `from google.cloud import storage`, Python may name only `google`. The script or traceback has the rest."""
    lacking = ".".join(filter(None, (fault.module, fault.name)))
    is_absent = fault.problem == "no-module" and not fault.module_path
    if not is_absent and not (fault.problem == "no-name" and not distribution_for(fault.module or "")):
        return []
    asked = [name.replace(":", ".") for name in snapshot.imports.roots.get(fault.root or "", ())]
    asked += [".".join(filter(None, parts)) for parts in _IMPORT_LINE.findall(traceback)]
    known = filter(None, map(distribution_for, [lacking, *(name for name in asked if name.startswith(f"{lacking}."))]))
    # Where the provider is there under another name, as opencv-python-headless is, the module's top is too.
    top = lacking.partition(".")[0]
    has_top = top in snapshot.imports.providers and distribution_for(top)
    installed = installed_packages(snapshot)
    return [one for one in dict.fromkeys(known) if one.constraint or not (has_top or one.package in installed)]


@once_per_snapshot
def first_builds(snapshot: Snapshot) -> dict[str, OfficialBuild]:
    """For each framework that is not installed, the newest build that suits the cards; the default index first."""
    present = set(map(family_name, installed_packages(snapshot)))
    chosen = {}
    for framework in families().keys() - present if snapshot.accelerators else ():
        python = snapshot.environment.python.version
        builds = builds_without_cuda(framework, snapshot, python)
        builds += suitable_builds(framework, snapshot, python=python) if snapshot.driver.gpus else []
        if build := min(builds, key=lambda build: build.index is not None, default=None):
            chosen[framework] = chosen[build.package] = build
    return chosen


def requirement_of(provider: Provider, snapshot: Snapshot) -> str:
    build = first_builds(snapshot).get(provider.package)
    if build is None:
        return provider.requirement
    return f"{build.pins()[0]} from {build.index}" if build.index else build.pins()[0]
