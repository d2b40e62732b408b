"""The ways in which the agent can fail that the command line tells apart."""

from ckpt_provider.errors import CkptError, SetupError


class PythonStartError(SetupError):
    """The login worked, but Python did not start there."""


class SetupLineError(PythonStartError):
    """The login's ``setup`` line did not exit 0."""


class AgentCrashError(CkptError):
    """The agent raised an exception that it did not expect. That is a bug of ours."""
