"""An S3 endpoint on loopback: moto's server, or MinIO if its program is given."""

import base64
import os
import secrets
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from ckpt_provider._sandbox.daemons import LOOPBACK, Daemon, Service, free_port, listening


class S3Access:
    """A client, credentials and an Airflow connection for an S3 endpoint, whoever started it."""

    def __init__(self, url: str, key: str, secret: str) -> None:
        self.url, self._key, self._secret = url, key, secret

    @cached_property
    def client(self) -> Any:
        import boto3

        keys = {"aws_access_key_id": self._key, "aws_secret_access_key": self._secret}
        return boto3.Session(region_name="us-east-1", **keys).client("s3", endpoint_url=self.url)

    def credentials(self) -> dict[str, str]:
        """The environment variables that a transfer tool on the cluster needs."""
        return {
            "AWS_ACCESS_KEY_ID": self._key,
            "AWS_SECRET_ACCESS_KEY": self._secret,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def connection(self, **extra: object) -> dict[str, Any]:
        """The Airflow connection that reaches it, in Airflow's JSON form."""
        extras = {"endpoint_url": self.url, "region_name": "us-east-1", **extra}
        return {"conn_type": "aws", "login": self._key, "password": self._secret, "extra": extras}


class S3Sandbox(Service, S3Access):
    def __init__(self, folder: Path, minio: Path | None = None) -> None:
        Service.__init__(self, folder)
        self._minio, self._port = minio, free_port()
        S3Access.__init__(self, f"http://{LOOPBACK}:{self._port}", secrets.token_hex(8), secrets.token_hex(16))

    def _start(self) -> None:
        argv: list[str | Path] = [sys.executable, "-m", "moto.server", "--host", LOOPBACK, "--port", str(self._port)]
        env = {"PATH": os.environ.get("PATH", ""), "HOME": str(self.folder), "AWS_EC2_METADATA_DISABLED": "true"}
        if self._minio:
            argv = [self._minio, "server", "--quiet", "--address", f"{LOOPBACK}:{self._port}", self.folder / "data"]
            env |= {"MINIO_ROOT_USER": self._key, "MINIO_ROOT_PASSWORD": self._secret}
            env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
            env["MINIO_KMS_SECRET_KEY"] = f"ckpt:{base64.b64encode(self._secret.encode()).decode()}"
        self._launch("s3", Daemon(argv, self.folder / "s3.log", self._answers, env))

    def _answers(self) -> bool:
        from botocore.exceptions import ClientError

        try:
            return listening(self._port) and bool(self.client.list_buckets())
        except ClientError:  # MinIO listens before it is ready
            return False
