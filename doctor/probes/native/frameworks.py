"""Interprets a package's description: what it was built for, and what its import would load."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from doctor.knowledge.frameworks import Framework, LoadStep, Preload, fill_in
from doctor.knowledge.nvidia.libraries import CUDNN, family, loader_name, stem, suffix
from doctor.loading.process import Loaded, Process
from doctor.model.environment import Package
from doctor.model.loading import Limit, Need, Stack
from doctor.model.versions import numbers, release
from doctor.target.patience import cached_property

from .catalogue import Catalogue
from .importing import Attempt, PlayedImport, cuda_of_needs
from .package_files import PackageFiles

_NAMED_LIBRARY = re.compile(r"""["'](lib[\w-]+\.so\.[\w.*\[\]-]+|\w+\.dll)["']""")


class ImportedFramework(NamedTuple):
    stack: Stack
    exports: tuple[str, ...]
    process: Process


class DescribedImport:
    def __init__(
        self,
        description: Framework,
        package: Package,
        files: PackageFiles,
        earlier: ImportedFramework | None,
        bare: Process,
        catalogue: Catalogue,
    ) -> None:
        self._description, self._package, self._files, self._earlier = description, package, files, earlier
        self._loader, self._catalogue, self._target = bare.loader, catalogue, catalogue.target
        self._facts, self._sources = files.read_facts(description.facts, bare.loader)
        if earlier:
            self._facts["framework_release"] = release(earlier.stack.version)
            if earlier.stack.cuda:
                self._facts["framework_cuda"] = earlier.stack.cuda
        self._notes: list[str] = []
        self._alternatives: list[str] = []
        self._absent_variant: str | None = None
        self.played = PlayedImport(earlier.process if earlier else bare, bare, catalogue)

    def stack(self) -> Stack:
        package, description, played = self._package, self._description, self.played
        played.preload_for_repair(package.location, description.module)
        for step in filter(self._applies, description.steps):
            self._take(step)
        own = played.own_files(self._is_own)
        kernels = played.kernels_in(own)
        linked = {name for library in played.newcomers() for name in library.binary.needed}
        gpu_build = bool(description.always_cuda or "cuda" in self._facts or kernels or any(map(family, linked)))
        if gpu_build:
            played.reach_gpu()
        needs = tuple(map(self._with_alternatives, played.needs.summarize(own)))
        linked_cuda, linked_by = cuda_of_needs(needs, own)
        cudnn, cudnn_source = self._cudnn(needs)
        sources = {"cuda": self._sources.get("cuda", linked_by), "cudnn": cudnn_source}
        return Stack(
            package=package.name,
            version=package.version,
            framework=description.key,
            module=description.module,
            host=self._host(linked),
            gpu_build=gpu_build,
            other_gpu="other_gpu" in self._facts,
            cuda=self._facts.get("cuda", linked_cuda),
            cudnn=cudnn,
            sources={name: source for name, source in sources.items() if source},
            needs=needs,
            unresolved=played.needs.unresolved(),
            kernels=kernels,
            notes=tuple(self._notes),
            undeclared=tuple(self._limits()),
            absent_variant=self._absent_variant,
        )

    def _applies(self, step: LoadStep) -> bool:
        return (
            step.system in (self._target.system, "any")
            and step.applies_to(self._package.version)
            and (not step.only_if or step.only_if in self._facts)
            and step.unless not in self._facts
            and not (step.unless_file and self._files.matching(step.unless_file))
        )

    def _take(self, step: LoadStep) -> None:
        played = self.played
        if pattern := self._fill_in(step.add_directory):
            for directory in self._files.matching(pattern):
                played.process.add_directory(os.path.normpath(directory))
        if step.preload:
            played.preload(self._wheel_libraries(step.preload), step.when)
        if step.choose:
            self._choose(step)
        caller = self._caller(step.caller) if step.caller else None
        if step.caller and not caller:
            return
        has_finder = step.finder and step.finder in " ".join(self._package.requires)
        finder = self._findable.get if has_finder else None
        paths = self._files.matching(step.load) if step.load else []
        for name in [*paths, *filter(None, map(self._fill_in, step.dlopen))]:
            attempt = played.attempt(name, caller, share=step.share, bind=not step.lazy, finder=finder)
            if not attempt.load.succeeded and step.falls_back_on_path:
                attempt = played.attempt(name, caller=played.process.libraries()[0], finder=finder)
            if not attempt.load.succeeded and step.rescue and (rescuers := self._wheel_libraries(step.rescue)):
                played.preload(rescuers, step.when)
                attempt = played.attempt(name, caller, share=step.share)
                if step.rescue_note and attempt.load.succeeded:
                    self._notes.append(step.rescue_note)
            played.keep(attempt, step.when)

    def _choose(self, step: LoadStep) -> None:
        """Where none of the files loads, the one that comes nearest is reported."""
        patterns = list(filter(None, map(self._fill_in, step.choose)))
        paths = next(filter(None, map(self._files.matching, patterns)), [])
        if step.required and patterns and not paths:
            self._absent_variant = os.path.join(self._package.location, patterns[0])
        attempts: list[Attempt] = []
        for path in sorted(paths, key=lambda path: numbers(re.sub(r"\D", "", loader_name(path))), reverse=True):
            attempts.append(self.played.attempt(path, bind=False))
            if attempts[-1].load.succeeded:
                break
        if attempts:
            nearest = min(attempts, key=lambda attempt: len(_unmet_names(attempt)))
            self._alternatives += [name for attempt in attempts for name in _unmet_names(attempt)]
            self.played.keep(self.played.attempt(nearest.load.requests[0].name), step.when)

    def _with_alternatives(self, need: Need) -> Need:
        others = {name for name in self._alternatives if stem(name) == stem(need.name) and name != need.name}
        return replace(need, alternatives=tuple(sorted(others))) if others and not need.met else need

    def _fill_in(self, template: str) -> str | None:
        return fill_in(template, self._facts, self._target.environ)

    def _host(self, linked: set[str]) -> str:
        """The earlier framework's package, if this one is built for a release of it."""
        earlier = self._earlier
        if earlier is None:
            return ""
        chooses_by_it = any("{framework_" in pattern for step in self._description.steps for pattern in step.choose)
        return earlier.stack.package if chooses_by_it or any(n.startswith(earlier.exports) for n in linked) else ""

    def _limits(self) -> Iterator[Limit]:
        for limit in self._description.undeclared:
            if (
                limit.applies_to(self._package.version)
                and (not limit.only_if or limit.only_if in self._facts)
                and (not limit.beside or self._files.matching(limit.beside))
            ):
                source = self._sources.get(limit.only_if, "")
                yield Limit(requires=limit.requires.format_map(self._facts), source=source, unless=limit.unless)

    def _is_own(self, path: str) -> bool:
        roots = tuple(os.path.join(directory, self._description.module) for directory in self._files.directories)
        is_exported = loader_name(path).startswith(self._description.exports)
        return not family(path) and (path in self._files.compiled or path.startswith(roots) or is_exported)

    def _cudnn(self, needs: tuple[Need, ...]) -> tuple[str, str]:
        """The cuDNN release that it was built with, and the file that says so."""
        facts = self._facts
        if "cudnn" in facts:
            return facts["cudnn"], self._sources["cudnn"]
        if "cudnn_minor" in facts:
            return f"{facts['cudnn_major']}.{facts['cudnn_minor']}", self._sources["cudnn_minor"]
        return next(((suffix(need.name), need.by) for need in needs if stem(need.name) == CUDNN), ("", ""))

    def _caller(self, pattern: str) -> Loaded | None:
        hits = map(self._loader.hit, self._files.matching(pattern))
        wanted = [hit.binary for hit in hits if hit]
        return next((library for library in self.played.process.libraries() if library.binary in wanted), None)

    def _wheel_libraries(self, preload: Preload) -> list[str]:
        source = "".join(map(self._target.read_text, self._files.matching(preload.file)))
        borrowed = self._files.matching(preload.borrows) if preload.borrows else []
        if not re.search(preload.only_if, source):
            return borrowed
        present = {path: loader_name(path) for path in self._catalogue.wheel_libraries if self._target.exists(path)}
        found = (
            next((path for path, name in present.items() if fnmatchcase(name, loader_name(pattern))), None)
            for pattern in dict.fromkeys(_NAMED_LIBRARY.findall(source))
        )
        return [*borrowed, *filter(None, found)]

    @cached_property
    def _findable(self) -> dict[str, str]:
        """NVIDIA's libraries in wheels, and then in toolkits, by name."""
        directories = self._catalogue.toolkit_directories
        in_toolkits = [path for directory in directories for path in self._target.glob(directory, "*") if family(path)]
        paths = filter(self._target.exists, [*self._catalogue.wheel_libraries, *in_toolkits])
        return {loader_name(path): path for path in reversed(list(paths))}


def _unmet_names(attempt: Attempt) -> set[str]:
    return {request.name for request in attempt.load.requests if not request.met}
