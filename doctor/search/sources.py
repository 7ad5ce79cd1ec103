"""Where a search gets its releases: a solver, and a maker of overlays."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from doctor.knowledge.builds import index_of
from doctor.model.names import required_name
from doctor.model.snapshot import Snapshot
from doctor.packages.index.failures import IndexUnreachable
from doctor.packages.index.settings import IndexSettings, read_index_settings
from doctor.packages.platforms import platform_of
from doctor.packages.resolved import Resolved
from doctor.packages.solving.resolving import solve_with_archives
from doctor.packages.solving.solver import NoSolution, SolveRequest
from doctor.packages.solving.uv import UvSolver
from doctor.rules.imports.absent import first_builds
from doctor.rules.packages.requirements import installed_packages
from doctor.system.sandbox import Sandbox
from doctor.system.scratch import Scratch

from .budget import Spending
from .conda import CondaPackages
from .overlay import Overlays

_LONGEST_SOLVE = 120.0


def open_sources(
    snapshot: Snapshot, environ: Mapping[str, str], scratch: Scratch, spending: Spending, sandbox: Sandbox | None = None
) -> tuple[CondaPackages, Overlays]:
    """With a sandbox, a package that is lacking and has no wheel is built in it."""
    wheels = _Wheels(snapshot, environ, scratch, spending, may_build=bool(sandbox))
    solver = CondaPackages(snapshot, wheels, scratch, spending)
    return solver, Overlays(snapshot, environ, wheels.settings_for, scratch, spending, solver.files_of, sandbox)


class _Wheels:
    """uv under the user's settings, and within the search's time."""

    def __init__(
        self, snapshot: Snapshot, environ: Mapping[str, str], scratch: Scratch, spending: Spending, may_build: bool
    ) -> None:
        self._snapshot, self._may_build = snapshot, may_build
        python = snapshot.environment.python
        self._versions = {name: build.labelled_version for name, build in first_builds(snapshot).items()}
        self._versions |= {name: package.version for name, package in installed_packages(snapshot).items()}
        self._spending = spending
        self._settings = read_index_settings(environ, prefix=python.prefix, prefer_uv=python.kind == "uv")
        self._uv = UvSolver(settings=self._settings, environ=environ, python=python.executable, scratch=scratch.path())
        self._closed: set[IndexSettings] = set()
        self._listed: frozenset[str] = frozenset()

    def settings_for(self, names: Iterable[str]) -> IndexSettings:
        """The user's settings, with a framework's own index first if one of these packages came from there."""
        own = next(filter(None, map(self._own_index, names)), None)
        return self._settings.preferring(own) if own else self._settings

    def solve(self, request: SolveRequest) -> list[Resolved]:
        # Versions and dates are the same for every build, and a framework's own index has no dates.
        names = list(map(required_name, request.requirements)) if request.with_dependencies else []
        settings = self.settings_for(names)
        if settings not in self._closed:
            timeout = min(self._spending.seconds_left(), _LONGEST_SOLVE)
            try:
                solved = self._solve(
                    replace(self._uv, settings=settings, timeout=timeout, listed=self._listed), request
                )
                self._listed |= {package.name for package in solved}
                return solved
            except IndexUnreachable:
                self._spending.seconds_left()  # the budget's end is no fault of the network
                if settings == self._settings:
                    raise
                self._closed.add(settings)
        # Behind a mirror, a framework's own index may be closed. Other packages can still move.
        raise NoSolution(f"the index of {', '.join(filter(self._own_index, names))} cannot be reached.")

    def _solve(self, uv: UvSolver, request: SolveRequest) -> list[Resolved]:
        try:
            return uv.solve(request)
        except NoSolution as conflict:
            is_lacking = conflict.source_only and self._versions.keys().isdisjoint(conflict.source_only)
            if not (self._may_build and request.with_dependencies and is_lacking):
                raise
            packages = solve_with_archives(uv, request, platform_of(self._snapshot))
            # Compiling takes minutes. An old release's dependency, such as pyarrow 3, is not worth that for one trial.
            may_compile = any(required_name(line) not in self._versions for line in request.requirements)
            if any(package.other_wheel or (package.languages and not may_compile) for package in packages):
                raise
            return packages

    def _own_index(self, name: str) -> str:
        return index_of(name, self._versions.get(name) or self._versions.get("torch", ""))
