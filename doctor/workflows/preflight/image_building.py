"""Plays the commands of an image's build on paper, and judges each install at the moment that it runs."""

import os
import posixpath
import re
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from msgspec.structs import replace

from doctor.model.errors import InputError
from doctor.model.finding import Finding
from doctor.model.log import Progress
from doctor.model.names import required_name
from doctor.packages.docker.image_stages import ImageCommand, Stage, StageCopy
from doctor.packages.docker.pip_commands import PipCommand, configured, pip_command, read_install
from doctor.packages.formats.environment_file import CondaNeeds, conda_as_written, read_environment_file, spec_name
from doctor.packages.formats.pyproject_file import with_local_projects
from doctor.packages.index.wheels import WheelReader
from doctor.packages.resolved import Resolved
from doctor.packages.specification import FileLine, Specification

from .base_images import named_image
from .install import Destination, Install
from .installing import nvcc_missing
from .locks import wheel_lock_verdict
from .planner import Planner
from .verdict import Verdict

SYSTEM_INSTALL = re.compile(r"(\S*/)?(apt|apt-get|dnf|yum|microdnf|zypper) .*\binstall ")
_CONDA_INSTALL = re.compile(r"(\S*/)?(conda|mamba|micromamba) (env )?(install|create|update) ")
_LOCK_OF_COMMAND = {"uv sync": "uv.lock", "poetry install": "poetry.lock"}
_PYTHON = re.compile(r"(?:python[= ]{0,2}|pyenv \w+ |python install )(3\.\d+)")
_NVCC_PACKAGE = re.compile(r"(nvidia-)?cuda(-(toolkit|nvcc|compiler|minimal-build))?(-\d+-\d+)?|cudatoolkit-dev")
_ASKS_FOR_CUDA = re.compile(
    r"-D\w*(CUDA|CUBLAS)=(on|1|true)\b|\b\w*(FORCE|USE|WITH|GGML)_CUDA=(on|1|true)\b", re.IGNORECASE
)
_COMPILES = re.compile(r"(\S*/)?(cmake|make|python[\d.]* setup\.py) .*")
_HOLDS_PACKAGES = re.compile(r"env|-packages|conda|\.local|/install|/usr/local(/lib)?/?$")
_SETTINGS_FILE = re.compile(r"\b(pip\.conf|uv\.toml)\b")
_LEAVE_MUSL = "Alpine has musl, and these wheels need glibc. Start from an image with glibc, such as python:3-slim."
_FRAMEWORKS = ("torch", "tensorflow", "jax")


