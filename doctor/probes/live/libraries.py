"""Really imports a stack, and loads the libraries that the model found for it. No GPU computes anything."""

import json

from doctor.knowledge.frameworks import frameworks
from doctor.knowledge.nvidia.libraries import is_driver_library
from doctor.model.loading import Stack
from doctor.model.snapshot import Snapshot
from doctor.target import Target

from .protocol import run_child

LOAD_TIMEOUT = 300.0


def really_load(target: Target, snapshot: Snapshot, stack: Stack) -> str | None:
    """Why the load fails, or None. Of a stack that `snapshot` no longer has, the files that had a need are loaded."""
    host = snapshot.stack(stack.host)
    modules = [host.module] if host else []
    task = {
        "modules": [*modules, stack.module] if stack.framework else modules,
        "if_present": [stack.module] if stack.module.isidentifier() else [],
        "libraries": _libraries_of(stack) if stack in snapshot.stacks else [(n.by, "", n.by) for n in stack.needs],
    }
    python = snapshot.environment.python.executable
    return run_child(target, python, "libraries_child.py", [json.dumps(task)], timeout=LOAD_TIMEOUT, cwd="/").failure


def _libraries_of(stack: Stack) -> list[tuple[str, str, str]]:
    """Each soname, with the file that asks the loader for it, if one does, and the file that the model expects."""
    framework = frameworks().get(stack.framework)
    finds_by_itself = framework and any(step.finder for step in framework.steps)
    return [
        (need.name, "" if finds_by_itself and need.via == "path" else need.by, need.library.path)
        for need in stack.needs
        if need.library and need.met and need.when != "optional" and not is_driver_library(need.name)
    ]
