"""Weighs the other files on the machine that might meet a need."""

import os
from collections.abc import Iterable, Sequence

from doctor.knowledge.nvidia.libraries import CUDNN, family, loader_name, parts, stem
from doctor.loading.process import Loaded, Process
from doctor.model.loading import Candidate
from doctor.target.patience import cached_property

from .catalogue import Catalogue

_MOST_CANDIDATES = 12


class CandidateJudge:
    def __init__(
        self, name: str, requesters: list[Loaded], own_files: Sequence[str], bare: Process, catalogue: Catalogue
    ) -> None:
        self._name, self._requesters, self._own_files = name, requesters, own_files
        self._bare, self._loader, self._catalogue, self._target = bare, bare.loader, catalogue, catalogue.target

    def judge(self, searched: Iterable[str]) -> tuple[Candidate, ...]:
        """Each distinct file of the same family, those of the right name first."""
        paths = sorted(self._catalogue.copies(self._name, searched), key=lambda path: loader_name(path) != self._name)
        distinct: dict[str, str] = {}
        for path in paths:
            distinct.setdefault(self._target.real_path(path), path)
        return tuple(map(self._judge, list(distinct.values())[:_MOST_CANDIDATES]))

    def _judge(self, path: str) -> Candidate:
        library, hit = self._catalogue.describe(path), self._loader.hit(path)
        if not hit or not hit.binary:
            return Candidate(library)
        versions = [
            version
            for requester in self._requesters
            for version in self._loader.missing_versions(requester.binary, self._name, hit.binary)
        ]
        absent = {
            symbol
            for symbol, version in self._wanted
            if not self._loader.defines(hit.binary, symbol, None if versions else version)
        }
        companions, linkable = self._companions(path) if family(self._name) else ((), True)
        return Candidate(
            library=library,
            missing_versions=tuple(dict.fromkeys(versions)),
            missing_symbols=tuple(sorted(absent)),
            symbols_wanted=len(self._wanted),
            companions=companions,
            linkable=linkable,
        )

    @cached_property
    def _wanted(self) -> set[tuple[str, str | None]]:
        """The symbols that the requesters want of this library, each with its version."""
        name, known = self._name, family(self._name)
        linked = [requester.binary for requester in self._requesters if name in requester.binary.needed]
        wanted = {
            (symbol.name, symbol.version)
            for binary in linked
            for symbol in self._loader.imported_symbols(binary)
            if symbol.library == name or (symbol.library is None and belongs_to(symbol.name, name, binary.needed))
        }
        is_part_of_cudnn = stem(name).startswith(f"{CUDNN}_")
        if known and known.sentinel and not is_part_of_cudnn:
            wanted.add((known.sentinel, None))
            if not linked:
                paths = (self._catalogue.tidy(requester.path) for requester in self._requesters)
                callers = [path for path in paths if path in self._own_files]
                # A file with CUDA linked in statically names every function there is, so the caller's word comes first.
                looked_up = self._looked_up(known.prefix, callers) or self._looked_up(known.prefix, self._own_files)
                wanted |= {(symbol, None) for symbol in looked_up}
        return wanted

    def _looked_up(self, prefix: str, files: Sequence[str]) -> set[str]:
        """The functions of this family that these files look up by name."""
        pattern = b"\0" + prefix.encode() + rb"[A-Z]\w+"
        symbols = {text[1:] for path in files for text in self._loader.strings(path, pattern)}
        rivals = [self._name, "libcublasLt.so"]
        return {symbol for symbol in symbols if belongs_to(symbol, self._name, rivals) and not symbol.endswith("_t")}

    def _companions(self, path: str) -> tuple[tuple[str, ...], bool]:
        """The files that must be loaded before this one, and whether it would still find its own through a link."""
        process = self._bare.fork()
        load = process.open(path, bind=False)
        requests = load.requests[1:]
        for part in parts(load.root.binary.soname) if load.root else ():
            requests.append(process.open(part, load.root, bind=False).requests[0])
        requests = [request for request in requests if family(request.name)]
        companions: list[str] = []
        for request in requests:
            nearby = [
                os.path.join(os.path.dirname(path), request.name),
                *self._catalogue.in_nvidia_wheels(request.name),
            ]
            found = next(filter(self._target.exists, nearby), None)
            if found and not request.hit and self._target.real_path(found) != self._target.real_path(path):
                companions += [*self._dependencies_beside(found), found]
        through_origin = any(request.hit and request.hit.via in ("RPATH", "RUNPATH") for request in requests)
        return tuple(dict.fromkeys(companions)), not through_origin

    def _dependencies_beside(self, path: str) -> list[str]:
        hit = self._loader.hit(path)
        needed = hit.binary.needed if hit and hit.binary else ()
        beside = (os.path.join(os.path.dirname(path), name) for name in needed if family(name))
        return sorted(filter(self._target.exists, beside), reverse=True)


def belongs_to(symbol: str, name: str, rivals: Iterable[str]) -> bool:
    """Whether `name` has the longest prefix of the symbol: `cublasLtCreate` is cuBLASLt's where that is a rival."""
    prefixes = {
        stem(rival): known.prefix for rival in rivals if (known := family(rival)) and symbol.startswith(known.prefix)
    }
    return bool(prefixes) and max(prefixes, key=lambda rival: len(prefixes[rival])) == stem(name)
