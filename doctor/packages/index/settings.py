"""Where the user's packages come from. uv reads none of pip's settings, so they are translated for it.

Sources: https://pip.pypa.io/en/stable/topics/configuration/ and `uv help pip compile`.
"""

import configparser
import os
import re
import shutil
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import certifi
import msgspec
from msgspec import Struct

from doctor.model.errors import InputError
from doctor.system.this_system import OS

_UV_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_UV_INDEX_KEYS = {"index", "index-url", "extra-index-url", "find-links", "no-index"}
# What decides where packages come from, and which. Others, such as `output-file`, would change what a solve does.
_UV_KEYS = re.compile(
    r"(no-|extra-)?index.*|find-links|keyring-provider|allow-insecure-host|offline|\w+-proxy|(no-)?cache(-dir)?"
    r"|exclude-newer.*|prerelease|(constraint|override)-dependencies|torch-backend|pip"
)
_TRUE = ("y", "yes", "t", "true", "on", "1")


class IndexSettings(Struct, frozen=True, kw_only=True):
    """pip's options, by pip's names. Where all are empty, uv follows its own settings and defaults."""

    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    trusted_hosts: tuple[str, ...] = ()
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    keyring: bool = False
    constraints: tuple[str, ...] = ()  # pip's and uv's constraint files, by absolute path or URL
    directory: str | None = None  # where uv runs
    uv_config: str = ""  # uv's settings files as one, in TOML
    uv_urls: tuple[str, ...] = ()  # the indexes that uv's own settings name, for their logins

    @property
    def has_one_server(self) -> bool:
        """Offline, uv passes over an index whose page is not in its cache, and would take the next one's package."""
        return not any(url.startswith("http") for url in (*self.extra_index_urls, *self.find_links, *self.uv_urls))

    def uv_arguments(self) -> list[str]:
        """The arguments that `uv pip compile` and `uv pip install` need beside `uv_environ`."""
        # Not through UV_CONSTRAINT, which uv passes over once an argument names another such file.
        constraints = [f"--constraints={file}" for file in self.constraints]
        return ["--no-index", *constraints] if self.no_index else constraints

    def uv_environ(self, environ: Mapping[str, str]) -> dict[str, str]:
        """All variables for a run of uv. Addresses go here, since they may hold passwords and `ps` shows arguments."""
        several_sources = self.extra_index_urls or self.find_links
        translated = {
            "UV_DEFAULT_INDEX": self.index_url,
            "UV_INDEX": " ".join(self.extra_index_urls),
            "UV_FIND_LINKS": ",".join(self.find_links),
            # pip takes the best version of all its indexes, and uv only those of the first that has the name.
            "UV_INDEX_STRATEGY": "unsafe-best-match" if several_sources else None,
            "UV_INSECURE_HOST": " ".join(self.trusted_hosts),
            "UV_KEYRING_PROVIDER": "subprocess" if self.keyring else None,
            **self._uv_certificates(environ),
            "SSL_CLIENT_CERT": self.client_cert,
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
        }
        fixed = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1", "NO_COLOR": "1"}
        return {**environ, **{name: value for name, value in translated.items() if value}, **fixed}

    def ssl_context(self, environ: Mapping[str, str]) -> ssl.SSLContext:
        """It trusts what pip does: the system's certificates, certifi's, and those that the user names."""
        context = ssl.create_default_context()
        for path in filter(None, (certifi.where(), self.cert, environ.get("SSL_CERT_FILE"))):
            with suppress(OSError):
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path, None)))
        return context

    def _uv_certificates(self, environ: Mapping[str, str]) -> dict[str, str | None]:
        """The same for uv, where a named file would take the place of all others."""
        system, own = ssl.get_default_verify_paths(), environ.get("SSL_CERT_FILE")
        files = [path for path in (self.cert, own) if path and os.path.isfile(path)]
        folders = [self.cert] if self.cert and os.path.isdir(self.cert) else []
        if not (files or folders or environ.get("SSL_CERT_DIR")):
            return {"UV_TLS_CA_STORE": environ.get("UV_TLS_CA_STORE", "system,bundled")}
        folders += filter(None, (environ.get("SSL_CERT_DIR") or system.capath, os.path.dirname(certifi.where())))
        folders += [_folder_with(own).name] if own and own in files and own != files[0] else []
        return {"SSL_CERT_FILE": next(iter(files), system.cafile), "SSL_CERT_DIR": os.pathsep.join(folders)}

    def preferring(self, index_url: str) -> "IndexSettings":
        """These settings with one more index, such as a framework's own, ahead of the others."""
        return msgspec.structs.replace(self, extra_index_urls=(index_url, *self.extra_index_urls), no_index=False)


