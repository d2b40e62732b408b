"""A bucket of one test's own, filled by the real uploaders."""

import json
import os
import secrets
from itertools import accumulate, pairwise
from pathlib import Path

from ckpt_provider._sandbox.daemons import run

TOOLS = Path(__file__).parents[2] / ".tools/s3/bin"
UPLOADERS = ("boto3", "s5cmd", "rclone", "aws")


class Bucket:
    def __init__(self, server, monkeypatch):
        self.server, self.client, self._monkeypatch = server, server.client, monkeypatch
        self.name = f"bucket-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=self.name)
        self.uri = f"s3://{self.name}/run"
        self.connect()

    def connect(self, fields=None, **extra):
        connection = self.server.connection(**extra) | (fields or {})
        self._monkeypatch.setenv("AIRFLOW_CONN_AWS_DEFAULT", json.dumps(connection))

    def cut_off(self):
        self.connect(endpoint_url="http://127.0.0.1:1", config_kwargs={"retries": {"max_attempts": 0}})

    def equip(self, site):
        """Give the site's login the tools, and credentials of its own."""
        for tool in ("s5cmd", "rclone", "aws"):
            (site.bin / tool).write_text(
                f'#!/bin/bash\necho "{tool} $*" >> {site.bin}/calls\nreal={TOOLS / tool}\n'
                '[ -e "$0.fault" ] && . "$0.fault"\nexec "$real" "$@"\n'
            )
            (site.bin / tool).chmod(0o755)
        site.setup += "".join(f" {name}={value}" for name, value in self.server.credentials().items())
        site.connect()

    def upload(self, path, by="boto3", to="run", **extra):
        """Copy a folder or a file to ``to/<its name>``."""
        path, url = Path(path), self.server.url
        key = f"{to}/{path.name}"
        if by == "boto3":
            for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
                self.client.upload_file(str(file), self.name, f"{to}/{file.relative_to(path.parent)}", extra)
            return
        rclone = ["--s3-env-auth", "--s3-provider=Minio", f"--s3-endpoint={url}", "--s3-upload-cutoff=5M"]
        argv = {
            "s5cmd": ["--endpoint-url", url, "cp", "--part-size=6", f"{path}/", f"s3://{self.name}/{key}/"],
            "rclone": ["copy", *rclone, path, f":s3:{self.name}/{key}"],
            "aws": ["--endpoint-url", url, "s3", "sync", path, f"s3://{self.name}/{key}"],
        }[by]
        run(
            [TOOLS / by, *argv],
            {"PATH": os.environ["PATH"], "HOME": str(self.server.folder), **self.server.credentials()},
        )

    def put(self, key, body, **more):
        self.client.put_object(Bucket=self.name, Key=f"run/{key}", Body=body, **more)

    def put_in_parts(self, key, body, sizes):
        """The last part is what is left after those of these sizes."""
        where = {"Bucket": self.name, "Key": f"run/{key}"}
        where["UploadId"] = self.client.create_multipart_upload(**where)["UploadId"]
        parts = []
        for number, (start, end) in enumerate(pairwise([*accumulate(sizes, initial=0), len(body)]), 1):
            etag = self.client.upload_part(**where, PartNumber=number, Body=body[start:end])["ETag"]
            parts.append({"PartNumber": number, "ETag": etag})
        self.client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})

    def remove(self, key):
        self.client.delete_object(Bucket=self.name, Key=f"run/{key}")

    def contents(self, below=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=f"run/{below}")
        keys = [item["Key"] for page in pages for item in page.get("Contents", ())]
        return {
            key.removeprefix(f"run/{below}"): self.client.get_object(Bucket=self.name, Key=key)["Body"].read()
            for key in keys
        }

    def expire(self, days=30):
        rule = {"ID": "tidy", "Status": "Enabled", "Filter": {"Prefix": ""}, "Expiration": {"Days": days}}
        self.client.put_bucket_lifecycle_configuration(Bucket=self.name, LifecycleConfiguration={"Rules": [rule]})
