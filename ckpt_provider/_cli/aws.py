"""The options that say how to reach S3. For an operator, an Airflow AWS connection says that."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.options import refuse_blanks
from ckpt_provider.errors import InputError

if TYPE_CHECKING:
    from ckpt_provider._engine.storage.s3_client import Clients


@dataclass(frozen=True)
class Aws:
    endpoint_url: Annotated[str | None, Option(metavar="URL", help="The S3 endpoint, if not Amazon's.")] = None
    profile: Annotated[
        str | None, Option(metavar="NAME", help="A profile of this machine's ~/.aws. By default the AWS_* variables.")
    ] = None

    def __post_init__(self) -> None:
        refuse_blanks("endpoint_url", self.endpoint_url)
        refuse_blanks("profile", self.profile)

    def client(self, **settings: Any) -> Any:
        """:param settings: For botocore's ``Config``."""
        import boto3
        from botocore.config import Config

        config = Config(connect_timeout=10, read_timeout=20, **settings)
        return boto3.Session(profile_name=self.profile).client("s3", endpoint_url=self.endpoint_url, config=config)

    @contextlib.asynccontextmanager
    async def clients(self, cluster: Cluster) -> AsyncIterator["Clients"]:
        from ckpt_provider._engine.storage.s3_client import Clients

        if self.endpoint_url or self.profile:
            self._check()
        async with cluster.host() as host:
            yield Clients(host, lambda _: self.client())

    def _check(self) -> None:
        """Refuse a mistyped option at once. Later, it would only show as the reason why no copy is proven."""
        from botocore.exceptions import BotoCoreError

        try:
            self.client()
        except ValueError as error:
            raise InputError(f"{error}; --endpoint-url begins with http:// or https://") from None
        except BotoCoreError as error:
            raise InputError(f"{error}; check --profile and ~/.aws/config") from None