class PlayedStage:
    """What one stage holds after its last command, and what went wrong on the way."""

    def __init__(self, stage: Stage, planner: Planner, progress: Progress) -> None:
        self.base = named_image(stage.image, planner.destination.machine, stage.machine)
        self.destination = self.base.destination
        self.packages = {package.name: package for package in self.base.packages}
        self.installed_at = dict.fromkeys(self.packages, stage.place)
        self.specification = Specification()
        self.is_solved = True
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self._planner, self._progress = planner, progress
        self._others: dict[int, PlayedStage] = {}
        self._pip_settings: dict[str, str] = {}
        self._settings_files: set[str] = set()
        for step in stage.steps:
            if isinstance(step, StageCopy):
                self._copy(step, stage)
            else:
                self._run(step)

    @property
    def install(self) -> Install:
        install = replace(self._planner, destination=self.destination).install(
            self.packages.values(), self.specification
        )
        return replace(install, is_solved=self.is_solved)

    def place_of(self, finding: Finding) -> FileLine | None:
        """The line that installs one of the finding's packages; best one that the user named."""
        names = sorted(finding.packages, key=lambda name: self.specification.asking_for(name) is None)
        return next((self.installed_at[name] for name in names if name in self.installed_at), None)

    def _copy(self, step: StageCopy, stage: Stage) -> None:
        if any("cuda" in path for path in step.paths):
            self.destination = replace(self.destination, cuda_libraries=None, has_cudnn=None, has_nvcc=None)
        if step.stage is None or step.stage is stage:
            return
        if id(step.stage) not in self._others:
            played = PlayedStage(step.stage, self._planner, self._progress)
            self._others[id(step.stage)] = played
            self.findings += played.findings
            self.notes += played.notes
        other = self._others[id(step.stage)]
        if any(map(_HOLDS_PACKAGES.search, step.paths)):
            self.packages |= other.packages
            self.installed_at |= other.installed_at
            self.specification += other.specification
            self._set_python(other.destination.platform.python, is_guessed=other.destination.python_is_guessed)

    def _run(self, command: ImageCommand) -> None:
        text, instruction = " ".join(command.words), command.instruction
        pip = pip_command(command.words)
        self._settings_files.update(
            _SETTINGS_FILE.findall(" ".join([instruction.text, *(f.path for f in command.files)]))
        )
        if python := _PYTHON.search(text):
            self._set_python(python[1], is_guessed=not (pip or _CONDA_INSTALL.match(text)))
        elif pip and pip.python:
            self._set_python(pip.python, is_guessed=False)
        elif re.search(r"(?i)conda|miniforge|\buv (venv|sync)", text) and not _CONDA_INSTALL.match(text):
            self.destination = replace(self.destination, python_is_guessed=True)
        if SYSTEM_INSTALL.match(text) or _CONDA_INSTALL.match(text) or re.search(r"cuda\S*\.run\b", text):
            self._add_cuda(command.words)
        try:
            self._play(command, pip)
        except InputError as error:
            self.notes.append(
                f"The command at {instruction.place_of(command.words[-1])} was not judged: {str(error).rstrip('.')}."
            )
            self._lose_sight_of(pip.operands if pip else ())

    def _play(self, command: ImageCommand, pip: PipCommand | None) -> None:
        """Raises InputError for a command that is not understood."""
        text, instruction = " ".join(command.words), command.instruction
        lock = _LOCK_OF_COMMAND.get(" ".join(map(posixpath.basename, command.words[:2])))
        if pip and pip.verb == "config":
            self._pip_settings |= configured(pip, is_certain=not command.is_conditional)
        elif pip and pip.verb == "uninstall":
            self._uninstall(pip)
        elif command.is_conditional:
            if pip:
                raise InputError("it runs only under a condition, or may fail")
        elif pip:
            self._pip_install(pip, command)
        elif _CONDA_INSTALL.match(text):
            self._conda_install(command)
        elif lock and isinstance(path := command.source_of(lock), str):
            destination = replace(self.destination, python_is_guessed=True)
            self._keep(wheel_lock_verdict(path, self._planner_for(destination), command.words[2:]), command)
        elif posixpath.basename(command.words[0]) == "nvcc" or (
            _COMPILES.fullmatch(f"{text} ") and _asks_for_cuda(command)
        ):
            self._needs_nvcc(f"`{command.words[0]}`", instruction.place_of(command.words[0]), text)

    def _planner_for(self, destination: Destination) -> Planner:
        """It reads no wheel: that is left until the last command."""
        return replace(self._planner, destination=destination, wheels=WheelReader({}, 0))

    def _set_python(self, python: str, *, is_guessed: bool) -> None:
        self.destination = self.destination.with_python(python, is_guessed=is_guessed)

    def _add_cuda(self, words: Sequence[str]) -> None:
        """A package manager adds parts of CUDA, so the base image's name no longer tells what is missing."""
        names = [spec_name(word) or word for word in words]
        if any(_NVCC_PACKAGE.fullmatch(name) or name.endswith(".run") for name in names):
            self.destination = replace(self.destination, has_nvcc=True, nvcc_version=None)
        if any(re.search("cuda|cublas", name) and "cudnn" not in name for name in names):
            self.destination = replace(self.destination, cuda_libraries=None)
        if any("cudnn" in name for name in names):
            self.destination = replace(self.destination, has_cudnn=True)

    def _lose_sight_of(self, lines: Sequence[str]) -> None:
        """The command may have brought any build of these, and of the frameworks. So those stay, and go unjudged."""
        names = [name for name in map(required_name, lines) if name[:1].isalpha()]
        self._remove([*names, *_FRAMEWORKS] if any(line.startswith("$") for line in lines) else names)
        self.packages = {name: Resolved(name=name, version="") for name in (*names, *_FRAMEWORKS)} | self.packages
        self.destination = replace(self.destination, has_other_packages=True)

    def _remove(self, names: Sequence[str]) -> None:
        self.packages = {name: package for name, package in self.packages.items() if name not in names}
        wanted = tuple(entry for entry in self.specification.wanted if entry.name not in names)
        self.specification = replace(self.specification, wanted=wanted)

    def _uninstall(self, pip: PipCommand) -> None:
        is_understood = pip.operands and not any("$" in word for word in pip.operands)
        self._remove(list(map(required_name, pip.operands) if is_understood else self.packages))
        if not is_understood:
            raise InputError("what it removes is unknown")

    def _pip_install(self, pip: PipCommand, command: ImageCommand) -> None:
        if (file := "uv.toml" if pip.is_uv else "pip.conf") in self._settings_files:
            raise InputError(f"the image's {file} is not read")
        asked = read_install(pip, command, self._pip_settings)
        specification = with_local_projects(asked.specification, command.variables)
        if asked.upgrades:
            self._remove([entry.name for entry in specification.wanted])
        verdict = self._solve(specification, command, asked.as_of)
        brought = [p.name for p in verdict.install.packages if p.name not in self.packages]
        if named := asked.from_torchs_index(brought, command.instruction.place):
            verdict = self._solve(specification + named, command, asked.as_of)
        self._keep(verdict, command)
        if specification.unread:
            self._lose_sight_of([word for word in pip.operands if "$" in word])
        install = verdict.install
        sources = [p.name for p in install.packages if p.is_source and p.languages] + [
            t.text for t in specification.source_trees
        ]
        if sources and _asks_for_cuda(command) and not any(f.id == "compiler-missing" for f in verdict.findings):
            self._needs_nvcc(
                f"The install of {sources[0]}", command.instruction.place_of(sources[0]), "its variables ask for CUDA"
            )

    def _conda_install(self, command: ImageCommand) -> None:
        """conda is not asked, which would take a minute for each command. Its lines are judged as they stand."""
        words = command.words[2:]
        values = {
            word: before
            for before, word in pairwise(words)
            if re.fullmatch(r"-[cnpf]|--(channel|name|prefix|file)", before)
        }
        needs = CondaNeeds(tuple(word for word in words if word not in values and spec_name(word)))
        for name in (word for word, option in values.items() if option in ("-f", "--file")):
            if name.endswith((".yml", ".yaml")) and isinstance(path := command.source_of(name), str):
                needs += read_environment_file(path, "linux", command.variables).always
        self._add_cuda(needs.conda)
        for package in conda_as_written(needs):
            self.packages[package.name] = package
            self.installed_at[package.name] = command.instruction.place_of(package.conda_name or "")
            if package.name == "python" and "." in package.version:
                self._set_python(package.version, is_guessed=False)
        self.notes.append(f"conda's packages at {command.instruction.place} were judged as written, with no solve.")
        self._keep(self._solve(needs.pip, command), command)

    def _solve(self, specification: Specification, command: ImageCommand, as_of: datetime | None = None) -> Verdict:
        # What was compiled earlier is installed by now.
        installed = tuple(replace(package, is_source=False, languages=()) for package in self.packages.values())
        planner = replace(self._planner_for(self.destination), installed=installed, as_of=as_of or self._planner.as_of)
        self._progress(f"Solving the install at {command.instruction.place}")
        return planner.best_verdict(specification)

    def _keep(self, verdict: Verdict, command: ImageCommand) -> None:
        """Only what stops the build counts now. A later command may still cure the rest."""
        install, instruction = verdict.install, command.instruction
        for package in install.packages:
            before = self.packages.get(package.name)
            if before is None or before.version != package.version:
                self.packages[package.name] = package
                self.installed_at[package.name] = instruction.place_of(package.name)
        self.specification += install.specification
        self.is_solved &= install.is_solved
        self._set_python(install.destination.platform.python, is_guessed=self.destination.python_is_guessed)
        for finding in verdict.of_installing:
            if self.destination.platform.is_musl and any("musllinux" in line for line in finding.evidence):
                finding = replace(finding, remedy=_LEAVE_MUSL)
            self.findings.append(at_line(finding, instruction.place_of((*finding.packages, "install")[0])))

    def _needs_nvcc(self, subject: str, place: FileLine, evidence: str) -> None:
        if self.destination.has_nvcc is False:
            self.findings.append(at_line(nvcc_missing(subject, [f"{place}: {evidence}"], self.destination), place))


def at_line(finding: Finding, place: FileLine) -> Finding:
    summary = f"{os.path.basename(place.file)}, line {place.line}: {finding.summary}"
    return replace(finding, summary=summary, paths=(*finding.paths, place.file))


def _asks_for_cuda(command: ImageCommand) -> bool:
    settings = (f"{name}={value}" for name, value in command.variables.items())
    return any(map(_ASKS_FOR_CUDA.search, (*command.words, *settings)))
