"""
The groups of arguments that operators and sensors of different kinds share.

Each is a BaseOperator, since only those get ``default_args`` and can be mapped.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import BaseOperator


class ScriptArguments(BaseOperator):
    """
    :param script_path: A batch script on the cluster. Give this or ``command``.
    :param command: Bash to run, or a whole script if it starts with ``#!``.
    :param script_args: Arguments for the script.
    :param workdir: Where sbatch is called, and relative paths start. The login's home by default.
    :param options: sbatch options by name, such as ``{"time": "1:00:00", "exclusive": True}``.
    :param env: Variables for the job.
    """

    template_fields_renderers = {"command": "bash", "options": "json", "env": "json"}

    def __init__(
        self,
        *,
        script_path: str | None = None,
        command: str | None = None,
        script_args: Sequence[str] | None = None,
        workdir: str | None = None,
        options: Mapping[str, Any] | str | None = None,
        env: Mapping[str, Any] | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.script_path = script_path
        self.command = command
        self.script_args = script_args
        self.workdir = workdir
        self.options = options
        self.env = env


class ProofArguments(BaseOperator):
    """
    :param aws_conn_id: The Airflow connection to S3. It needs to list and to get, and never leaves Airflow.
    :param proof: ``content``, or the weaker ``size``.
    :param exclude: Globs for files or folders that need not be in S3.
    :param hash_threads: The most threads that hash at once.
    :param hash_on_login: More unhashed bytes than this, such as ``16G``, are hashed in a Slurm job, if there is Slurm.
    :param hash_options: sbatch options for that job.
    :param hash_wait: Seconds to wait for hashing on the login node, which then goes on by itself.
    """

    def __init__(
        self,
        *,
        aws_conn_id: str | None = "aws_default",
        proof: str = "content",
        exclude: Sequence[str] | str | None = None,
        hash_threads: int | str = 4,
        hash_on_login: str | int = "16G",
        hash_options: Mapping[str, Any] | str | None = None,
        hash_wait: float | str = 30,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.aws_conn_id = aws_conn_id
        self.proof = proof
        self.exclude = exclude
        self.hash_threads = hash_threads
        self.hash_on_login = hash_on_login
        self.hash_options = hash_options
        self.hash_wait = hash_wait
