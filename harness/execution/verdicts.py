"""What a check can say about a sample, other than that it is right."""


class WrongResult(AssertionError):
    """The operator's answer is wrong. Such a test is never retried."""


class NotApplicable(Exception):
    """The check has nothing to say about this sample, which then does not count as run."""


class Unsupported(WrongResult):
    """torch has no such derivative or kernel, and the OpInfo does not list that in `lacks`."""


class Misdeclared(WrongResult):
    """torch takes more than the OpInfo says, or raises with another message. The values are not in doubt."""
