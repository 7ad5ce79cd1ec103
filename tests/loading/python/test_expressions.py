"""What the model computes. Each case is the condition of a failing import, and a real import is the judge."""

import pytest

from doctor.loading.python.values import ExceptionClass
from tests.support.repairs import write

START = "import functools, importlib.metadata, importlib.util, operator, os, platform, re, sys\nimport lib\n"
LIB = """
    __version__ = '2.10.1rc1'
    NAMES = ['a']
    NAMES.append('b')
    TABLE = {'a': 1}
    TABLE['b'] = 2
    def twice(text, *, by=''):
        return text + by + text
    def change(items):
        while items:
            items.pop()
    class Trouble(KeyError): ...
"""
TRUE = [
    "1 < 2 <= 2 != 3",
    "not 1 < 0 < 2",
    "-1 + 3 - 1 == 7 % 2",
    "'%s.%d' % ('a', 1) == 'a.1'",
    "(0 or '' or 'x') == (1 and 'x')",
    "('a' if [] else 'b') == 'b'",
    "(1, 2, 3)[1:] == (2, 3) and 'abc'[::-1][0] == 'c'",
    "[*(1, 2), 3] == [1, 2, 3]",
    "{1, 2} | {3} == {3, 2, 1}",
    "{'a': 1, 'b': os.getpid()}['a'] == 1",
    "f'{1}{\"a\"!r}' == \"1'a'\"",
    "(found := 2) > 1 and found == 2",
    "[a + b for a in 'x y'.split() for b in ('1', '2') if b != '2'] == ['x1', 'y1']",
    "{key: len(key) for key in ('a', 'bc')} == {'a': 1, 'bc': 2}",
    "{n % 2 for n in (1, 3)} == {1}",
    "any(name == 'b' for name in lib.NAMES)",
    "'b' in lib.TABLE and 'c' not in lib.TABLE and lib.TABLE.get('c') is None",
    "tuple(map(int, lib.__version__.split('.')[:2])) > (2, 9)",
    "re.match(r'(\\d+)\\.(\\d+)', lib.__version__).group(2) == '10'",
    "lib.twice('a', by='-') == 'a-a'",
    "operator.ge(sys.version_info.major, 3) and sys.version_info >= (3, 6)",
    "sys.platform.startswith(platform.system().lower())",
    "os.environ.get('NOT_SET', 'x') == 'x' and os.getenv('HOME')",
    "importlib.util.find_spec('nowhere') is None and importlib.metadata.version('lib') == '2.10.1'",
    "getattr(lib, 'old', 5) == 5 and hasattr(lib, 'twice')",
    "str(lib.Trouble('why')).strip(\"'\") == 'why'",
    "__name__ == '__main__'",
]
# Each is false, and a careless model would take it for true.
FALSE = [
    "os.getpid() < 0 or os.getpid() < 0",
    "not (1 if os.getpid() else 0)",
    "not [n for n in (1, 2) if os.getpid()]",
    "not [name for name in os.listdir('/')]",
    "not [*os.listdir('/')]",
    "not {**dict.fromkeys(os.listdir('/'))}",
    "len({os.getpid(), os.getppid()}) == 1",
    "len({os.getpid(): 1, os.getppid(): 2}) == 1",
    "f'{1:>3}' == '1'",
    "f'{1.0!a}' != '1.0'",
    "(lambda: 0)()",
    "[lib.change(items := [1]), len(items)][1]",
    "[(items := [1]).remove(os.getpid() * 0 + 1), len(items)][1]",
    "[(items := [2, 1]).sort(), items[0]][1] == 2",
    "[(items := [1, 2]).reverse(), items[0]][1] == 1",
    "[(table := {1: 1}).popitem(), len(table)][1]",
    "not (lib.old for _ in (1,))",
    "not (n for n in ())",
    "lib.twice(*os.listdir('/')[:1]) == ''",
]
RAISING = ["[lib.old for _ in (1,)]", "{'a': lib.old}", "f'{lib.old}'", "1 < lib.old", "len(*[lib.old])", "-lib.old"]


@pytest.fixture
def verdicts(bench, install, really_each):
    """By condition: the real exception, and the predicted one."""

    def run(conditions):
        install("lib", LIB, version="2.10.1")
        codes = [f"{START}if {condition}:\n    from lib import old\n" for condition in conditions]
        scripts = [str(write(bench.home / f"case{number}.py", code)) for number, code in enumerate(codes)]
        predicted = {fault.root: fault.message for fault in bench.snapshot(scripts=scripts).imports.faults}
        return dict(zip(conditions, zip(really_each(codes), map(predicted.get, scripts), strict=True), strict=True))

    return run


def test_what_can_be_computed_is_decided_as_python_does(verdicts):
    found = verdicts(TRUE + RAISING)
    assert {case: (real, ours) for case, (real, ours) in found.items() if not (real and ours and ours in real)} == {}


def test_what_cannot_be_computed_raises_no_alarm(verdicts):
    assert {case: outcome for case, outcome in verdicts(FALSE).items() if any(outcome)} == {}


@pytest.mark.filterwarnings("error")
def test_the_truth_of_not_implemented_is_never_asked():
    """From Python 3.14 that raises, and the whole model would fail on any package that names it."""
    assert ExceptionClass.built_in("NotImplemented") is None
    assert ExceptionClass.built_in("KeyError").names[:2] == ("KeyError", "LookupError")
