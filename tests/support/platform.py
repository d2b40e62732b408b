"""
A stand-in for the MosaicML platform, on loopback: GraphQL over HTTP and websocket, and runs that really execute.

No schema is public. This one has the fields that the SDK's queries ask for, and test_platform.py holds it to the SDK.
"""

import asyncio
import base64
import contextlib
import json
import os
import re
import signal
import subprocess
import threading
import time
from datetime import UTC, datetime

import graphql
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocketDisconnect

from ckpt_provider._sandbox.daemons import LOOPBACK, free_port, wait_until

SCHEMA = graphql.build_schema("""
scalar JSON
input CreateRunInput { runInput: JSON! }
input Filters { name: JSON, status: JSON, createdAt: JSON }
input GetRunsInput { filters: Filters! }
input StopRunsInput { reason: String }
input GetRunsPaginatedInput { filters: Filters!, includeDeleted: Boolean, limit: Int, cursor: String }
input WatchRunStatusInput { name: String! }
input GetRunLogsInput {
  name: String!, follow: Boolean!, offset: Int, tail: Int, attemptIndex: Int, failed: Boolean, exceptionOnly: Boolean
}
type Resumption {
  clusterName: String, cpus: Int, gpuType: String, gpus: Int, nodes: Int, executionIndex: Int, startTime: String
  endTime: String, status: String, estimatedEndTime: String, reason: String
}
type Lifecycle { executionIndex: Int, status: String, startTime: String, endTime: String, reason: String }
type Node { rank: Int, name: String, status: String, reason: String }
type Event { resumptionIndex: Int, eventType: String, eventTime: String, eventMessage: String }
type Details {
  image: String, originalRunInput: JSON, metadata: JSON, lastExecutionId: String
  lifecycle: [Lifecycle], nodes: [Node], formattedRunEvents: [Event]
}
type Run {
  id: String, name: String, status: String, createdAt: String, updatedAt: String, reason: String, priority: String
  createdByEmail: String, maxRetries: Int, preemptible: Boolean, retryOnSystemFailure: Boolean, isDeleted: Boolean
  maxDurationSeconds: Float, runType: String, resumptions: [Resumption], details: Details
}
type Page { cursor: String, hasNextPage: Boolean, runs: [Run] }
type Chunk { chunk: String, endOffset: Int }
type Query { getRunsPaginated(getRunsPaginatedData: GetRunsPaginatedInput!): Page }
type Mutation {
  createRun(createRunData: CreateRunInput!): [Run]
  stopRuns(getRunsData: GetRunsInput!, stopRunsData: StopRunsInput): [Run]
}
type Subscription {
  watchRunStatus(watchRunStatusInput: WatchRunStatusInput!): String
  getRunLogsV2(getRunLogsInput: GetRunLogsInput!): Chunk
}
""")
ENDED = ("COMPLETED", "STOPPED", "FAILED")


def stamp(when):
    return when and datetime.fromtimestamp(when, UTC).isoformat()


class Run:
    def __init__(self, key, name, given, folder):
        self.key, self.name, self.given, self.folder = key, name, given, folder
        self.created, self.starts, self.process, self.stop_reason = time.time(), [], None, None
        folder.mkdir()

    def log(self, attempt=None):
        path = self.folder / f"{len(self.starts) - 1 if attempt is None else attempt}.log"
        return path.read_bytes() if path.exists() else b""

    def start(self):
        """Also resumes it, as after a preemption."""
        self.kill()
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        env |= {pair["envKey"]: pair["envValue"] for pair in self.given["envVariables"]}
        with (self.folder / f"{len(self.starts)}.log").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            argv = ["sh", "-c", self.given["command"]]
            process = subprocess.Popen(argv, cwd=self.folder, env=env, start_new_session=True, **streams)
        self.starts.append(time.time())
        self.process = process

    def kill(self):
        process, self.process = self.process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def stop(self, reason):
        if self.status not in ENDED:
            self.stop_reason = reason or "stopped"
            self.kill()

    @property
    def status(self):
        process = self.process
        if self.stop_reason or not process:
            return "STOPPED" if self.stop_reason else "QUEUED"
        return {None: "RUNNING", 0: "COMPLETED"}.get(process.poll(), "FAILED")

    def matches(self, filters):
        return (
            self.name in filters.get("name", {}).get("in", [self.name])
            and self.status in filters.get("status", {}).get("in", [self.status])
            and datetime.fromisoformat(filters.get("createdAt", {}).get("gte", stamp(1))).timestamp() <= self.created
        )

    def answer(self):
        status = self.status
        reason = self.stop_reason or ("the command failed" if status == "FAILED" else None)
        attempts = [
            {"executionIndex": index, "startTime": stamp(start), "status": status, "reason": reason, "nodes": 1}
            for index, start in enumerate(self.starts or [None])
        ]
        lists = {"lifecycle": [], "nodes": [], "formattedRunEvents": []}
        return {
            "id": self.name,
            "name": self.name,
            "status": status,
            "reason": reason,
            "runType": "TRAINING",
            "createdAt": stamp(self.created),
            "updatedAt": stamp(self.created),
            "resumptions": attempts,
            "details": {"originalRunInput": self.given, "metadata": self.given["metadata"], **lists},
        }


