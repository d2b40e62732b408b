"""SeaweedFS, a second real S3 server. It ignores ``PartNumber`` in a HEAD."""

import os
import secrets
from pathlib import Path

from botocore.exceptions import ClientError

from ckpt_provider._sandbox.daemons import LOOPBACK, Daemon, Service, free_port, listening
from ckpt_provider._sandbox.s3 import S3Access

WEED = Path(__file__).parents[2] / ".tools/seaweedfs/bin/weed"


def _remove_sockets(ports):
    """It makes one in /tmp for some of its ports."""
    for port in ports:
        for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            path.unlink()


class SeaweedSandbox(Service, S3Access):
    def __init__(self, folder):
        Service.__init__(self, folder)
        self._port = free_port()
        S3Access.__init__(self, f"http://{LOOPBACK}:{self._port}", secrets.token_hex(8), secrets.token_hex(16))

    def _start(self):
        flags = {
            f"{part}.{kind}": free_port() for part in ("master", "volume", "filer") for kind in ("port", "port.grpc")
        }
        flags |= {"s3": "true", "s3.port": self._port, "s3.port.grpc": free_port(), "s3.port.iceberg": 0}
        self._stack.callback(_remove_sockets, list(flags.values()))
        flags |= {"dir": self.folder, "ip": LOOPBACK, "ip.bind": LOOPBACK, "master.telemetry": "false"}
        flags |= {"master.volumeSizeLimitMB": 64, "volume.max": 200, "master.peers": "none"}
        argv = [WEED, f"-logdir={self.folder}", "server", *(f"-{name}={value}" for name, value in flags.items())]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), **self.credentials()}
        self._launch("s3", daemon := Daemon(argv, self.folder / "s3.log", self._answers, env))
        self._stack.callback(daemon.process.kill)  # it takes many seconds to stop in good order

    def _answers(self):
        try:
            return listening(self._port) and bool(self.client.list_buckets())
        except ClientError:
            return False
