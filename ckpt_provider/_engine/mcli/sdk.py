"""
The platform's API, with the SDK's queries and models but our own requests.

The SDK's own calls retry ``createRun`` blindly, keep one key for the whole process, and have no time-outs.
"""

import asyncio
import base64
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import httpx
from gql import Client, GraphQLRequest
from gql.transport.exceptions import TransportError
from gql.transport.websockets import WebsocketsTransport
from mcli.api.exceptions import MAPIException
from mcli.api.model.run import Run
from mcli.api.runs import api_create_run, api_get_run_logs, api_get_runs, api_stop_runs
from mcli.config import MOSAICML_API_ENDPOINT
from mcli.version import __version__ as sdk_version

from ckpt_provider._engine.mcli import config
from ckpt_provider._engine.mcli.model import ACTIVE, TASK_KEY, Credentials, NotSentError, RunView
from ckpt_provider.errors import CkptError, OutageError, SetupError

# At DEBUG, both log the websocket's first message, which holds the key.
logging.getLogger("gql.transport").setLevel(logging.WARNING)
_QUIET = logging.Logger("ckpt_provider.websocket", logging.WARNING)
# And httpx would log every poll.
if not logging.getLogger("httpx").level:
    logging.getLogger("httpx").setLevel(logging.WARNING)

_TLS = httpx.create_ssl_context()  # slow to make, so once
_NOT_STARTED = {"executionIndex": 0, "status": "PENDING"} | dict.fromkeys(
    ["clusterName", "gpus", "cpus", "gpuType", "nodes", "startTime", "endTime"]
)
_CODES = {"UNAUTHENTICATED": 401, "FORBIDDEN": 403, "BAD_USER_INPUT": 400, "GRAPHQL_VALIDATION_FAILED": 400}


