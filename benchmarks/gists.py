"""How many gists of HG2.9K import after `doctor fix`, beside the published results for the same gists.

The folder is a checkout of https://github.com/PyEGo/exp-gist. Only a gist's import lines run, in an empty venv. As in
the papers, it counts if it then ends with no ImportError.
"""

import argparse
import csv
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

PUBLISHED = ("PyEGo", "DockerizeMe", "pipreqs")
# Many gists are Python 2, which ast cannot parse.
_IMPORT = re.compile(r"(?m)^(?:from +[\w.]+ +import *(?:\([^)]*\)|\*|(?:[\w, \t]|\\\n)+)|import +(?:[\w., \t]|\\\n)+)")


def error_left(gist: Path, python: str, folder: Path, log: Path | None) -> str | None:
    def run(*argv: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    lines = _IMPORT.findall(gist.read_text(encoding="utf-8", errors="replace"))
    (folder / "main.py").write_text("".join(f"{line.rstrip(', ')}\n" for line in lines), encoding="utf-8")
    run(find_uv_bin(), "venv", "--python", python, "env").check_returncode()
    command = (str(folder / "env/bin/python"), "main.py")
    fixed = run(
        sys.executable, "-m", "doctor", "fix", "--yes", "--risky", "--verbose", "--budget", "240", "--", *command
    )
    if log:
        log.write_text("\n".join([*lines, fixed.stderr, fixed.stdout]), encoding="utf-8")
    ending = run(*command)
    return (ending.stderr.strip() or "it crashed").splitlines()[-1] if ending.returncode else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*", help="ids, of those in the sample")
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--python", default="3.7", help="the oldest that the doctor installs for")
    parser.add_argument("--scratch", help="a folder on the disk of uv's cache")
    parser.add_argument("--logs", type=Path, help="a folder for each repair's output")
    given = parser.parse_intermixed_args()
    gists = given.folder / "hard-gists-reqs"
    with (given.folder / "result_hard_gists.csv").open(encoding="utf-8-sig") as table:
        rows = [row for row in csv.DictReader(table) if (gists / row["id"]).is_dir()]
    rows = random.Random(given.seed).sample(rows, given.count)
    rows = [row for row in rows if not given.only or row["id"] in given.only]
    errors = []
    for row in rows:
        gist = gists / row["id"] / "snippet.py"
        with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
            errors.append(error_left(gist, given.python, Path(folder), given.logs and given.logs / f"{row['id']}.txt"))
        print(row["id"], *(row[tool] for tool in PUBLISHED), errors[-1] or "imports", flush=True)
    counts = {tool: sum(row[tool] == "√" for row in rows) for tool in PUBLISHED}
    without = sum(not re.match(r"ImportError|ModuleNotFoundError", error or "") for error in errors)
    print(json.dumps({"gists": len(rows), "no ImportError": without, "no error at all": errors.count(None), **counts}))


if __name__ == "__main__":
    main()
