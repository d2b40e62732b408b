"""The ways things go wrong, sorted by what the caller should do about them."""

__all__ = ["CkptError", "GaveUpError", "InputError", "JobFailedError", "OutageError", "SetupError"]


class CkptError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(CkptError):
    """Something that a person must change. Trying again cannot help."""


class SetupError(InputError):
    """
    The login, a program or a file system is not there.

    At first contact that is a mistake in the set-up. Once work is under way it is taken for
    maintenance, and waited out like an :class:`OutageError`.
    """


class OutageError(CkptError):
    """A question went unanswered. Nothing may be concluded from it; ask again later."""


class JobFailedError(CkptError):
    """A job, or some tiles of a campaign, did not succeed. Trying again may help."""


class GaveUpError(CkptError):
    """Work was stopped for good: trying again unchanged would burn allocation, or could run it twice."""
