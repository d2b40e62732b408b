"""Tell a command's answer from its silence."""

from ckpt_provider._engine.agent.replies import CommandResult
from ckpt_provider._engine.config.spelling import extra
from ckpt_provider._engine.slurm import errors, parse
from ckpt_provider.errors import OutageError, SetupError


def readable(text: str) -> str:
    """Replace the bytes that were not UTF-8, so that the text can be logged and stored."""
    return text.encode(errors="surrogateescape").decode(errors="replace").replace("\0", "")


def error_text(result: CommandResult) -> str:
    said = " / ".join(readable(result["stderr"]).strip().splitlines()[-5:])[-1000:]
    return said or ("no answer in time" if result["status"] == "stopped" else f"exit code {result['status']}")


def not_on_path(command: str, where: str = "the cluster") -> SetupError:
    return SetupError(
        f"{command} is not on the PATH of the login to {where}. Put what loads Slurm, such as `module load slurm`, "
        f"in {extra('setup')}"
    )


def require_program(command: str, result: CommandResult) -> None:
    if result["status"] == "missing":
        raise not_on_path(command)


def stdout(command: str, result: CommandResult) -> str:
    """The output of a query that was answered in full."""
    require_program(command, result)
    if errors.is_misconfigured(result["stderr"]):
        raise SetupError(f"{command} cannot find the cluster; check its name and SLURM_CONF: {error_text(result)}")
    if result["status"] != 0 or errors.is_outage(result["stderr"]):
        raise OutageError(f"{command} failed: {error_text(result)}")
    return readable(result["stdout"])


def delivered(command: str, result: CommandResult) -> None:
    """Check an order to the controller. These exit 1 if any one task has ended, though they obey for the rest."""
    stderr = result["stderr"]
    if not (("already" in stderr or "Invalid job id" in stderr) and not errors.is_outage(stderr)):
        stdout(command, result)


def is_denied(result: CommandResult) -> bool:
    """Whether the site does not let users give this order at all."""
    return result["status"] != 0 and errors.is_denied(result["stderr"])


def accounting(result: CommandResult) -> list[parse.Row] | None:
    """sacct's rows: none if the cluster keeps no accounts, and None if it does but they cannot be had now."""
    if result["status"] == "missing" or errors.lacks_accounting(result["stderr"] + result["stdout"][:200]):
        return []
    try:
        return parse.sacct(stdout("sacct", result))
    except (OutageError, SetupError):
        return None
