"""Host names from node ranges and hosts files, and back into ranges."""

import ipaddress
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ClusterShell.NodeSet import NodeSet, NodeSetException
from ClusterShell.NodeUtils import GroupResolverError, GroupSourceError
from ClusterShell.RangeSet import RangeSet, RangeSetException

from doctor.model.errors import InputError
from doctor.packages.formats.documents import read_document

HOST_LIMIT = 10_000
_PATTERN_LIMIT = 20_000  # characters
_QUOTED_LIMIT = 60
# ssh takes a word that starts with "-" as an option, and may hand a name to a ProxyCommand's shell.
_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


def read_hosts(arguments: Iterable[str]) -> list[str]:
    """Each argument is a node range or a hosts file. A host that is named twice counts once."""
    hosts: dict[str, str] = {}
    for argument in arguments:
        for place, pattern in _lines(argument) if _is_file(argument) else [("", argument)]:
            try:
                names = _expand(pattern)
            except ValueError as error:
                raise InputError(f"{place}{_quoted(pattern)} {error}") from error
            for name in names:
                user, at, host = name.rpartition("@")
                hosts.setdefault(user + at + host.lower(), name)
            if len(hosts) > HOST_LIMIT:
                raise InputError(f"{argument} brings the hosts to more than {HOST_LIMIT:,}, the limit for one run.")
    return list(hosts.values())


def fold(hosts: Iterable[str]) -> str:
    """A node range for these hosts. Only the last number folds: NodeSet takes quadratic time to fold them all."""
    numbers = defaultdict(list)
    parts = []
    for host in hosts:
        if match := _LAST_NUMBER.fullmatch(host):
            numbers[match[1], match[3]].append(match[2])
        else:
            parts.append(host)
    for (before, after), found in numbers.items():
        parts.append(f"{before}[{RangeSet(','.join(found))}]{after}" if found[1:] else before + found[0] + after)
    return ",".join(sorted(parts))


def _is_file(argument: str) -> bool:
    """Inside brackets a slash is a step, as in gpu[1-9/2]."""
    return os.path.isfile(argument) or "/" in _BRACKETS.sub("", argument)


def _lines(path: str) -> Iterator[tuple[str, str]]:
    lines = [line.partition("#")[0].strip() for line in read_document(path).splitlines()]
    if not any(lines):
        raise InputError(f"the hosts file {path} names no host.")
    seen = set()
    for number, line in enumerate(lines, 1):
        if line and line not in seen:
            seen.add(line)
            yield f"{path}, line {number}: ", line


def _expand(pattern: str) -> list[str]:
    """The ValueError's text completes a sentence that starts with the pattern."""
    if len(pattern) > _PATTERN_LIMIT:
        raise ValueError(f"is longer than {_PATTERN_LIMIT:,} characters. Put one host on each line of a file.")
    pattern = ",".join(filter(None, map(str.strip, pattern.split(","))))
    if re.search(r"\s", pattern):
        raise ValueError("is not a host or a range. Separate hosts with commas or lines; a comment starts with #.")
    if _most_hosts(pattern) > HOST_LIMIT:
        raise ValueError(f"spans more than {HOST_LIMIT:,} hosts, the limit for one run.")
    try:
        names = list(NodeSet(pattern))
    except (NodeSetException, RangeSetException, ValueError) as error:
        raise ValueError(f"is not a valid node range: {str(error)[: 2 * _QUOTED_LIMIT]}") from error
    except (GroupResolverError, GroupSourceError) as error:
        raise ValueError(f"needs node groups that ClusterShell cannot find: {error}") from error
    if not names:
        raise ValueError("names no host.")
    if not all(map(_is_destination, names)):
        raise ValueError("is not a host or a range. Write HOST or USER@HOST; a port goes into your ssh settings.")
    return names


def _most_hosts(pattern: str) -> int:
    """Counted without expanding, since a slip such as gpu[1-1000000000] would fill the memory."""
    sizes = (sum(map(_range_size, ranges.split(","))) for ranges in _BRACKETS.findall(pattern))
    terms = re.split("[,!&^]", _BRACKETS.sub("\n", pattern))
    return sum(math.prod(next(sizes) for _ in range(term.count("\n"))) for term in terms)


def _range_size(text: str) -> int:
    bounds = [int(number) for number in re.findall("[0-9]{1,100}", text.partition("/")[0])]
    return max(bounds) - min(bounds) + 1 if bounds else 1


def _is_destination(name: str) -> bool:
    user, at, host = name.rpartition("@")
    if at and not _NAME.fullmatch(user):
        return False
    try:
        scope = ipaddress.IPv6Address(host).scope_id
    except ValueError:
        return bool(_NAME.fullmatch(host))
    return scope is None or bool(_NAME.fullmatch(scope))


def _quoted(pattern: str) -> str:
    return repr(pattern if len(pattern) <= _QUOTED_LIMIT else pattern[:_QUOTED_LIMIT] + "...")
