"""Answer requests until standard input closes: one line in, one framed line out."""

import errno
import json
import os
import sys
import threading
import time
import traceback
from typing import Any, Callable, Dict, List

from ckpt_provider._engine.agent import (
    commands,
    deltas,
    detached,
    files,
    find_checkpoints,
    hasher,
    inspection_cache,
    outputs,
    poll,
    restore,
    results,
    scan,
    state,
    state_upkeep,
    trash,
)

_OPERATIONS: List[Callable[..., Any]] = [
    commands.environment,
    commands.run,
    commands.user,
    commands.which,
    detached.inspect,
    detached.start,
    files.append,
    files.exists,
    files.follow,
    files.locate,
    files.make_folder,
    files.read,
    files.read_all,
    files.remove,
    files.tail,
    files.write,
    files.write_program,
    hasher.abilities,
    inspection_cache.keep_inspections,
    poll.survey,
    find_checkpoints.find_files,
    outputs.empty,
    outputs.modified,
    outputs.present,
    outputs.review,
    results.all_records,
    results.last_results,
    restore.empty_folders,
    restore.fill_in,
    restore.stamp,
    state.ages,
    state.archive,
    state.claim,
    state.commit,
    state.discard,
    state.load,
    state.outputs_of_ledgers,
    state.records,
    state.touch,
    trash.audit,
    trash.close,
    trash.move_to_trash,
    trash.keep_reserve,
    trash.move_in,
    trash.purge,
    trash.trashed,
    trash.undelete,
    scan.find_folders,
    scan.inventory,
    scan.json_facts,
    scan.scan,
    state_upkeep.accept_loss,
    state_upkeep.expect_catalog,
    state_upkeep.find_moved,
    state_upkeep.names_in,
    state_upkeep.prune_ended_arrays,
    state_upkeep.state_index,
    state_upkeep.upkeep,
]
_BY_NAME = {operation.__name__: operation for operation in _OPERATIONS}


def answer(request: Dict[str, Any]) -> Dict[str, Any]:
    """Run a request's operations in order, stopping at the first that fails."""
    reply: Dict[str, Any] = {"id": request["id"]}
    try:
        values = [_BY_NAME[name](**arguments) for name, arguments in request["operations"]]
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


def serve(frame: str) -> None:
    """
    Serve each request in a thread, so that one slow command holds up no other.

    Lines pass through the file system's codec both ways. Paths therefore keep their bytes even where
    the locale is ASCII, as it often is without a terminal.
    """
    lock = threading.Lock()

    def send(message: Dict[str, Any]) -> None:
        line = os.fsencode("\n{}{}{}\n".format(frame, json.dumps(message, ensure_ascii=False), frame))
        with lock:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()

    def respond(request: Dict[str, Any]) -> None:
        send(answer(request))

    send({"id": 0})
    for line in sys.stdin.buffer:
        if line.endswith(b"\n"):  # anything else was cut off
            threading.Thread(target=respond, args=(json.loads(os.fsdecode(line)),)).start()
