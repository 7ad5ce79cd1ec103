"""What a cure means for the project that the environment belongs to, whose next sync could revert it."""

from collections.abc import Sequence

from packaging.requirements import InvalidRequirement, Requirement

from doctor.model import paths
from doctor.model.actions import Action, ChangePackages, Fix, PinInProject
from doctor.model.commands import command_line
from doctor.model.names import canonical, required_name
from doctor.model.project import Project
from doctor.model.snapshot import Snapshot
from doctor.rules.wording import listing

_SYNC = {
    "uv": "`uv run` or `uv sync`",
    "poetry": "`poetry install`",
    "pixi": "`pixi run` or `pixi install`",
    "conda": "install from that file",
    "pip": "install from that file",
}


def project_fix(snapshot: Snapshot, actions: Sequence[Action]) -> Fix | None:
    """The step that makes these actions last in a uv or Poetry project. It must come after them."""
    project = snapshot.project
    if project is None or project.tool_missing or project.tool not in ("uv", "poetry"):
        return None
    changes = _changes(actions)
    pins, removals = _pins(changes, project, snapshot), _removals(changes, project)
    if not pins and not removals:
        return None
    action = PinInProject(
        tool="uv" if project.tool == "uv" else "poetry",
        directory=paths.dirname(project.file),
        python=snapshot.environment.python.executable,
        pin=tuple(pins),
        remove=tuple(removals),
        index_url=_index_url(changes),
    )
    return Fix(
        method="project",
        tier="risky",
        title=f"Record the change in {project.file} and {project.tool}.lock",
        why=f"Otherwise the next {_SYNC[project.tool]} reverts it.",
        actions=(action,),
        notes=("This edits files that you probably share with others. `doctor undo` restores both.",),
    )


def project_warning(snapshot: Snapshot, actions: Sequence[Action]) -> str | None:
    """What the next sync would revert, and how to prevent that. Lines to paste start with two spaces."""
    project = snapshot.project
    if project is None:
        return None
    changes = _changes(actions)
    pins, removals = _pins(changes, project, snapshot), _removals(changes, project)
    if any(isinstance(action, PinInProject) for action in actions):
        # Poetry has no way to leave out a dependency of a dependency.
        returning = [name for name in removals if project.tool == "poetry" and _is_required(name, snapshot)]
        if not returning:
            return None
        return f"The next {_SYNC[project.tool]} brings {listing(returning)} back, since another package requires it."
    if not pins and not removals:
        return None
    effect = "can revert" if project.tool in ("conda", "pip") else "reverts"
    lines = [f"{project.file} does not have this change, so the next {_SYNC[project.tool]} {effect} it."]
    if removals:
        lines.append(f"Take {listing(removals, 9)} out of that file.")
    if pins:
        lines += _how_to_pin(pins, changes, project, snapshot)
    return "\n".join(lines)


def declared_risks(actions: Sequence[Action], snapshot: Snapshot) -> list[str]:
    """What a project declares is what the user asked for. Only a return to its lock is free of risk."""
    project, changes = snapshot.project, _changes(actions)
    if project is None:
        return []
    names = [canonical(_name_and_constraint(pin)[0]) for pin in _pins(changes, project, snapshot)]
    names += [canonical(name) for change in changes for name in change.remove]
    packages = filter(None, (snapshot.environment.package(name) for name in names if name in project.declared))
    return [f"This replaces {package.label}, which {project.file} asks for." for package in packages]


def _how_to_pin(
    pins: Sequence[str], changes: Sequence[ChangePackages], project: Project, snapshot: Snapshot
) -> list[str]:
    index_url, directory, system = _index_url(changes), paths.dirname(project.file), snapshot.host.system
    for_conda = [pin for change in changes if change.installer == "conda" for pin in change.install if pin in pins]
    for_pip = [pin for pin in pins if pin not in for_conda]
    if project.tool == "uv":
        index = ["--index", index_url] if index_url else []
        command = ["uv", "add", "--project", directory, *index, *pins]
        return ["To make it last, give `doctor fix` the option --risky, or run:", command_line(command, system)]
    if project.tool == "poetry":
        poetry = ["poetry", "--directory", directory]
        commands = [[*poetry, "source", "add", "--priority", "explicit", "framework", index_url]] if index_url else []
        commands.append([*poetry, "add", *(["--source", "framework"] if index_url else []), *pins])
        return ["To make it last, run:", *(command_line(command, system) for command in commands)]
    if project.tool == "pixi":
        table = "" if project.file.endswith("pixi.toml") else "tool.pixi."
        sections = {
            f"under [{table}dependencies]": [_pixi_line(pin, None) for pin in for_conda],
            f"under [{table}pypi-dependencies]": [_pixi_line(pin, index_url) for pin in for_pip],
        }
    else:
        pip_lines = [f"--extra-index-url {index_url}", *for_pip] if index_url else for_pip
        if project.tool == "conda":
            sections = {
                "under `dependencies:`": [f"- {pin}" for pin in for_conda],
                "under `- pip:`": [f"- {line}" for line in pip_lines],
            }
        else:
            sections = {"in it": [*pip_lines, *("".join(_name_and_constraint(pin)) for pin in for_conda)]}
    lines = []
    for place, entries in sections.items():
        if entries:
            lines.append(f"To make it last, put this {place}, in place of any line for the same package:")
            lines += [f"  {entry}" for entry in entries]
    return lines


def _pixi_line(pin: str, index_url: str | None) -> str:
    name, constraint = _name_and_constraint(pin)
    key = f'"{name}"' if "." in name else name
    if index_url and "+" in constraint:
        return f'{key} = {{ version = "{constraint}", index = "{index_url}" }}'
    return f'{key} = "{constraint or "*"}"'


def _name_and_constraint(pin: str) -> tuple[str, str]:
    """conda's name=version=build becomes ==version."""
    try:
        requirement = Requirement(pin)
    except InvalidRequirement:
        name, version, *_ = *filter(None, pin.split("=")), ""
        return name, f"=={version}" if version else ""
    return requirement.name, str(requirement.specifier)


def _changes(actions: Sequence[Action]) -> list[ChangePackages]:
    return [action for action in actions if isinstance(action, ChangePackages)]


def _index_url(changes: Sequence[ChangePackages]) -> str | None:
    return next((change.index_url for change in changes if change.index_url), None)


def _pins(changes: Sequence[ChangePackages], project: Project, snapshot: Snapshot) -> list[str]:
    """Leaves out what the lock has already, and a reinstall of the same version."""
    pins = []
    for pin in (pin for change in changes for pin in change.install):
        name, constraint = _name_and_constraint(pin)
        present = [*filter(None, [snapshot.environment.package(canonical(name))])]
        known = [package.version for package in present] + list(project.locked.get(canonical(name), ()))
        known += [package.version for package in snapshot.environment.conda_packages if package.name == name]
        if constraint.lstrip("=") not in known:
            pins.append(pin)
    return pins


def _removals(changes: Sequence[ChangePackages], project: Project) -> list[str]:
    names = [name for change in changes for name in change.remove]
    return [name for name in names if name in project.locked] if project.locked else names


def _is_required(name: str, snapshot: Snapshot) -> bool:
    requirements = (line for package in snapshot.environment.packages for line in package.requires)
    return any(required_name(line) == name and "extra" not in line for line in requirements)
