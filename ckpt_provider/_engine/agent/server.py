"""Answer requests until standard input closes: one line in, one framed line out."""

import errno
import json
import os
import sys
import threading
import time
import traceback
from typing import Any, Dict, Iterator, List, Tuple

from ckpt_provider._engine.agent import api, deltas, nfs

_FOLDER_ARGUMENTS = ("folder", "parent", "root", "source", "state")


def _paths(operations: List[Tuple[str, Dict[str, Any]]]) -> Iterator[str]:
    """The paths that a request names. Those of folders end with a slash."""
    for _, arguments in operations:
        for name, value in arguments.items():
            if (name == "path" or name in _FOLDER_ARGUMENTS) and isinstance(value, str) and value.startswith("/"):
                yield value if name == "path" else value + "/"


def answer(request: Dict[str, Any]) -> Dict[str, Any]:
    """Run a request's operations in order, stopping at the first that fails."""
    reply: Dict[str, Any] = {"id": request["id"]}
    try:
        nfs.revalidate(*_paths(request["operations"]))
        values = [getattr(api, name)(**arguments) for name, arguments in request["operations"]]
        if request.get("poll"):
            reply["patch"] = deltas.make(values, request["poll"], request["id"], request["base"])
        else:
            reply["results"] = values
    except OSError as error:
        code = errno.errorcode.get(error.errno or 0)
        reply["error"] = {"code": code, "path": error.filename, "text": error.strerror or str(error)}
    except Exception:
        reply["crash"] = traceback.format_exc()
    reply["now"] = time.time()
    return reply


def _encode(reply: Dict[str, Any]) -> bytes:
    """A reply that cannot be encoded becomes a crash report in ASCII, because the caller waits until it gets one."""
    try:
        return os.fsencode(json.dumps(reply, ensure_ascii=False))
    except Exception:
        crash = reply.get("crash") or traceback.format_exc()
        return json.dumps({"id": reply["id"], "crash": crash, "now": time.time()}).encode()


def serve(frame: str) -> None:
    """
    Serve each request in a thread, so that one slow command holds up no other.

    Lines pass through the file system's codec both ways. Paths therefore keep their bytes even where
    the locale is ASCII, as it often is without a terminal.
    """
    lock = threading.Lock()

    def send(message: Dict[str, Any]) -> None:
        line = b"\n" + frame.encode() + _encode(message) + frame.encode() + b"\n"
        with lock:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()

    def respond(request: Dict[str, Any]) -> None:
        send(answer(request))

    send({"id": 0})
    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):  # anything else was cut off
            threading.Thread(target=respond, args=(json.loads(os.fsdecode(line)),)).start()
