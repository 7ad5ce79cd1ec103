"""The variables that bear on GPU software, and the start-up lines that set them. No file is ever run."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

from doctor.knowledge.training import NCCL_VARIABLES, training_table
from doctor.model.amd import GFX_OVERRIDES
from doctor.model.host import Setting, Shell
from doctor.model.secrets import without_credentials
from doctor.target import Target

SEARCH_PATHS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PATH", "PYTHONPATH")
ALLOWED = (
    *SEARCH_PATHS,
    *("HOME", "SHELL", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONNOUSERSITE"),
    *("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    *("CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT", "NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES"),
    *("NVIDIA_REQUIRE_CUDA", "NVIDIA_DISABLE_REQUIRE"),
    *("CC", "CXX", "CUDACXX", "CUDAHOSTCXX", "TORCH_CUDA_ARCH_LIST"),
    *("ATEN_CPU_CAPABILITY", "OMP_NUM_THREADS", "TVM_NUM_THREADS"),
    *("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "TEMPORARILY_DISABLE_PROTOBUF_VERSION_CHECK"),
    *NCCL_VARIABLES,
    *GFX_OVERRIDES,
    *training_table().variables,
)
_INSTALLERS = ("conda", "mamba", "micromamba", "uv")
_SYSTEM_FILES = ("environment", "profile", "profile.d/*.sh", "bash.bashrc", "bashrc")
_HOME_FILES = (
    *(".profile", ".bash_profile", ".bash_login", ".zshenv", ".zprofile", ".zshrc", ".cshrc", ".tcshrc"),
    *(".config/fish/config.fish", ".bashrc"),
)
_ACTIVATION_FILES = ("bin/activate", "etc/conda/activate.d/*.sh")
_SOURCES_OR_ASSIGNS = re.compile(r"\bsource\s|(?:^|[\s;&])\.\s|^(?:export\s+)?\w+=")
_REFERENCE = re.compile(r"\$(?:(\w+)|\{(\w+)(:?[-+][^{}]*(?:\{\w+\}[^{}]*)*)?\})")
_LONGEST_LINE, _LARGEST_FILE, _MOST_FILES = 8192, 1 << 20, 200


def probe_shell(target: Target, prefix: str = "") -> Shell:
    environ = target.environ
    variables = {name: without_credentials(environ[name]) for name in ALLOWED if name in environ}
    places = (("/etc", _SYSTEM_FILES), (environ.get("HOME"), _HOME_FILES), (prefix, _ACTIVATION_FILES))
    files = [path for folder, names in places if folder for name in names for path in target.glob(folder, name)]
    reader = _StartupReader(target)
    settings = [setting for path in files for setting in reader.read(path)]
    # After `conda init` and its like, the command is a function of the shell, and its program need not be on PATH.
    announced = [os.path.dirname(environ[name]) for name in ("CONDA_EXE", "MAMBA_EXE") if environ.get(name)]
    installers = (name for name in _INSTALLERS if target.which(name) or target.which(name, announced))
    return Shell(variables, tuple(settings), tuple(installers))


def split_search_path(variable: str, value: str) -> list[str]:
    """As glibc splits them; an empty entry of LD_LIBRARY_PATH is the current folder."""
    if variable == "LD_PRELOAD":
        return value.replace(":", " ").split()
    return re.split("[:;]", value) if value else []


class _StartupReader:
    def __init__(self, target: Target) -> None:
        self._target, self._environ = target, target.environ
        self._assigned: dict[str, str] = {}
        self._seen: set[str] = set()

    def read(self, path: str) -> Iterator[Setting]:
        if self._target.real_path(path) in self._seen or len(self._seen) >= _MOST_FILES:
            return
        self._seen.add(self._target.real_path(path))
        for number, words in _commands(self._target.read_text(path, _LARGEST_FILE)):
            for name, value in _assignments(words):
                self._assigned[name] = value = self._expand(value, name)
                if values := self._in_effect(name, value):
                    yield Setting(name, values, path, number)
            for word, following in pairwise(words):
                if word in ("source", "."):
                    yield from self.read(os.path.join(self._environ.get("HOME", ""), self._expand(following, "")))

    def _in_effect(self, name: str, value: str) -> tuple[str, ...]:
        """Only what the variable really holds is kept, so nothing else on the line can reach a snapshot."""
        if name not in ALLOWED or name not in self._environ:
            return ()
        if name not in SEARCH_PATHS:
            return (without_credentials(value),) if value == self._environ[name] else ()
        held = {entry.rstrip("/") for entry in split_search_path(name, self._environ[name])}
        return tuple(entry for entry in split_search_path(name, value) if entry and entry.rstrip("/") in held)

    def _expand(self, value: str, own_name: str) -> str:
        def replace(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name == own_name:  # what it held before is not this line's doing
                return ":" if name in SEARCH_PATHS else (match[3] or "").lstrip(":-")
            return self._assigned.get(name) or self._environ.get(name, "")

        expanded = _REFERENCE.sub(replace, value)[:_LONGEST_LINE]
        return re.sub(r"(^|:)~(?=/|:|$)", lambda match: match[1] + self._environ.get("HOME", ""), expanded)


def _commands(text: str) -> Iterator[tuple[int, list[str]]]:
    pending, start = "", 0
    for number, line in enumerate(text.split("\n"), 1):
        start = start if pending else number
        if line.endswith("\\") and len(pending) < _LONGEST_LINE:
            pending += line[:-1]
            continue
        line, pending = (pending + line).strip(), ""
        if len(line) > _LONGEST_LINE or line.startswith(("#", "alias ")):
            continue
        if _SOURCES_OR_ASSIGNS.search(line) or any(map(line.__contains__, ALLOWED)):
            lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
            lexer.whitespace_split = True
            try:
                yield start, list(lexer)
            except ValueError:  # a quotation that goes on in the next line
                continue


def _assignments(words: list[str]) -> Iterator[tuple[str, str]]:
    if words[:1] in (["set"], ["setenv"]):  # fish and csh
        name, *values = [word for word in words[1:] if not word.startswith("-")] or [""]
        yield name, ":".join(values)
        return
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name.removesuffix("+").isidentifier():
            yield name.removesuffix("+"), value
