"""Tracebacks for which there is no signature. Python itself writes most of them."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doctor.workflows.explain import reading
from doctor.workflows.explain.quoting import advised_command
from tests.support.repairs import write

ENGINE = """
def connect(host): pass
class Settings: pass
settings = Settings()
class Client:
    def __init__(self): pass
"""


@pytest.fixture
def log_of(tmp_path):
    def run(script, wrapper=""):
        site = tmp_path / "site-packages"
        write(site / "engine/__init__.py", ENGINE)
        write(site / "wrapper/__init__.py", wrapper)
        write(tmp_path / "helpers.py", "")
        command = [sys.executable, "-BS", write(tmp_path / "train.py", script)]
        return subprocess.run(command, env={"PYTHONPATH": str(site)}, capture_output=True, text=True).stderr

    return run


@pytest.mark.parametrize(
    ("wrapper", "mentions"),
    [
        ("from engine import gone", ("wrapper", "engine", "gone")),
        ("import engine.gone", ("wrapper", "engine.gone")),
        ("import engine\nengine.gone", ("wrapper", "engine", "gone")),
        ("import engine\ndef setup(): engine.settings.gone()\nsetup()", ("wrapper",)),
        ("try: import absent\nexcept ImportError as e: raise RuntimeError('see above') from e", ("wrapper", "absent")),
    ],
)
def test_a_failed_import_names_who_imported_what_from_whom(explain, log_of, wrapper, mentions):
    log = "epoch 1\n" + log_of("import wrapper", wrapper)
    for pasted in (log, "".join(f"[rank3]: {line}\r\n" for line in log.splitlines())):
        (finding,) = explain(pasted)
        assert (finding.id, finding.severity) == ("import-broken", "error")
        assert all(word in finding.summary for word in mentions), finding
        place, _, quote = finding.evidence[0].partition(": ")
        assert log.splitlines()[int(place.removeprefix("line ")) - 1] == quote


@pytest.mark.parametrize("body", ["engine.settings.gone", "engine.Client(proxies=None)", "engine.connect()"])
def test_a_package_that_misuses_another_after_its_import_is_a_suspect(explain, log_of, body):
    (finding,) = explain(log_of("import wrapper\nwrapper.run()", f"import engine\ndef run():\n    {body}\n"))
    assert (finding.id, finding.severity) == ("import-broken", "error") and "wrapper" in finding.summary


@pytest.mark.parametrize(
    ("script", "wrapper"),
    [
        ("1 / 0", ""),
        ("assert False", ""),
        ("import engine\nengine.settings.typo", ""),
        ("from helpers import typo", ""),
        ("import wrapper\nwrapper.run(None)", "def run(data):\n    data.shape"),
        ("import wrapper\nwrapper.run(-1)", "def run(size):\n    raise ValueError('negative size')"),
        ("import wrapper\ndef f(): pass\nwrapper.call(f, x=1)", "def call(f, **kwargs):\n    f(**kwargs)"),
        (
            "import wrapper\nwrapper.Model().typo",
            "class Model:\n  def __getattr__(self, name):\n"
            "    raise AttributeError(f\"'Model' object has no attribute '{name}'\")",
        ),
    ],
)
def test_the_programs_own_bug_blames_no_package(explain, log_of, script, wrapper):
    log = "TF-TRT Warning: Could not find TensorRT\n" + log_of(script, wrapper)
    assert [finding.id for finding in explain(log)] == ["program-failed", "harmless-message"]


@pytest.mark.parametrize(
    "script", ["import engine\nengine.settings.gone", "import engine\nengine.Client(proxies=None)"]
)
def test_a_program_that_dies_of_a_missing_attribute_or_argument_is_an_error(explain, log_of, script):
    assert [(finding.id, finding.severity) for finding in explain(log_of(script, ""))] == [("program-failed", "error")]


def test_a_known_message_says_more_than_its_traceback(explain, log_of):
    (finding,) = explain(log_of("import wrapper", "import ctypes\nctypes.CDLL('libabsent.so.3')"))
    assert (finding.id, finding.libraries) == ("library-missing", ("libabsent.so.3",))
    assert finding.evidence[-1].startswith("the traceback passes through wrapper")


def test_an_import_in_a_notebook(explain):
    log = (
        "Cell In[1], line 1\n----> 1 import a\n\nFile ~/site-packages/a/__init__.py:4\n----> 4 b.start()\n\n"
        "File ~/site-packages/b/core.py:9, in start()\n--> 9 raise ValueError(text)\n\nValueError: too new"
    )
    assert [finding.id for finding in explain(log)] == ["import-broken"]


def test_an_unrelated_fault_does_not_hide_a_missing_module(explain, log_of):
    log = "Failed to initialize NVML: Driver/library version mismatch\n" + log_of("import absent")
    assert [finding.id for finding in explain(log)] == ["driver-mismatch", "import-broken"]


@pytest.mark.parametrize(
    "line",
    [
        "No module named 'a.b'",
        "RuntimeError: Failed (look up to see its traceback): cannot import name 'X' from 'a'",
        "ImportError: a needs b",
        "AssertionError: A==2.2.0 is used but incompatible. Please install a>=2.0.0, <2.2.0.",
        "AttributeError: a.b was removed in A v0.6.0",
        "TypeError: A.__init__() got an unexpected keyword argument 'b'",
    ],
)
def test_a_last_line_alone_is_enough(explain, line):
    assert [finding.id for finding in explain(line)] == ["import-broken"]
    assert explain(f"    except ImportError:  # {line.replace(':', '')}") == []


def test_a_message_that_begins_on_the_next_line(explain):
    assert [finding.id for finding in explain("ImportError: \nA requires the B library.")] == ["import-broken"]


@pytest.mark.parametrize(
    "line",
    [
        "ValueError: dropout >= 0.5 is required",
        "ValueError: test_size=0.2 is incompatible with train_size=0.9",
        "TypeError: Net.forward() got an unexpected keyword argument 'labels'",
        "AttributeError: 'DataParallel' object has no attribute 'generate'",
        "AttributeError: 'list' object has no attribute 'shape'",
    ],
)
def test_a_last_line_alone_that_may_be_the_programs_own_raises_no_alarm(explain, line):
    assert all(finding.severity == "info" for finding in explain(line))


def test_an_import_that_the_package_says_it_can_do_without(explain):
    log = "A matching Triton is not available, some optimizations will not be enabled.\n"
    assert [finding.severity for finding in explain(log + "Error caught was: No module named 'triton'")] == ["info"]


def test_a_traceback_across_pieces_and_after_many_other_errors(explain, log_of, monkeypatch):
    monkeypatch.setattr(reading, "_PIECE", 200)
    noise = "".join(f"retrying after TimeoutError: attempt {number}\n" for number in range(1500))
    log = noise + log_of("import wrapper", "from engine import gone")
    (finding,) = explain(log)
    assert "wrapper" in finding.summary and finding.evidence[0].startswith(f"line {len(log.splitlines())}: ")


def test_the_messages_own_cure_comes_first(explain, log_of):
    (finding,) = explain(log_of("import wrapper", "raise ImportError('Too old. Run `pip install -U engine>=2`.')"))
    assert finding.remedy.splitlines()[1] == "  pip install -U 'engine>=2'"


@pytest.mark.parametrize(
    ("message", "command"),
    [
        ("refused.\nTry: `pip install a -U` or `pip install -e '.[dev]'`", "pip install a -U"),
        ("Ninja is required (pip install ninja to get it)", "pip install ninja"),
        ("Install it with pip install --upgrade a[b].", "pip install --upgrade 'a[b]'"),
        ("failed\n$ pip install a", None),
        ("failed\n[notice] To update, run: pip install --upgrade pip", None),
        ("Run `pip install a; echo b`", None),
    ],
)
def test_which_command_a_message_advises(message, command):
    assert advised_command(message) == command


PARTS = st.sampled_from(
    [
        "Traceback (most recent call last):\n",
        '  File "/env/site-packages/a/b.py", line 3, in <module>\n',
        '  File "train.py", line 1, in f\n',
        "During handling of the above exception, another exception occurred:\n",
        *("ImportError:", "ImportError: cannot import name 'x'", "No module named '", "TypeError: "),
        *("AttributeError: 'A' object has no attribute 'b'", "    x.b", "\n", "\r", " ", "Try `pip install "),
    ]
)


@given(st.lists(PARTS | st.text(st.characters(min_codepoint=32), max_size=8), max_size=14))
def test_any_text_gives_at_most_one_finding_with_lines_that_exist(explain, parts):
    log = "".join(parts)
    findings = explain(log)
    assert len(findings) <= 1
    for finding in findings:
        assert 1 <= int(finding.evidence[0].split()[1].rstrip(":")) <= log.count("\n") + 1


@pytest.mark.parametrize("raised", ["NotImplementedError('no')", "StopIteration", "zipfile.BadZipFile('no')"])
def test_any_traceback_is_an_error_that_names_the_packages_and_the_command(explain, log_of, tmp_path, raised):
    log = log_of("import wrapper\nwrapper.run()", f"import zipfile\ndef run():\n    raise {raised}")
    (finding,) = explain(log)
    assert (finding.id, finding.severity) == ("program-failed", "error")
    assert "in wrapper" in finding.summary and "does not show" in finding.summary
    assert finding.commands == (("doctor", "fix", "--", "python", str(tmp_path / "train.py")),)


def test_the_first_exception_of_a_chain_is_the_cause(explain, log_of):
    wrapper = (
        "import engine\ndef run():\n try: engine.Client(verify=1)\n except TypeError: raise SyntaxError('bad file')"
    )
    (finding,) = explain(log_of("import wrapper\nwrapper.run()", wrapper))
    assert (
        finding.id == "import-broken" and "verify" in finding.summary and finding.commands[0][-1].endswith("train.py")
    )
    assert "SyntaxError: bad file" in finding.evidence[1]


def test_a_launchers_exception_does_not_hide_that_of_its_child(explain, log_of):
    launcher = "import subprocess\nsubprocess.run(['false'], check=True)"
    (finding,) = explain(log_of("{}['rate']") + log_of(launcher))
    assert "KeyError" in finding.summary


def test_a_traceback_without_an_error_is_not_passed_over(explain, log_of):
    (finding,) = explain(log_of("raise KeyboardInterrupt"))
    assert finding.severity == "info" and "interrupted" in finding.summary


@pytest.mark.parametrize("program", ["ffprobe", "some-tool"])
def test_a_program_that_is_not_installed(explain, log_of, program):
    (finding,) = explain(log_of(f"import subprocess\nsubprocess.run([{program!r}], env={{'PATH': '/nowhere'}})"))
    assert (finding.id, finding.libraries) == ("library-missing", (program,))
    assert ("is ffmpeg" in finding.remedy) == (program == "ffprobe")


def test_a_missing_data_file_is_no_missing_program(explain, log_of):
    assert [finding.id for finding in explain(log_of("open('weights')"))] == ["program-failed"]


def test_a_pickle_that_names_a_class_that_is_gone(explain, log_of):
    (finding,) = explain(log_of("import pickle\npickle.loads(b'cengine\\nOld\\n.')"))
    assert finding.id == "import-broken" and "saved" in finding.summary and "Old" in finding.summary


BUILD = """  error: subprocess-exited-with-error
      Traceback (most recent call last):
        File "/tmp/pip-install-x1/old-clip_0123456789abcdef0123456789abcdef/setup.py", line 3, in <module>
      ModuleNotFoundError: No module named 'pkg_resources'
