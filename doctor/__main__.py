"""Starts the command, so that it runs in any environment that it is to judge."""

import atexit
import os
import sys


def main() -> None:
    # The user's PYTHONPATH and working directory are for their programs. A module there, such as the dataclasses
    # backport or a random.py, must not take the place of one that the doctor imports.
    theirs = set(map(_absolute, (os.curdir, *os.environ.get("PYTHONPATH", "").split(os.pathsep))))
    own = os.path.dirname(os.__file__)
    sys.path.sort(key=lambda entry: entry != own and _absolute(entry) in theirs)

    from contextlib import suppress

    from doctor import cli

    if sys.argv[1:2] != ["diagnose"]:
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


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(path)
    except OSError:  # the working directory was deleted
        return path


if __name__ == "__main__":
    main()
