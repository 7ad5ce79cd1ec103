"""Keeps credentials out of snapshots, journals and everything that the doctor prints.

What may hold a secret is best not recorded at all. `redact` is for text that others wrote, such as an installer's.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise

# The patterns are left for `re` to compile at their first use, since every command starts with this module.
# No pattern below takes a quotation mark, a backslash or a "<", so redacted JSON, HTML and shell lines stay whole.
_URL = r"""(?<![^\W_])[^\W_]{1,40}://[^\s"\\<]{1,4000}"""
# A password may hold a slash. A port, as in host:8080/tools.git@v1, is no password.
_LOGIN = r"""(?<=://)(?!git@)(?:[^/\s:@"\\<]*:(?!\d+/|/)[^\s"\\<@]{0,4000}@|(?=[^/\s]*@))(?:[^/\s"\\<]{0,4000}@)?"""
_QUERY = r"""(://[^\s?"'\\<]{0,2000})\?[^\s"'\\<>);]+"""
_DOWNLOAD_DIRECTORY = r"(?<!\+)(\bhttps?://[^/\s]+/)[^\s;]+/(?=[\w%])"
_CONDA_TOKEN = r"(?<=/t/)(?=[\w-]*\d)[\w-]{16,}"
# A directory of a URL, unless it is the hash of a file on an index, or a commit.
_DIRECTORY = (
    r"(?<=[^/]/)(?<!/packages/../../)(?<!/blob/)(?<!/tree/)(?<!/raw/)(?<!/resolve/)(?<!/commit/)"
    r"[\w=+%~-]{12,}(?![\w.@-])"
)
# Names change between letters and digits, or to a capital, once or twice. Tokens do so all the time.
_RANDOM = r"(?=[^\W_]{12})(?:[^\W_]*?(?:[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z](?![a-z]{3}))){3}|\b[\da-f]{8}-[\da-f-]{27}"
_LABEL = r"""
    (?:(?<![a-z])(?:token|secret|credentials?|auth(?:orization)?|signature|sig|(?:api|access|secret)[_-]?key)
      |passw(?:or)?d|_key|(?-i:Token|Secret))
    (?:\\?["'])?\ ?(?:=(?!=)|:(?=\ |\\?["']))\ ?
  | --(?:\w+-){0,3}(?:\w+_)?(?:token|password|secret|(?:api|access)[_-]?key)\ """
_SECRETS = rf"""(?ix)
      (?P<scheme>\b(?:bearer|basic)\ )(?=[a-z]*(?:(?-i:[a-z][A-Z])|\d))[\w.~+/=-]{{8,}}
    | (?P<quoted>(?:{_LABEL})\\?["'])(?![\s,\]}}])[^"'\\<\n]+
    | (?P<bare>(?:{_LABEL})(?:(?:bearer|basic|token)\ )?)
        (?!\$?[\[{{]|(?:null|true|false|[\d.]{{1,8}})(?![\w-]))[^\s"'\\<]+
    | (?<![\w/.-])(?-i:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|pypi-|nvapi-|AKIA|eyJ)
        (?=[\w.-]*(?-i:[A-Z\d]))[\w.-]{{16,}}"""
_PROGRAM = r"(?:[\w.:/\\-]*[/\\])?(?:python[\d.]*(?:\.exe)?|[\w.-]+\.(?:py|sh|ipynb))"
_NO_WORD_PATH_OR_VERSION = r"(?=.*[A-Z\d])[\w+=-]{8,}"
_SHORTEST_SECRET = 4

_variables: dict[str, str] = {}  # value -> the ${NAME} that stood for it


def hide_variables_of(text: str, environ: Mapping[str, str]) -> None:
    """From now on, `redact` shows ${NAME} for the value of each variable that this text of the user's names."""
    for name in re.findall(r"\$\{?(\w+)", text):
        if len(value := environ.get(name, "")) >= _SHORTEST_SECRET:
            in_a_url = re.sub(r"[^\w.~/-]", lambda mark: f"%{ord(mark[0]):02X}", value)
            _variables.update(dict.fromkeys((value, in_a_url, in_a_url.replace("/", "%2F")), f"${{{name}}}"))


def without_login(text: str) -> str:
    """Drop the user, password and query of every URL, and a conda token. Each still leads to the same place."""
    return re.sub(_CONDA_TOKEN, "***", re.sub(_QUERY, r"\1", re.sub(_LOGIN, "", text))) if "://" in text else text


def without_credentials(text: str) -> str:
    """For a snapshot, and an installer's output. Of a download's address only the host and the last part stay."""
    return re.sub(_DOWNLOAD_DIRECTORY, r"\1.../", _without_tokens(text)) if "://" in text else text


def redact(text: str) -> str:
    """Mask whatever looks like a credential in text that is about to be shown."""
    text = _without_tokens(text)
    for value, name in _variables.items():
        if re.fullmatch(_NO_WORD_PATH_OR_VERSION, value):  # such a value is hidden outside URLs too
            text = text.replace(value, name)
    return re.sub(_SECRETS, _masked, text)


def shown_command(argv: Sequence[str]) -> list[str]:
    """The words that name a user's program. Any other may be a secret, and becomes "..."."""
    words: list[str | None] = [word if "=" not in word else None for word in argv[:1]]
    words += [
        word if "-m" in (before, word) or re.fullmatch(_PROGRAM, word) else None for before, word in pairwise(argv)
    ]
    return [word or "..." for word, _ in groupby(words)]


def without_arguments(text: str, argv: Sequence[str]) -> str:
    """What a user's command printed, without the values that its command line gave to flags and variables."""
    words = [word for word in argv if word not in shown_command(argv)]
    line = " ".join(words)  # a word may be a whole line for a shell
    values = {*words, *re.findall(r"""(?:=|(?<!\S)-[\w-]+ +(?!-))["']?(?=([^\s"']+))""", line)}
    values |= {word[2:] for word in words if re.fullmatch(r"-\w[^=]+", word)}  # as in -pVALUE
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET and not value.startswith("--"):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", text)
    return redact(text)


def _without_tokens(text: str) -> str:
    return re.sub(_URL, _clean_url, text) if "://" in text else text


def _clean_url(found: re.Match[str]) -> str:
    url = found[0]
    for value in sorted(_variables, key=len, reverse=True):
        url = url.replace(value, _variables[value])
    if url.startswith("file:"):
        return url
    return re.sub(_DIRECTORY, lambda name: "***" if re.search(_RANDOM, name[0][:99]) else name[0], without_login(url))


def _masked(match: re.Match[str]) -> str:
    """A named group is the label before the secret, which stays."""
    return f"{match[match.lastgroup] if match.lastgroup else ''}***"
