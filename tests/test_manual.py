"""The manual's links, command lines and runs. test_api.py and test_plugins.py run its Python."""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import pytest
import typer

from doctor.cli.app import COMMANDS, create_app

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text(encoding="utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
RUNS = [run for text in PAGES.values() for run in re.findall(r"(?s)```console\n(.*?)```", text)]
# The other runs need real packages from an index.
SELF_CONTAINED_RUNS = [run for run in RUNS if re.search(r"(?m)^\$ doctor (compat|explain) ", run)]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", PAGES[page])
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    pages = [page.relative_to(ROOT).as_posix() for page in PAGES if page.name != "README.md"]
    assert [page for page in pages if f"({page})" not in PAGES[ROOT / "README.md"]] == []


def test_every_command_line_uses_options_that_exist():
    commands = typer.main.get_command(create_app()).commands
    pattern = rf"\bdoctor ({'|'.join(COMMANDS)}) ([^`#|\n]*)"
    lines = [line for text in PAGES.values() for line in re.findall(pattern, text)]
    assert len(lines) > 80
    for name, rest in lines:
        known = {"--help", "--verbose", *(option for parameter in commands[name].params for option in parameter.opts)}
        words = takewhile(lambda word: word != "--", rest.split())
        assert {word for word in words if re.fullmatch(r"--?[a-z-]+", word)} <= known, f"doctor {name} {rest}"


@pytest.mark.parametrize("run", SELF_CONTAINED_RUNS, ids=lambda run: re.search(r"doctor (\w+)", run)[1])
def test_a_run_prints_what_the_manual_shows(run, bench, monkeypatch):
    monkeypatch.chdir(bench.home)
    for line, shown in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", run):
        program, *arguments = shlex.split(line)
        if program == "cat":
            Path(*arguments).write_text(shown)
        else:
            bench.doctor(*arguments)
            parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
            assert re.fullmatch(".*".join(parts), " ".join(bench.output.split())), bench.output
