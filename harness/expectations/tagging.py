"""Find the tags that tell failing samples from passing ones, for the `tags` of an entry."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

Tags = Collection[str]


def is_fuzzed(label: str) -> bool:
    """Under another seed the same bug has other labels, so an entry goes by the tags."""
    return label.startswith("fuzz/")


def distinguishing(failed: Sequence[Tags], passed: Sequence[Tags]) -> list[list[str]]:
    """Lists of tags. Each failing sample has all of one, and as few passing ones as possible do."""
    found = []
    while failed:
        words = _rule(failed, passed)
        found.append(words)
        failed = [tags for tags in failed if not all(word in tags for word in words)]
    return found


def _rule(failed: Sequence[Tags], passed: Sequence[Tags]) -> list[str]:
    """Adds the tag with the best gain of information, as the rule learner FOIL does."""
    words = []
    while passed:
        bad, good = (
            Counter(tag for tags in each for tag in set(tags)) for each in (failed, passed)
        )
        before = len(failed) / (len(failed) + len(passed))
        gains = {tag: n * math.log(n / (n + good[tag]) / before) for tag, n in sorted(bad.items())}
        best = max(gains, key=gains.__getitem__, default="")
        if not best or gains[best] <= 0:
            break
        words.append(best)
        failed, passed = ([tags for tags in each if best in tags] for each in (failed, passed))
    return words
