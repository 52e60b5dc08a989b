"""Find the tags that tell failing samples from passing ones, for the `tags` of an entry."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

Tags = Collection[str]


def is_fuzzed(label: str) -> bool:
    """Under another seed the same bug has other labels, so an entry goes by the tags."""
    return label.startswith("fuzz/") and bool(re.fullmatch(r"fuzz/\d+-\d+", label))


def distinguishing(failed: Sequence[Tags], passed: Sequence[Tags]) -> list[list[str]]:
    """Lists of words. Each failing sample fits all of one, and as few passing ones as possible do."""
    if not failed:
        return []
    known = {tag for tags in (*failed, *passed) for tag in tags}
    failed, passed = (
        [{tag if tag in tags else f"!{tag}" for tag in known} for tags in map(set, each)]
        for each in (failed, passed)
    )
    found = []
    while failed:
        words = _rule(failed, passed)
        found.append(words)
        failed = [tags for tags in failed if not all(word in tags for word in words)]
    return found


def _rule(failed: Sequence[Tags], passed: Sequence[Tags]) -> list[str]:
    """Adds the word with the best gain of information, as FOIL does. In a tie, one without `!`."""
    words = []
    while passed:
        bad, good = (
            Counter(tag for tags in each for tag in set(tags)) for each in (failed, passed)
        )
        before = len(failed) / (len(failed) + len(passed))
        gains = {
            tag: n * math.log(n / (n + good[tag]) / before)
            for tag, n in sorted(bad.items(), reverse=True)
        }
        best = max(gains, key=gains.__getitem__, default="")
        if not best or gains[best] <= 0:
            break
        words.append(best)
        failed, passed = ([tags for tags in each if best in tags] for each in (failed, passed))
    return words
