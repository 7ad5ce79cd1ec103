"""What it takes to put the nearest suitable build in place of an installed framework."""

from fnmatch import fnmatchcase

from msgspec import Struct

from doctor.knowledge.builds import OfficialBuild, families, family_name
from doctor.knowledge.nvidia.cuda_wheels import cuda_major, wheels_of
from doctor.model.environment import Environment, Package
from doctor.model.loading import Stack
from doctor.model.snapshot import Snapshot
from doctor.model.versions import is_of_release, numbers, public

from .builds import nearest_to, suitable_builds


class BuildChange(Struct, frozen=True, kw_only=True):
    package: str
    version: str
    cuda: str  # "" for another vendor's cards
    label: str
    same_version: bool
    install: tuple[str, ...]  # pinned requirements, the framework first
    remove: tuple[str, ...]  # wheels that would own the same files as the new ones
    replaces: tuple[str, ...]  # the installed framework and its companions
    index_url: str
    note: str = ""


def nearest_build(stack: Stack, snapshot: Snapshot) -> BuildChange | None:
    """The official wheel closest to this stack that suits the driver, every card and this Python.

    None where there is none, where conda owns the package, or where the driver or a card is unknown.
    """
    framework, environment = family_name(stack.package), snapshot.environment
    if framework is None or not snapshot.driver.gpus:
        return None
    members = replaceable_members(framework, environment)
    if not members:
        return None
    current = members[0]
    suitable = suitable_builds(framework, snapshot, python=environment.python.version, version=current.version)
    better = [build for build in suitable if _may_do_better(build, stack, current)]
    shared = wheels_of({member.name for member in members}, environment).shared
    build = nearest_to(current.version, better, snapshot, {cuda_major(name) for name in shared})
    return change_to(build, members, environment) if build else None


def replaceable_members(framework: str, environment: Environment) -> list[Package]:
    """The framework's installed packages; none where conda owns one of them."""
    visible = [package for package in environment.packages if not package.shadowed]
    patterns = families()[framework].packages
    members = [package for pattern in patterns for package in visible if fnmatchcase(package.name, pattern)]
    return [] if any(member.installer == "conda" for member in members) else members


def _may_do_better(build: OfficialBuild, stack: Stack, current: Package) -> bool:
    if not stack.gpu_build or current.origin or not is_of_release(stack.cuda, build.cuda):
        return True
    return bool(build.architectures) and build.version != public(current.version)


def change_to(build: OfficialBuild, members: list[Package], environment: Environment) -> BuildChange:
    name, major = build.package, numbers(build.cuda or "0")[0]
    companions = [other for other in build.companions if environment.package(other)]
    replaces = [*(member.name for member in members), *companions]
    # A second name for the framework owns the same files as the first. JAX's parts stay, but for the old plugin.
    renamed = [member.name for member in members if member.name != name and not _is_part(member.name, name, major)]
    stale = [wheel for wheel in wheels_of(set(replaces), environment).own if cuda_major(wheel) != major]
    # The other vendors' builds bring a Triton of their own, under another name.
    stale += ["triton"] if not build.cuda and environment.package("triton") else []
    return BuildChange(
        package=name,
        version=build.version,
        cuda=build.cuda,
        label=build.label,
        same_version=build.version == public(members[0].version),
        install=tuple(build.pins(companions)),
        remove=(*renamed, *stale),
        replaces=tuple(replaces),
        index_url=build.index or "",
        note=families()[build.framework].note,
    )


def _is_part(member: str, framework: str, major: int) -> bool:
    return member == f"{framework}lib" or member.startswith(f"{framework}-cuda{major}-")
