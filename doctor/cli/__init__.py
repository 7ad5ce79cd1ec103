"""The `doctor` command."""

import os
import sys
from itertools import takewhile

from doctor import api
from doctor.model import log
from doctor.model.errors import DoctorError
from doctor.render.text import printable
from doctor.system import this_system

from .progress import say, tell
from .streams import safe_streams

_INTERRUPTED = 130


def main() -> None:
    arguments = sys.argv[1:]
    log.listeners.clear()
    if "--verbose" in takewhile(lambda word: word != "--", arguments):  # what follows "--" is the user's own command
        arguments.remove("--verbose")
        log.listeners.append(lambda line: print(f"verbose: {printable(line)}", file=sys.stderr))
    with safe_streams():
        try:
            _run(arguments)
        except DoctorError as error:
            say(f"doctor: {error}")
            sys.exit(error.exit_status)
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        except OSError as error:  # such as a full disk under the report, or completion with a read-only home
            print(f"doctor: {error}", file=sys.stderr)
            sys.exit(1)


def _run(arguments: list[str]) -> None:
    """Start-up is most of a diagnosis. So the plain one needs no parser, and only the command asked for is imported."""
    match arguments:
        case ["diagnose"] | ["diagnose", "--python", _] if this_system.can_be_examined():
            gates, python = api.project_gates(), arguments[2] if arguments[1:] else None
            gates.validate()
            diagnosis = api.diagnose(api.examine(python, gates=gates, progress=tell), gates=gates)
            print(diagnosis)
            sys.exit(0 if diagnosis.ok else 1)
        case _:
            from .app import COMMANDS, create_app

            create_app(tuple(name for name in arguments[:1] if name in COMMANDS) or COMMANDS)(arguments)
