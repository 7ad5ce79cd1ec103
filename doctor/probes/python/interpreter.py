"""Finds the Python under diagnosis, and asks it where it keeps its packages."""

import ast
import os
import stat
from typing import Literal

import msgspec

from doctor.model.environment import Interpreter
from doctor.model.errors import InputError
from doctor.model.paths import comparable
from doctor.model.versions import numbers, release
from doctor.system.programs import ToolError
from doctor.target import Target

from .interpreter_files import InterpreterAnswer, read_interpreter
from .project import find_environment

_OLDEST = (3, 6)
_TIMEOUT = 20.0
_MARK = "doctor-interpreter "
# Runs under any Python, 2.7 included, so that an old one gets a clear refusal.
_QUESTION = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import os, site, sysconfig
user = getattr(site, "ENABLE_USER_SITE", False)
print("\\n{_MARK}" + repr(dict(
    executable=sys.executable, prefix=sys.prefix, path=sys.path, version="%d.%d.%d" % sys.version_info[:3],
    base=getattr(sys, "real_prefix", getattr(sys, "base_prefix", sys.prefix)),
    implementation=getattr(getattr(sys, "implementation", None), "name", "cpython"),
    site=sysconfig.get_path("purelib"), stdlib=os.path.dirname(os.__file__), user=user and site.USER_SITE or "",
    roots=[sysconfig.get_path("data")] + ([site.getuserbase()] if user else []),
    builtin_modules=list(sys.builtin_module_names),
    extension_suffixes=sys.modules["_imp"].extension_suffixes() if "_imp" in sys.modules else [],
)).encode("ascii", "backslashreplace").decode())
sys.stdout.flush()
os._exit(0)
"""


def probe_interpreter(target: Target, given: str | None) -> Interpreter:
    """Raises InputError where `given`, or the default, is no Python that we can examine."""
    name, chosen_by = (given, "--python") if given is not None else _default(target)
    project_directory = None
    if prefix := _environment_of_project(target, name):
        project_directory, name = target.absolute(target.expand_home(name)), prefix
    executable = _executable(target, name)
    answer = _ask(target, executable, name) if target.can_run else read_interpreter(target, executable)
    if numbers(answer.version) < _OLDEST:
        raise InputError(f"{name} is Python {answer.version}; the doctor examines Python 3.6 and newer")
    kind = _kind(target, answer)
    return Interpreter(
        executable=answer.executable,
        version=answer.version,
        prefix=answer.prefix,
        kind=kind,
        chosen_by=chosen_by,
        site_packages=answer.site,
        user_site=answer.user,
        # Up to 3.10, Windows' sys.path spells Lib in lower case.
        path=tuple(answer.site if comparable(entry) == comparable(answer.site) else entry for entry in answer.path),
        markers=markers_of(target, answer.version, answer.implementation),
        externally_managed=kind == "system" and target.exists(f"{answer.stdlib}/EXTERNALLY-MANAGED"),
        stranded=_stranded(target, answer) if kind in ("venv", "uv") else (),
        base_prefix=answer.base,
        stdlib=answer.stdlib,
        install_roots=answer.roots,
        builtin_modules=answer.builtin_modules,
        extension_suffixes=answer.extension_suffixes,
        unreadable=tuple(path for path in dict.fromkeys([answer.site, *answer.path]) if _is_unreadable(target, path)),
        project_directory=project_directory,
    )


def python_in(target: Target, directory: str) -> str:
    """The interpreter of the environment in this directory, even if it is a dead link; "" where there is none."""
    paths = (os.path.join(directory, name) for name in target.os.interpreters)
    return next((path for path in paths if target.lexists(path) and not target.is_directory(path)), "")


def python_on_path(target: Target) -> str:
    """What `python` runs or, failing that, `python3` or Windows' launcher; "" where there is none."""
    found = filter(None, map(target.which, target.os.python_commands))
    return next((path for path in found if not _only_opens_the_store(target, path)), "")


