"""What a check can say about a sample, other than that it is right."""


class WrongResult(AssertionError):
    """The operator's answer is wrong. Such a test is never retried."""


class NotApplicable(Exception):
    """The check has nothing to say about this sample, which then does not count as run."""


class Refused(WrongResult):
    """torch has no such derivative or kernel, and the OpInfo does not list that in `lacks`."""


class Misdeclared(WrongResult):
    """torch takes more than the OpInfo says, or refuses in other words. The values are not in doubt."""


def refusal_behind(error: BaseException | None) -> BaseException | None:
    """What torch itself raised, unless that is an internal assertion. A verdict may quote anything."""
    if error is None or "INTERNAL ASSERT" in str(error):
        return None
    return refusal_behind(error.__cause__) if isinstance(error, AssertionError) else error