"""


def test_a_failed_build_is_no_failed_import(explain, log_of):
    (finding,) = explain(BUILD)
    assert finding.id == "build-failed" and "old-clip" in finding.summary and "setuptools<" in finding.remedy
    assert [finding.id for finding in explain(BUILD + log_of("import absent"))] == ["build-failed", "import-broken"]


def test_a_frame_of_cython_is_named_after_its_function(explain):
    (finding,) = explain('File "_tree.pyx", line 8, in sklearn.tree._tree.Tree.__setstate__\nValueError: other dtype')
    assert "in sklearn" in finding.summary


@pytest.mark.parametrize(
    ("script", "wrapper"),
    [
        ("import wrapper\nwrapper.plot()", "def plot():\n  raise ImportError('plotting needs a backend')"),
        ("import engine\nengine.gone", ""),
    ],
)
def test_a_failure_after_the_imports_is_not_sent_to_a_search_that_only_imports(explain, log_of, script, wrapper):
    (finding,) = explain(log_of(script, wrapper).partition("\n")[2])  # without its heading, the script is unknown
    assert "The import of" not in finding.summary and "`doctor fix --`" in finding.remedy


def test_a_line_without_its_traceback_blames_no_package(explain):
    (finding,) = explain("TypeError: __init__() got an unexpected keyword argument 'size'")
    assert finding.severity == "warning" and "An installed package" not in finding.summary
