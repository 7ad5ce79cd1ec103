"""Programs that were written against a release keep working. Each interface-*.json lists what one offered."""

import inspect
import json
import pkgutil
from pathlib import Path

import jsonschema
import pytest
import typer

from doctor import api
from doctor.cli.app import create_app
from doctor.plugins import kinds
from doctor.render.schema import reports_schema
from tests.support.bench import OLD
from tests.support.repairs import write

SAMPLES = Path(__file__).parent
RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(SAMPLES.glob("interface-*.json"))}
SCHEMA = json.loads((SAMPLES.parent.parent / "docs/reports.schema.json").read_text())
_JSON_TYPES = {str: "string", int: "integer"}


def released(section):
    """Runs a test for each entry of that section, in each release."""
    entries = [(release, *entry) for release in RELEASES for entry in RELEASES[release].get(section, {}).items()]
    return pytest.mark.parametrize(("name", "then"), [pytest.param(n, v, id=f"{r}-{n}") for r, n, v in entries])


def alternatives(schema):
    if "$ref" in schema:
        return alternatives(SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]])
    return [plain for option in schema["anyOf"] for plain in alternatives(option)] if "anyOf" in schema else [schema]


def types_at(command, path):
    """What the schema allows at a path such as machine.gpus[].name."""
    schemas = alternatives(SCHEMA["$defs"][command.replace(" ", "")])
    for step in path.replace("[]", ".[]").split("."):
        if step == "[]":
            below = [item for s in schemas for item in s.get("prefixItems", [s.get("items")]) if item]
        else:
            below = [s["properties"][step] for s in schemas if step in s.get("properties", {})]
        schemas = [plain for schema in below for plain in alternatives(schema)]
    return {schema.get("type") or _JSON_TYPES[type(schema["enum"][0])] for schema in schemas}


def test_the_committed_schema_is_current():
    assert json.loads(json.dumps(reports_schema())) == SCHEMA, "run `make docs`"
    jsonschema.Draft202012Validator.check_schema(SCHEMA)


@released("report_fields")
def test_every_released_field_is_in_the_schema_with_its_type(name, then):
    fields = [entry.split(" ") for entry in then.split(", ")]
    assert [(path, kind) for path, kind in fields if kind not in types_at(name, path)] == []


def test_real_reports_follow_the_schema(bench):
    bench.linked_framework()
    bench.toolkit(OLD, searched=False)
    python, snapshot = ["--python", bench.python], SAMPLES / "snapshot-1.json"
    log = write(bench.root / "log", "ImportError: libcublas.so.10.0: cannot open shared object file\n")
    commands = {
        "diagnose": ["diagnose", *python],
        "diagnose--all": ["diagnose", *python, "--python", bench.prefix],
        "explain": ["explain", log, *python],
        "compat": ["compat", "torch", "--gpu", "RTX 4090"],
        "checks": ["checks"],
        "diff": ["diff", snapshot, snapshot],
        "fix--dry-run": ["fix", "--dry-run", *python],
        "fix": ["fix", "--yes", *python],
        "undo--list": ["undo", "--list"],
        "undo": ["undo", "--yes"],
        "undo--discard": ["undo", "--discard", "--yes"],
    }
    for name, arguments in commands.items():
        report, schema = bench.json(*arguments), {**SCHEMA, "$ref": f"#/$defs/{name}"}
        jsonschema.validate(report, schema)
        assert set(report) == set(alternatives(schema)[0]["properties"]), name


@released("flags")
def test_a_released_command_keeps_its_flags(name, then):
    command = typer.main.get_command(create_app((name,))).commands[name]
    assert set(then.split()) <= {flag for parameter in command.params for flag in parameter.opts}


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_finding_id_and_import_is_there(release):
    assert set(RELEASES[release]["finding_ids"].split()) - set(kinds()) == set()
    for name in RELEASES[release].get("imports", ()):
        pkgutil.resolve_name(name)


@released("plugin_types")
def test_a_type_that_plugins_use_keeps_its_fields_in_order_and_its_methods(name, then):
    struct, fields = pkgutil.resolve_name(name), tuple(then["fields"].split())
    assert struct.__struct_fields__[: len(fields)] == fields
    assert [method for method in then["methods"].split() if not hasattr(struct, method)] == []


@released("functions")
def test_a_function_of_the_api_takes_the_calls_that_it_took(name, then):
    """In the samples, * marks a parameter that is given by keyword only, and = one that has a default."""
    signature, parameters = inspect.signature(getattr(api, name)), then.split()
    positional = [parameter.rstrip("=") for parameter in parameters if not parameter.startswith("*")]
    assert list(signature.parameters)[: len(positional)] == positional
    signature.bind(*positional)
    signature.bind(**{parameter.strip("*="): None for parameter in parameters})
    signature.bind(**{parameter.strip("*"): None for parameter in parameters if not parameter.endswith("=")})