class Platform(contextlib.ExitStack):
    """
    ``faults`` maps an operation to what its next requests suffer, one each: an HTTP status, "502 after"
    (the request takes effect), or "hang" (it takes effect when ``release`` is set).
    """

    KEYS = ("key-of-team-a-5f1c", "key-of-team-b-9e2d")

    def __init__(self, folder):
        super().__init__()
        self.folder, self.runs, self.requests, self.faults = folder, [], [], {}
        self.hold, self.page_size, self.chunk_size, self.drop_every, self.refuse_sockets = False, 100, 4096, 0, False
        self.release = threading.Event()
        port = free_port()
        self.url = f"http://{LOOPBACK}:{port}/graphql"
        routes = [Route("/graphql", self._http, methods=["POST"]), WebSocketRoute("/graphql", self._socket)]
        settings = {"host": LOOPBACK, "port": port, "log_config": None, "access_log": False, "lifespan": "off"}
        server = uvicorn.Server(uvicorn.Config(Starlette(routes=routes), timeout_graceful_shutdown=1, **settings))
        thread = threading.Thread(target=server.run)
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, server, "should_exit", True)
        self.callback(lambda: [run.kill() for run in self.runs])
        wait_until(lambda: server.started, "the stand-in")

    def connection(self, key=KEYS[0], **extra):
        return {"conn_type": "mcli", "host": self.url, "password": key, "extra": extra}

    def count(self, operation):
        return sum(name == operation for name, _, _ in self.requests)

    def _own(self, key, filters):
        return [run for run in reversed(self.runs) if run.key == key and run.matches(filters)]

    def _resolvers(self, key):
        def create(_, createRunData):
            given = createRunData["runInput"]
            if not re.fullmatch(r"[a-z0-9-]{1,56}", given["runName"]) or given["compute"].get("cluster") == "nowhere":
                raise graphql.GraphQLError("no such cluster, or a bad name", extensions={"code": 400})
            name = f"{given['runName']}-Xy{len(self.runs)}"
            run = Run(key, name, given, self.folder / name)
            if not self.hold:
                run.start()
            self.runs.append(run)
            return [run.answer()]

        def page(_, getRunsPaginatedData):
            runs, start = self._own(key, getRunsPaginatedData["filters"]), int(getRunsPaginatedData.get("cursor", 0))
            end = start + min(self.page_size, getRunsPaginatedData["limit"])
            return {"cursor": str(end), "hasNextPage": end < len(runs), "runs": [r.answer() for r in runs[start:end]]}

        def stop(_, getRunsData, stopRunsData=None):
            runs = self._own(key, getRunsData["filters"])
            for run in runs:
                run.stop((stopRunsData or {}).get("reason"))
            return [run.answer() for run in runs]

        async def watch(_, watchRunStatusInput):
            (run,) = self._own(key, {"name": {"in": [watchRunStatusInput["name"]]}})
            status = None
            while status not in ENDED:
                yield {"watchRunStatus": (status := run.status)}
                await asyncio.sleep(0.05)

        async def logs(_, getRunLogsInput):
            wanted = getRunLogsInput
            (run,) = self._own(key, {"name": {"in": [wanted["name"]]}})
            offset = wanted.get("offset", 0)
            if wanted.get("tail"):
                offset = sum(map(len, run.log(wanted.get("attemptIndex")).splitlines(True)[: -wanted["tail"]]))
            while True:
                last, data = run.status in ENDED or not wanted["follow"], run.log(wanted.get("attemptIndex"))
                while chunk := data[offset : offset + self.chunk_size]:
                    offset += len(chunk)
                    yield {"getRunLogsV2": {"chunk": base64.b64encode(chunk).decode(), "endOffset": offset}}
                if last:
                    return
                await asyncio.sleep(0.05)

        return {
            "createRun": create,
            "getRunsPaginated": page,
            "stopRuns": stop,
            "watchRunStatus": watch,
            "getRunLogsV2": logs,
        }

    async def _http(self, request):
        key, body = request.headers.get("authorization"), await request.json()
        operation = re.search(r"\{\s*(\w+)", body["query"])[1]
        self.requests.append((operation, key, body["variables"]))
        if key not in self.KEYS:
            return JSONResponse({"errors": [{"message": f"unknown key {key}", "extensions": {"code": 401}}]})
        fault = self.faults[operation].pop(0) if self.faults.get(operation) else None
        if isinstance(fault, int):
            return PlainTextResponse("<html>no</html>", fault)
        while fault == "hang" and not self.release.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        result = await graphql.graphql(SCHEMA, body["query"], self._resolvers(key), variable_values=body["variables"])
        return PlainTextResponse("Bad Gateway", 502) if fault == "502 after" else JSONResponse(result.formatted)

    async def _socket(self, socket):
        await socket.accept("graphql-transport-ws")
        key = (await socket.receive_json())["payload"].get("Authorization")
        if key not in self.KEYS or self.refuse_sockets:
            await socket.close(4403)
            return
        await socket.send_json({"type": "connection_ack"})
        streams = {}
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            while message := json.loads(await socket.receive_text()):
                if message["type"] == "subscribe":
                    streams[message["id"]] = asyncio.create_task(self._stream(socket, key, message))
                elif message["type"] == "complete":
                    streams.pop(message["id"]).cancel()
        for stream in streams.values():
            stream.cancel()

    async def _stream(self, socket, key, message):
        payload, sent = message["payload"], 0
        document = graphql.parse(payload["query"])
        assert not graphql.validate(SCHEMA, document)
        results = graphql.subscribe(SCHEMA, document, self._resolvers(key), variable_values=payload["variables"])
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):
            async for result in await results if asyncio.iscoroutine(results) else results:
                await socket.send_json({"id": message["id"], "type": "next", "payload": result.formatted})
                if (sent := sent + 1) == self.drop_every:
                    await socket.close(1011)
                    return
            await socket.send_json({"id": message["id"], "type": "complete"})
