"""Package cures, and the commands that make the same changes by hand."""

import re
from collections.abc import Sequence

from doctor.knowledge.builds import index_of
from doctor.model.actions import ChangePackages, Fix
from doctor.model.commands import command_line
from doctor.model.names import required_name
from doctor.model.snapshot import Snapshot
from doctor.rules.wording import listing

from .project_pins import declared_risks
from .replacing import obstacle
from .requirements import installed_packages, installer_of

SEARCH = "search"  # the method of a cure whose actions are known only after a search for versions
ONLY_ON_REQUEST = "new-environment"  # it leaves the user's environment as broken as it was


def package_cure(
    requirements: Sequence[str],
    why: str,
    snapshot: Snapshot,
    *,
    remove: Sequence[str] = (),
    index_url: str = "",
    with_dependencies: bool = False,
    risks: Sequence[str] = (),
    refused: str | None = None,
    other_build: bool = False,
) -> Fix:
    """A cure that installs `requirements`, each with the installer that owns it. Any risk makes it risky."""
    names = [required_name(requirement) for requirement in requirements]
    installed = installed_packages(snapshot)
    present = [installed[name] for name in names if name in installed]
    if not other_build:
        index_url = index_url or next(filter(None, (index_of(p.name, p.version) for p in present)), "")
    actions = package_changes(
        requirements, snapshot, remove=remove, index_url=index_url, with_dependencies=with_dependencies
    )
    if other_build:
        direct = [package for name in (*names, *remove) if (package := installed.get(name)) and package.origin]
        risks = [*risks, *(f"This replaces a build that came from {p.origin}, not from an index." for p in direct)]
    risks = [*risks, *declared_risks(actions, snapshot)]
    verb = f"Remove {listing(remove)} and install" if remove else "Install"
    parts = [f"{listing(action.install)} with {action.installer}" for action in actions if action.install]
    size_is_known = len(present) == len(names) and all(package.native_bytes for package in present)
    native_bytes = sum(package.native_bytes for package in present)
    return Fix(
        method="reinstall",
        tier="risky" if risks else "safe",
        title=f"{verb} {', and '.join(parts)}",
        why=why,
        actions=actions,
        notes=tuple(risks),
        download_bytes=native_bytes // 2 if size_is_known and not other_build else None,  # it packs to about half
        refused=refused or obstacle([*names, *remove], snapshot, other_build=other_build) or "",
    )


def clean_install(name: str, snapshot: Snapshot) -> Fix:
    """One copy in place of two: conda's if one is, since only conda may remove that, and else the later."""
    double = next(double for double in snapshot.environment.double_installs if double.later.name == name)
    why = "That removes the files of both copies."
    record = next((r for r in snapshot.environment.conda_packages if r.name == double.earlier.conda_name), None)
    if record is None or double.later.conda_name:
        return package_cure([f"{name}=={double.later.version}"], why, snapshot)
    spec = f"{record.name}={record.version}={record.build}"
    return Fix(
        method="reinstall",
        tier="risky",
        title=f"Install {spec} with conda",
        why=why,
        actions=(ChangePackages(python=snapshot.environment.python.executable, installer="conda", install=(spec,)),),
        notes=(f"This goes back from {double.later.label} to conda's version.",),
        download_bytes=None,
    )


def package_changes(
    requirements: Sequence[str],
    snapshot: Snapshot,
    *,
    remove: Sequence[str] = (),
    index_url: str = "",
    with_dependencies: bool = False,
) -> tuple[ChangePackages, ...]:
    """One action for conda's packages, and one for all others."""
    python = snapshot.environment.python.executable
    owners = {name: installer_of(name, snapshot) for name in (*map(required_name, requirements), *remove)}
    actions = []
    if "conda" in owners.values():
        specs = tuple(_conda_spec(text, snapshot) for text in requirements if owners[required_name(text)] == "conda")
        is_change = not all(_is_installed(spec, snapshot) for spec in specs)
        gone = tuple(_conda_name(name, snapshot) for name in remove if owners[name] == "conda")
        actions.append(
            ChangePackages(python=python, installer="conda", install=specs, remove=gone, with_dependencies=is_change)
        )
    if others := [owner for owner in owners.values() if owner != "conda"]:
        wheels = ChangePackages(
            python=python,
            installer=others[0],
            install=tuple(_exact(text, snapshot) for text in requirements if owners[required_name(text)] != "conda"),
            remove=tuple(name for name in remove if owners[name] != "conda"),
            index_url=index_url,
            with_dependencies=with_dependencies,
        )
        actions.append(wheels)
    return tuple(actions)