class Api:
    run_input = staticmethod(config.run_input)

    def __init__(self, find_credentials: Callable[[], Awaitable[Credentials]], where: str) -> None:
        self._find_credentials, self._where = find_credentials, where
        self._endpoint, self._key, self._seconds = "", "", 0.0
        self._is_current = False
        self._http = httpx.AsyncClient(verify=_TLS)

    async def _headers(self) -> dict[str, str]:
        """The connection is read again after a refusal, so that a renewed key takes effect in a running task."""
        if not self._is_current:
            try:
                found = await self._find_credentials()
            except OutageError as error:
                raise NotSentError(str(error)) from error
            self._endpoint, self._key, self._seconds = found.endpoint or MOSAICML_API_ENDPOINT, found.key, found.seconds
            self._is_current = True
        return {"Authorization": self._key, "x-mosaicml-client": "mcli", "x-mosaicml-client-version": sdk_version}

    async def close(self) -> None:
        await self._http.aclose()

    async def create(self, run_input: dict[str, Any]) -> RunView:
        query = api_create_run
        runs = _views(await self._ask(query.QUERY, query.QUERY_FUNCTION, {query.VARIABLE_DATA_NAME: run_input}))
        if not runs:
            raise OutageError("the platform's answer holds no run")
        return runs[0]

    async def runs(self, *, name: str = "", since: float | None = None, active: bool = False) -> list[RunView]:
        filters: dict[str, Any] = {"name": {"in": [name]}} if name else {}
        filters |= {"createdAt": {"gte": datetime.fromtimestamp(since, UTC).isoformat()}} if since else {}
        filters |= {"status": {"in": ACTIVE}} if active else {}
        query, runs = api_get_runs, []
        request = {"filters": filters, "includeDeleted": bool(name), "limit": query.DEFAULT_LIMIT}
        while True:
            variables = {query.VARIABLE_DATA_NAME_PAGINATED: request}
            page = await self._ask(query.QUERY_WITH_DETAILS, query.QUERY_FUNCTION_PAGINATED, variables)
            runs += _views(page.get("runs"))
            if not page.get("hasNextPage"):
                return runs
            request["cursor"] = page["cursor"]

    async def stop(self, name: str, reason: str) -> None:
        if not name:
            raise ValueError("an empty filter may stop every run")
        query = api_stop_runs
        variables = {query.VARIABLE_DATA_NAME: {"filters": {"name": {"in": [name]}}}}
        await self._ask(query.QUERY, query.QUERY_FUNCTION, {**variables, query.OPTIONAL_DATA_NAME: {"reason": reason}})

    async def log(self, name: str, attempt: int, *, offset: int = 0, tail: int = 0) -> AsyncIterator[tuple[bytes, int]]:
        query, headers = api_get_run_logs, await self._headers()
        wanted = {"name": name, "follow": False, "attemptIndex": attempt} | (
            {"tail": tail} if tail else {"offset": offset}
        )
        request = GraphQLRequest(query.QUERY, variable_values={query.VARIABLE_DATA_NAME: wanted})
        transport = WebsocketsTransport(
            url=self._endpoint.replace("http", "ws", 1),
            ssl=_TLS if self._endpoint.startswith("https") else False,
            init_payload=headers,
            connect_args={"logger": _QUIET, "max_size": None},
        )
        try:
            async with Client(transport=transport) as session:
                messages = session.subscribe(request)
                try:
                    while message := await asyncio.wait_for(anext(messages, None), self._seconds):
                        part = message[query.QUERY_FUNCTION]
                        yield base64.b64decode(part["chunk"]), part["endOffset"]
                finally:
                    await messages.aclose()
        except (TransportError, OSError) as error:
            cause = self._scrubbed(error.__cause__ or error) or "no answer in time"
            raise OutageError(f"the log cannot be read: {cause}") from None

    async def _ask(self, query: str, field: str, variables: Mapping[str, Any]) -> Any:
        headers, request = await self._headers(), {"query": query, "variables": variables}
        try:
            response = await self._http.post(self._endpoint, json=request, headers=headers, timeout=self._seconds)
        except (httpx.UnsupportedProtocol, httpx.InvalidURL):
            raise SetupError(f"the endpoint of {self._where} is not a URL such as https://host/graphql") from None
        except httpx.RequestError as error:
            kind = NotSentError if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) else OutageError
            raise kind(f"no answer from {self._endpoint}: {self._scrubbed(error) or type(error).__name__}") from None
        try:
            body = dict(response.json())
        except (ValueError, TypeError):
            body = {}
        if errors := body.get("errors"):
            code = (errors[0].get("extensions") or {}).get("code")
            status = code if isinstance(code, int) else _CODES.get(str(code), response.status_code)
            raise self._error(status, "; ".join(str(error.get("message")) for error in errors))
        if not response.is_success or (answer := (body.get("data") or {}).get(field)) is None:
            raise self._error(response.status_code, f"HTTP {response.status_code} with no data")
        return answer

    def _error(self, status: int, message: str) -> CkptError:
        message = self._scrubbed(message)
        if status in (401, 403):
            self._is_current = False
            return SetupError(f"the platform refused the API key of {self._where}: {message}")
        if status == 429:
            return NotSentError(f"the platform asks us to slow down: {message}")
        if 300 <= status < 500 and status != 408:
            return SetupError(f"the platform refused the request: {message}")
        return OutageError(f"the platform failed: {message}")

    def _scrubbed(self, said: object) -> str:
        return str(said).replace(self._key, "***")


def _views(answers: Any) -> list[RunView]:
    try:
        # The user's other runs are none of our business, and one that cannot be read must not hold us up.
        return [_view(answer) for answer in answers if TASK_KEY in _metadata(answer)]
    except (MAPIException, LookupError, TypeError, ValueError, AttributeError) as error:
        raise OutageError(f"the platform's answer cannot be read ({type(error).__name__})") from None


def _metadata(answer: dict[str, Any]) -> dict[str, Any]:
    return (answer.get("details") or {}).get("metadata") or {}


def _view(answer: dict[str, Any]) -> RunView:
    run = Run.from_mapi_response(answer | {"details": {}, "resumptions": answer["resumptions"] or [_NOT_STARTED]})
    return RunView(
        name=run.name,
        status=run.status.value,
        reason=run.reason or answer["reason"] or "",
        created=run.created_at.timestamp(),
        started=run.started_at.timestamp() if run.started_at else None,
        attempt=run.latest_resumption.index,
        metadata=_metadata(answer),
    )
