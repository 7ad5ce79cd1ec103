"""Finds the signatures in a log of any size, a piece at a time.

Plain substring searches for each pattern's cue pick out the few places that are worth a regular expression.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import accumulate, chain

from doctor.knowledge.signatures import Signature
from doctor.rules.messages import patterns, squash

from .matching import LogMatch, matches_in

QUOTES_PER_SIGNATURE = 6

_BLOCK = 512  # cues are located to this precision
_MARGIN = 2 * _BLOCK  # how far a message may reach on either side of its cue's block
_CONTEXT = 80
_CONTEXTS_KEPT = 100_000
_ENOUGH_MATCHES = 200  # after which a signature is no longer looked for
_WORD = 8
_DIGITS = b"0123456789"


def scan(pieces: Iterable[bytes]) -> list[LogMatch]:
    """The first few different matches of each signature, in the log's order."""
    found: dict[Signature, dict[str, LogMatch]] = {}
    counts: Counter[Signature] = Counter()
    seen: set[int] = set()
    text, first_line, done = b"", 1, 0
    for piece in chain(pieces, [b""]):
        text += piece
        # The end of a piece waits for the next, in which its message may go on.
        until = max(done, len(text) - _MARGIN - _BLOCK) // _BLOCK * _BLOCK if piece else len(text)
        line, counted = first_line, 0
        wanted = {pattern.cue for pattern in patterns() if counts[pattern.signature] < _ENOUGH_MATCHES}
        for block, cues in sorted(_new_cues(text, range(done, until), wanted, seen).items()):
            start = max(0, block - _MARGIN)
            line, counted = line + text.count(b"\n", counted, start), start
            middle, after = block + _BLOCK, block + _BLOCK + _MARGIN
            for match in matches_in(text[start:block], text[block:middle], text[middle:after], line, cues):
                counts[match.signature] += 1
                quotes = found.setdefault(match.signature, {})
                if len(quotes) < QUOTES_PER_SIGNATURE:
                    quotes.setdefault(match.subject, match)
        dropped = max(0, until - _MARGIN)
        text, first_line, done = text[dropped:], first_line + text.count(b"\n", 0, dropped), until - dropped
        if len(seen) > _CONTEXTS_KEPT:
            seen.clear()
    return sorted((match for quotes in found.values() for match in quotes.values()), key=lambda match: match.line)


def _new_cues(text: bytes, part: range, wanted: set[bytes], seen: set[int]) -> dict[int, set[bytes]]:
    """By block of `part`: the cues that start there, amid other words than they have had before."""
    squashed = squash(text)
    cues = [cue for cue in _likely_cues(squashed) & wanted if cue in squashed]
    if not cues:
        return {}
    ends = list(accumulate(len(squash(text[start : start + _BLOCK])) for start in range(0, len(text), _BLOCK)))
    blocks: dict[int, set[bytes]] = {}
    for cue in cues:
        position = -1
        while (position := squashed.find(cue, position + 1)) >= 0:
            block = bisect_right(ends, position) * _BLOCK
            # Without its digits, a line that repeats with another time, rank or step is the same line.
            before = squashed[max(0, position - 2 * _CONTEXT) : position].translate(None, _DIGITS)
            after = squashed[position + len(cue) : position + len(cue) + 2 * _CONTEXT].translate(None, _DIGITS)
            context = hash((cue, before[-_CONTEXT:], after[:_CONTEXT]))
            if block in part and context not in seen:
                seen.add(context)
                blocks.setdefault(block, set()).add(cue)
    return blocks


def _likely_cues(squashed: bytes) -> set[bytes]:
    """A long cue covers one of the text's aligned words wherever it lies, so one pass rules out most cues."""
    short, by_word = _cue_index()
    words = memoryview(squashed)[: len(squashed) // _WORD * _WORD].cast("Q")
    return short.union(*(by_word[word] for word in by_word.keys() & words))


@cache
def _cue_index() -> tuple[set[bytes], dict[int, set[bytes]]]:
    short: set[bytes] = set()
    by_word: dict[int, set[bytes]] = {}
    for cue in (pattern.cue for pattern in patterns()):
        if len(cue) < 2 * _WORD - 1:
            short.add(cue)
            continue
        for offset in range(_WORD):
            by_word.setdefault(memoryview(cue[offset : offset + _WORD]).cast("Q")[0], set()).add(cue)
    return short, by_word
