"""Installs pip's packages into a new environment: the lock's wheels, and then what has to be built.

Files go to uv as a pylock.toml. It then reads none of their metadata, which in an old wheel it may refuse.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.request import url2pathname

import msgspec

from doctor.model.actions import CreateEnvironment, SourceBuild
from doctor.model.errors import DoctorError
from doctor.packages.formats.lock_files import without_url_credentials
from doctor.packages.formats.pylock import pylock_text
from doctor.packages.index.failures import network_failure
from doctor.packages.index.files import IndexFiles
from doctor.packages.index.settings import IndexSettings
from doctor.packages.installers import InstallerError, Workshop
from doctor.packages.resolved import Artifact, Resolved
from doctor.packages.solving.resolving import index_settings_for
from doctor.packages.solving.uv import uv_program
from doctor.packages.specification import Specification
from doctor.system.sandbox import NoSandbox, Sandbox
from doctor.system.scratch import Scratch

FAILED_BUILDS = "failed-builds.log"  # in the prefix. Each failure has one line that is not indented.
_LARGEST_ARCHIVE_MB = 1000


@dataclass(frozen=True)
class PipInstaller:
    action: CreateEnvironment
    workshop: Workshop

    def install_wheels(self, pylock: str, prefix: str, doing: str) -> None:
        lock, built = msgspec.toml.decode(pylock), {build.name for build in self.action.builds}
        lock["packages"] = [p for p in lock.get("packages", ()) if p["name"] not in built or "sdist" not in p]
        self._install_lock(msgspec.toml.encode(lock).decode(), prefix, doing)

    def build_sources(self, prefix: str) -> None:
        """A build that fails is written down, and costs only its own package."""
        sandbox = None
        if self.action.builds or self.action.unlocked:
            with suppress(NoSandbox):
                sandbox = Sandbox(Scratch(self.workshop.folder), os.environ)
        sources: list[SourceBuild | str] = [*self.action.builds, *self.action.unlocked]
        for source in sources:
            try:
                if isinstance(source, SourceBuild):
                    self._build_archive(source, prefix, sandbox)
                else:
                    self._add_unlocked(source, prefix, sandbox)
            except InstallerError as error:
                with open(os.path.join(prefix, FAILED_BUILDS), "a", encoding="utf-8") as log:
                    log.write(f"{error}\n")

    def uv(
        self, doing: str, arguments: Sequence[str], sandbox: Sandbox | None = None, writable: Sequence[str] = ()
    ) -> str:
        """The indexes are named so that uv has their credentials."""
        cache = self.action.downloads
        environ = {"UV_CACHE_DIR": cache or self.workshop.path("uv-cache"), **self._settings.uv_environ(os.environ)}
        (config := Path(self.workshop.path("settings.toml"))).write_text(self._settings.uv_config, encoding="utf-8")
        argv = [uv_program(), "--config-file", str(config), *arguments]
        writable = [self.workshop.path("tmp"), *writable]
        with sandbox.enclosing(argv, writable=writable) if sandbox else nullcontext(argv) as command:
            return replace(self.workshop, also_watched=cache).run(doing, command, environ)

    @property
    def _settings(self) -> IndexSettings:
        return index_settings_for(
            Specification(extra_index_urls=self.action.pip_repositories), os.environ, self.action.project
        )

    def _install_lock(self, pylock: str, prefix: str, doing: str) -> None:
        Path(self.workshop.path("pylock.part.toml")).write_text(pylock, encoding="utf-8")
        self.uv(doing, ["pip", "install", "--python", prefix, "--requirements", "pylock.part.toml"])

    def _build_archive(self, build: SourceBuild, prefix: str, sandbox: Sandbox | None) -> None:
        doing, file = f"Building {build.name}", Artifact(url=build.url)
        content = IndexFiles(self._settings, os.environ).download(build.url, _LARGEST_ARCHIVE_MB)
        if content is None or build.sha256 not in (None, hashlib.sha256(content).hexdigest()):
            raise DoctorError(f"{file.filename} could not be downloaded as the lock describes it.")
        folder = Path(self.workshop.path("builds", build.name))
        folder.mkdir(parents=True)
        archive = folder / os.path.basename(file.filename)
        archive.write_bytes(content)
        arguments = ["build", "--wheel", str(archive), "--python", prefix, "--out-dir", str(folder)]
        self._build(doing, arguments, build.tools_as_of, sandbox, [str(folder)])
        file = Artifact(url=next(folder.glob("*.whl")).as_uri())
        package = Resolved(name=build.name, version=file.wheel_version, file=file)
        self._install_lock(pylock_text([package]), prefix, f"Adding {build.name}")

    def _add_unlocked(self, line: str, prefix: str, sandbox: Sandbox | None) -> None:
        """It may add dependencies, and may not change what is locked. An editable build writes to its directory."""
        listing = self.uv("Listing the packages", ["pip", "list", "--python", prefix, "--format", "freeze"])
        Path(self.workshop.path("locked.txt")).write_text(listing, encoding="utf-8")
        Path(self.workshop.path("unlocked.txt")).write_text(line, encoding="utf-8")
        arguments = ["pip", "install", "--python", prefix, "-c", "locked.txt", "-r", "unlocked.txt"]
        edited = [url2pathname(line.removeprefix("-e file://").partition("[")[0])] if line.startswith("-e ") else []
        doing = f"Building {without_url_credentials(line)}"
        try:
            self._build(doing, arguments, self.action.as_of, sandbox, [prefix, *edited])
        except InstallerError as error:
            if not re.search("No solution found|Failed to (parse|read) metadata", error.output):
                raise
            self._build(
                f"{doing} without its dependencies", [*arguments, "--no-deps"], None, sandbox, [prefix, *edited]
            )

    def _build(
        self, doing: str, arguments: Sequence[str], day: str | None, sandbox: Sandbox | None, writable: Sequence[str]
    ) -> None:
        """With that day's tools; else with today's; else with the environment's, as many a setup.py imports torch."""
        failures = []
        for flags in (*([["--exclude-newer", day]] if day else []), [], ["--no-build-isolation"]):
            try:
                self.uv(doing, [*arguments, *flags], sandbox, writable)
                return
            except InstallerError as error:
                if network_failure(error.output):
                    raise
                failures.append(error)
        raise failures[0]
