"""Starts the command, so that it runs in any environment that it is to judge."""

import atexit
import gc
import os
import sys


def main() -> None:
    # A run is short and makes few cycles, so collecting them often, and once more at exit, is lost time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # The user's PYTHONPATH and working directory are for their programs. A module there, such as the dataclasses
    # backport or a random.py, must not take the place of one that the doctor imports.
    theirs = set(map(_absolute, (os.curdir, *os.environ.get("PYTHONPATH", "").split(os.pathsep))))
    own = os.path.dirname(os.__file__)
    sys.path.sort(key=lambda entry: entry != own and _absolute(entry) in theirs)

    from contextlib import suppress

    is_a_diagnosis = sys.argv[1:2] == ["diagnose"]
    if is_a_diagnosis and "typing_extensions" not in sys.modules:
        _import_msgspec_alone()
    from doctor import cli

    if not is_a_diagnosis:
        return cli.main()
    from doctor.system import forking

    forking.is_allowed = True
    try:
        cli.main()
    except SystemExit as ending:
        # To take the interpreter apart would add a fifteenth to a diagnosis, which has no thread to wait for.
        atexit._run_exitfuncs()
        with suppress(OSError):  # Python then ends in its usual way, and says what went wrong
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(int(ending.code or 0))
        raise


def _import_msgspec_alone() -> None:
    """It does without typing_extensions, which would add a fifteenth to a diagnosis."""
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]  # Python's way to say that it is absent
    try:
        import msgspec  # noqa: F401
    finally:
        del sys.modules["typing_extensions"]


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(path)
    except OSError:  # the working directory was deleted
        return path


if __name__ == "__main__":
    main()
