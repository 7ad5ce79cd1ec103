"""Judges every public module of an environment's first two levels, and really imports those that it calls broken.

Run it with the Python in which the doctor is installed: python benchmarks/false_alarms.py ENVIRONMENT
It runs the environment's code, so give it one that was made for this.
"""

import argparse
import os
import pkgutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from doctor import api


def modules_in(site: Path) -> Iterator[str]:
    for top in pkgutil.iter_modules([str(site)]):
        inner = (f"{top.name}.{module.name}" for module in pkgutil.iter_modules([str(site / top.name)]))
        for name in (top.name, *inner):
            if all(part.isidentifier() and not part.startswith("_") for part in name.split(".")):
                yield name


def imports(python: str, module: str, scratch: str) -> bool:
    environ = {**os.environ, "HOME": scratch}
    run = subprocess.run([python, "-B", "-c", f"import {module}"], cwd=scratch, env=environ, capture_output=True)
    return run.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("environment", type=Path)
    environment = api.examine(parser.parse_args().environment, remember=False).environment
    python, modules = environment.python.executable, list(modules_in(Path(environment.python.site_packages)))
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "import_everything.py")
        script.write_text("".join(f"import {name}\n" for name in modules))
        snapshot = api.examine(python, scripts=[script], remember=False)
        if snapshot.failures:
            raise SystemExit(f"the diagnosis did not finish: {snapshot.failures}")
        broken = [modules[fault.chain[0].line - 1] for fault in snapshot.imports.faults if fault.root == str(script)]
        false_alarms = [name for name in broken if imports(python, name, scratch)]
    print(f"{len(environment.packages)} packages, {len(modules)} modules, {len(broken)} called broken")
    print(f"{len(false_alarms)} of those do import", *false_alarms)


if __name__ == "__main__":
    main()