@cache
def _folder_with(file: str) -> tempfile.TemporaryDirectory[str]:
    """uv takes one file of certificates, and any number of folders."""
    folder = tempfile.TemporaryDirectory(prefix="doctor-certificates-")
    shutil.copy(file, folder.name)
    return folder


def read_index_settings(
    environ: Mapping[str, str],
    *,
    prefix: str | None = None,
    project: str | None = None,
    prefer_uv: bool | None = None,
) -> IndexSettings:
    """The settings for the environment at `prefix`, by default the active one, and the folder `project`.

    Where both pip and uv have been given indexes, `prefer_uv` says whose count. By default they are uv's if it has
    been given a default index: in a project with uv's files, or by a variable while none names pip's.
    """
    directory, project = os.getcwd(), os.path.abspath(project or os.curdir)
    options = _pip_options(environ, prefix or environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX"))
    files = f"{options.get('constraint', '')} {environ.get('UV_CONSTRAINT', '')}".split()
    constraints = tuple(file if "://" in file else os.path.join(directory, os.path.expanduser(file)) for file in files)
    cert = environ.get("REQUESTS_CA_BUNDLE") or environ.get("CURL_CA_BUNDLE") or options.get("cert")  # pip's order
    config = _uv_config(environ, project)
    indexes = [table[key] for table in (config, config.get("pip", {})) for key in _UV_INDEX_KEYS if key in table]
    indexes += filter(None, map(environ.get, _UV_INDEX_VARIABLES))
    settings = IndexSettings(
        trusted_hosts=tuple(options.get("trusted-host", "").split()),
        cert=cert and os.path.abspath(os.path.expanduser(cert)),
        client_cert=options.get("client-cert") and os.path.expanduser(options["client-cert"]),
        proxy=options.get("proxy"),
        constraints=constraints,
        directory=directory,
        uv_config=msgspec.toml.encode(config).decode(),
        uv_urls=tuple(sorted(re.findall(r"""https?://[^\s'",]+""", str(indexes)))),
    )
    if prefer_uv is None:
        is_named = environ.get("UV_DEFAULT_INDEX") and not environ.get("PIP_INDEX_URL")
        is_uvs = any(Path(project, name).exists() for name in ("uv.toml", "uv.lock"))
        prefer_uv = bool(
            is_named or (is_uvs and re.search(r"default = true|(?<!extra-)index-url =", settings.uv_config))
        )
    if prefer_uv and indexes:
        return settings
    links = (os.path.expanduser(place) for place in options.get("find-links", "").split())
    return msgspec.structs.replace(
        settings,
        index_url=options.get("index-url"),
        extra_index_urls=tuple(options.get("extra-index-url", "").split()),
        # pip passes over a directory that is not there, and uv stops.
        find_links=tuple(place for place in links if "://" in place or Path(directory, place).exists()),
        no_index=options.get("no-index", "").lower() in _TRUE,
        keyring=options.get("keyring-provider") in ("import", "subprocess"),
    )


def _pip_options(environ: Mapping[str, str], prefix: str | None) -> dict[str, str]:
    """What `pip install` would use: [global], then [install], then PIP_* variables. An empty value sets nothing."""
    parser = configparser.RawConfigParser()
    parser.optionxform = _option_name  # type: ignore[method-assign, assignment]
    for path in _pip_files(environ, prefix):
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            # The parser's own message quotes the line, which may hold a password.
            raise InputError(f"pip's settings in {path} cannot be read ({type(error).__name__}).") from None
    pairs = [pair for section in ("global", "install") if parser.has_section(section) for pair in parser.items(section)]
    pairs += [(_option_name(name[4:]), value) for name, value in environ.items() if name.startswith("PIP_")]
    return {name: value for name, value in pairs if value}


def _option_name(text: str) -> str:
    return text.lower().replace("_", "-").removeprefix("--")


def _pip_files(environ: Mapping[str, str], prefix: str | None) -> Iterator[Path]:
    """pip's configuration files. A later one overrides an earlier one."""
    named = environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    name, old_directory = ("pip.conf", ".pip") if OS.is_unix else ("pip.ini", "pip")
    yield from (directory / "pip" / name for directory in _system_directories(environ))
    if OS.is_unix:
        yield Path("/etc", name)
    if not (named and os.path.exists(named)):
        yield _home(environ) / old_directory / name
        yield _user_directory(environ) / "pip" / name
    if prefix:
        yield Path(prefix, name)
    if named:
        yield Path(named)


def _uv_config(environ: Mapping[str, str], directory: str) -> dict[str, Any]:
    """The project's, the user's and the system's settings, in uv's order of precedence."""
    if named := environ.get("UV_CONFIG_FILE"):
        return _uv_table(Path(named).absolute()) or {}
    if environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        return {}
    folders = (Path(directory), *Path(directory).parents)
    project = [folder / name for folder in folders for name in ("uv.toml", "pyproject.toml")]
    system = [base / "uv" / "uv.toml" for base in (*_system_directories(environ), Path("/etc"))]
    config: dict[str, Any] = {}
    for paths in (project, [_user_directory(environ) / "uv" / "uv.toml"], system):
        config = merged(config, next((table for table in map(_uv_table, paths) if table is not None), {}))
        if paths is project:
            config.pop("cache-dir", None)  # a stranger's project does not choose where files are written
    return config


def merged(first: Any, second: Any) -> Any:
    """As uv joins its settings: lists are concatenated, and else the first counts."""
    if isinstance(first, dict) and isinstance(second, dict):
        return second | {key: merged(value, second.get(key)) for key, value in first.items()}
    return [*first, *second] if isinstance(first, list) and isinstance(second, list) else first


def _uv_table(path: Path) -> dict[str, Any] | None:
    def portable(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [portable(key, item) for item in value]
        if isinstance(value, dict):
            is_kept = _UV_KEYS.fullmatch if key == "pip" else bool
            return {name: portable(name, item) for name, item in value.items() if is_kept(name)}
        is_path = re.fullmatch(r"(.*-)?url|find-links|cache-dir", key) and "://" not in value
        return str(path.parent / value) if is_path else value

    try:
        table = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
        return dict(portable("pip", table["tool"]["uv"] if path.name == "pyproject.toml" else table))
    except (OSError, ValueError, KeyError, TypeError) as error:
        if path.name != "pyproject.toml" and not isinstance(error, OSError):  # uv only warns of a pyproject.toml
            raise InputError(f"uv's settings in {path} cannot be read ({type(error).__name__}).") from None
        return None


def _home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get(OS.home_variable) or os.path.expanduser("~"))


def _user_directory(environ: Mapping[str, str]) -> Path:
    return Path(OS.config_directory(environ, str(_home(environ))))


def _system_directories(environ: Mapping[str, str]) -> list[Path]:
    if not OS.is_unix:
        return [Path(environ.get("PROGRAMDATA", r"C:\ProgramData"))]
    return [Path(directory) for directory in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