def _exact(requirement: str, snapshot: Snapshot) -> str:
    """To an installer, 2.9.1+cpu meets "==2.9.1". Only "===" tells them apart."""
    plain = re.fullmatch(r"([\w.-]+)==([\w.]+)", requirement)
    present = installed_packages(snapshot).get(plain[1]) if plain else None
    is_ambiguous = plain and present and present.version.startswith(f"{plain[2]}+")
    return requirement.replace("==", "===") if is_ambiguous else requirement


def _conda_name(name: str, snapshot: Snapshot) -> str:
    package = installed_packages(snapshot).get(name)
    return package.conda_name or name if package else name


def _conda_spec(requirement: str, snapshot: Snapshot) -> str:
    """conda's name may differ from the metadata's, as pytorch does from torch. An unchanged version keeps its build."""
    name = required_name(requirement)
    conda_name, constraint = _conda_name(name, snapshot), requirement.removeprefix(name)
    for owner in snapshot.environment.conda_packages:
        if owner.name == conda_name and constraint in ("", f"=={owner.version}"):
            return f"{owner.name}={owner.version}={owner.build}"
    return conda_name + constraint


def from_conda_forge(specs: Sequence[str], snapshot: Snapshot) -> str:
    """The step of a remedy that installs packages into the conda environment."""
    prefix = snapshot.environment.python.prefix
    words = [snapshot.shell.conda, "install", "--prefix", prefix, "--channel", "conda-forge", *specs]
    return command_line(words, snapshot.host.system)


def commands_of(fix: Fix, snapshot: Snapshot) -> list[str]:
    """The steps of a remedy that make the package changes of this cure by hand."""
    changes = [action for action in fix.actions if isinstance(action, ChangePackages)]
    return [line for change in changes for line in commands_for(change, snapshot)]


def commands_for(change: ChangePackages, snapshot: Snapshot) -> list[str]:
    """The steps of a remedy that make this change by hand."""
    python = snapshot.environment.python
    again = any(_is_installed(requirement, snapshot) for requirement in change.install)
    has_uv, has_pip = "uv" in snapshot.shell.installers, "pip" in installed_packages(snapshot)
    uses_uv = change.installer == "uv" if has_uv == has_pip else has_uv
    if change.installer == "conda":
        remove = [snapshot.shell.conda, "remove", "--prefix", python.prefix, "--force"]
        install = [snapshot.shell.conda, "install", "--prefix", python.prefix]
    elif uses_uv:
        remove = ["uv", "pip", "uninstall", "--python", change.python]
        install = ["uv", "pip", "install", "--python", change.python]
    else:
        remove = [change.python, "-m", "pip", "uninstall", "-y"]
        install = [change.python, "-m", "pip", "install"]
    if again and not change.with_dependencies:
        install.append("--force-reinstall")
    if change.installer != "conda" and not change.with_dependencies:
        install.append("--no-deps")
    install += change.install
    if change.index_url:
        # uv's --index-url loses to the index that a project names.
        install += ["--index" if uses_uv else "--index-url", change.index_url]
    commands = [[*remove, *change.remove]] if change.remove else []
    if change.install:
        commands.append(install)
    return [command_line(words, snapshot.host.system) for words in commands]


def _is_installed(requirement: str, snapshot: Snapshot) -> bool:
    """Whether the requirement names the very version that is there, so that an installer would do nothing."""
    if any(requirement == f"{p.name}={p.version}={p.build}" for p in snapshot.environment.conda_packages):
        return True
    package = installed_packages(snapshot).get(required_name(requirement))
    return package is not None and requirement.endswith(f"=={package.version}")