def _only_opens_the_store(target: Target, program: str) -> bool:
    """Windows brings a python.exe that offers to install Python. One from the Store has its own directory beside it."""
    directory = os.path.dirname(program)
    return os.path.basename(directory) == "WindowsApps" and not target.glob(directory, "PythonSoftwareFoundation.*")


def _default(target: Target) -> tuple[str, str]:
    on_path = python_on_path(target)
    active = [(target.environ[name], name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if target.environ.get(name)]
    # With both active, the one activated last has put itself first on PATH.
    active.sort(key=lambda entry: on_path != python_in(target, entry[0]))
    if active:
        return active[0]
    if target.can_run and _environment_of_project(target, "."):
        return ".", "project"
    if not on_path:
        raise InputError("no environment is active and there is no python on PATH; name one with --python")
    return on_path, "PATH"


def _environment_of_project(target: Target, name: str) -> str | None:
    """None where `name` is no project's directory, but an interpreter or an environment."""
    path = target.expand_home(name)
    if not target.is_directory(path) or python_in(target, path):
        return None
    return find_environment(target, path)


def _executable(target: Target, name: str) -> str:
    path = target.expand_home(name)
    if target.is_directory(path):
        if not (path := python_in(target, path)):
            program = target.os.interpreters[0]
            raise InputError(f"{name} is not a Python environment: it has no {program}, and is no project that has one")
    elif not os.path.dirname(path):
        path = target.which(path) or path
    if target.is_link(path) and not target.exists(path):
        gone = target.real_path(path)
        raise InputError(f"{name}: {path} links to {gone}, which is gone. Reinstall that Python, or make a new venv.")
    if not target.exists(path):
        raise InputError(f"{name} does not exist, or lies in a directory that you may not read")
    return target.absolute(path)


def _ask(target: Target, executable: str, name: str) -> InterpreterAnswer:
    try:
        result = target.run([executable, "-B", "-c", _QUESTION], timeout=_TIMEOUT)
    except ToolError as error:
        raise InputError(f"{name} is not a working Python: {error}") from error
    for line in result.stdout.splitlines():
        if line.startswith(_MARK):
            return msgspec.convert(ast.literal_eval(line.removeprefix(_MARK)), InterpreterAnswer)
    said = " ".join(result.stderr.strip().splitlines()[-2:])[:400]
    raise InputError(f"{name} is not a working Python: " + (said or f"it gave no answer (exit {result.returncode})"))


def _kind(target: Target, answer: InterpreterAnswer) -> Literal["venv", "uv", "conda", "system"]:
    if answer.prefix != answer.base:
        return "uv" if "\nuv = " in target.read_text(f"{answer.prefix}/pyvenv.cfg") else "venv"
    return "conda" if target.is_directory(f"{answer.prefix}/conda-meta") else "system"


def markers_of(target: Target, version: str, implementation: str = "cpython") -> dict[str, str]:
    """PEP 508's."""
    return {
        "implementation_name": implementation,
        "implementation_version": version,
        "platform_python_implementation": {"cpython": "CPython", "pypy": "PyPy"}.get(implementation, implementation),
        "platform_release": target.kernel,
        "platform_version": target.read_text("/proc/sys/kernel/version").strip(),
        "python_full_version": version,
        "python_version": release(version),
        **target.os.markers_on(target.processor),
    }


def _is_unreadable(target: Target, directory: str) -> bool:
    try:
        return stat.S_ISDIR(target.stat(directory).st_mode) and not target.may(directory, os.R_OK | os.X_OK)
    except OSError as error:
        return isinstance(error, PermissionError) and not directory.endswith(".zip")


def _stranded(target: Target, answer: InterpreterAnswer) -> tuple[str, ...]:
    sites = target.glob(answer.prefix, "lib/python3.*/site-packages")
    names = [os.path.basename(os.path.dirname(site)).rstrip("t") for site in sites]
    return () if f"python{release(answer.version)}" in names else tuple(sites)
