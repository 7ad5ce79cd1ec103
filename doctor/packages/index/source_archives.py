"""What a source archive or an old wheel needs, read from its files. Nothing in it is unpacked to disk or run."""

import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from email.parser import HeaderParser

from msgspec import Struct
from packaging.requirements import InvalidRequirement, Requirement

from doctor.packages.resolved import Artifact

from .files import LARGEST_MB, IndexFiles

_LARGEST_TEXT = 1 << 20
_MOST_MEMBERS = 50_000
_DAMAGED = (OSError, EOFError, ValueError, zlib.error, tarfile.TarError, zipfile.BadZipFile)
_WORTH_READING = re.compile(
    r"[^/]+/(PKG-INFO|(?<=\.dist-info/)METADATA|setup\.py|(?:[^/]+/)?[^/]+\.egg-info/(?:requires|top_level)\.txt)"
)
_BUILD_FILES = re.compile(r"[^/]+/(meson\.build|CMakeLists\.txt|Cargo\.toml)")


class SourceFacts(Struct, frozen=True):
    requirements: tuple[str, ...] | None = None  # None where the archive does not list them, or cannot be had
    languages: tuple[str, ...] = ()
    modules: tuple[str, ...] | None = None  # the top-level ones, where it lists them


def read_source_archive(file: Artifact, files: IndexFiles) -> SourceFacts:
    return source_facts(_downloaded(file, files))


def words_in_module(file: Artifact, module: str, files: IndexFiles) -> set[str]:
    """Those of the paths and the code of this top-level module. Empty where the release has no such module."""
    above = "" if file.is_wheel else "[^/]+/(?:src/|lib/)?"
    wanted = re.compile(rf"{above}{re.escape(module)}(/.*)?\.pyi?")
    words: set[str] = set()
    with suppress(*_DAMAGED):
        for name, text in _members(_downloaded(file, files), wanted):
            words.update(re.findall(r"\w+", f"{name} {text}") if wanted.fullmatch(name) else ())
    return words


def _downloaded(file: Artifact, files: IndexFiles) -> bytes:
    return (files.download(file.url) if file.url and (file.size or 0) <= LARGEST_MB * 10**6 else None) or b""


def source_facts(archive: bytes) -> SourceFacts:
    try:
        texts = dict(_members(archive, _WORTH_READING))
    except _DAMAGED:
        return SourceFacts()
    read = {name.rpartition("/")[2]: text for name, text in texts.items() if text}
    setup = read.get("setup.py", "")
    builds_extensions = re.search(r"ext_modules|Extension|numpy\.distutils", setup) or any(
        map(_BUILD_FILES.fullmatch, texts)
    )
    suffixes = {name.rpartition(".")[2] for name in texts}
    languages = []
    if builds_extensions and suffixes & {"c", "cc", "cpp", "pyx", "rs"}:
        languages.append("C")
    if compiles_cuda(setup) and "cu" in suffixes:
        languages.append("CUDA")
    return SourceFacts(_requirements(read), tuple(languages), tuple(read.get("top_level.txt", "").split()) or None)


def compiles_cuda(setup_py: str) -> bool:
    return "CUDAExtension" in setup_py


def _members(archive: bytes, wanted: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Each file's name, with its text where that is wanted."""
    if archive.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            for name in zipped.namelist():
                data = zipped.open(name).read(_LARGEST_TEXT) if wanted.fullmatch(name) else b""
                yield name, data.decode(errors="replace")
        return
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for _, member in zip(range(_MOST_MEMBERS), tar, strict=False):
            file = tar.extractfile(member) if member.isfile() and wanted.fullmatch(member.name) else None
            yield member.name, file.read(_LARGEST_TEXT).decode(errors="replace") if file else ""


def _requirements(read: dict[str, str]) -> tuple[str, ...] | None:
    lines = HeaderParser().parsestr(read.get("METADATA") or read.get("PKG-INFO", "")).get_all("Requires-Dist")
    if lines is None and "requires.txt" in read:
        lines = list(_with_markers(read["requires.txt"]))
    if lines is None:
        return None if "install_requires" in read.get("setup.py", "") else ()
    return tuple(filter(_is_from_an_index, map(mended_requirement, map(str, lines))))


def _with_markers(requires_txt: str) -> Iterator[str]:
    """Its sections are headed [extra], [:marker] or [extra:marker]."""
    conditions: list[str] = []
    for line in filter(None, map(str.strip, requires_txt.splitlines())):
        if line.startswith("["):
            extra, _, marker = line[1:-1].partition(":")
            conditions = list(filter(None, [marker and f"({marker})", extra and f"extra == '{extra}'"]))
        else:
            yield f"{line} ; {' and '.join(conditions)}" if conditions else line


def mended_requirement(line: str) -> str:
    """pip before 24.1 took `>=1.7.*` and `>=3.`, which stand for `>=1.7` and `>=3`. uv knows no `===` in a marker."""
    line = re.sub(r"===(?= *[\"'])", "==", line)
    return re.sub(r"([<>]=? *\d+(?:\.\d+)*)\.\*?(?![\w.])", r"\1", line)


def _is_from_an_index(line: str) -> bool:
    """uv would have to build a dependency that is given by its URL."""
    try:
        return Requirement(line).url is None
    except InvalidRequirement:
        return False
