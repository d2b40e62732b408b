"""Reports of collections that are too large to make for real."""

GIB = 1 << 30


def row(step, verdict="keep", reasons=("named in keep_steps",), **more):
    return {
        "name": f"checkpoint-{step}",
        "step": step,
        "size": GIB,
        "saved": 1.8e9 + step,
        "complete": True,
        "verdict": verdict,
        "reasons": list(reasons),
        "pinned": False,
        "upload": "proven",
        "evals": {"qa": "done"},
        "metric": 1 + 1 / step,
        "metrics": {"qa.accuracy": step % 100 / 100},
    } | more


def report(rows, **more):
    return {
        "path": "/scratch/run",
        "layout": "hf",
        "at": 1.9e9,
        "delete": False,
        "checkpoints": rows,
        "deleted": [],
        "bytes_freed": 0,
        "bytes_to_free": sum(each["size"] for each in rows if each["verdict"] == "delete"),
        "metric": {"metric": "eval_loss", "mode": "min", "count": 1},
        "unrecognised": [],
        "trash": [],
        "disk": {"free_bytes": 512 * GIB, "total_bytes": 51200 * GIB},
        "history": [],
        "notes": [],
        "warnings": {},
        "errors": [],
    } | more


def large(size):
    """Of each ten checkpoints, one is kept, two are blocked for a cause each, and the others would go."""

    def nth(step):
        if step % 10 == 3:
            return row(step, "blocked", [f"not proven in S3: checkpoint-{step}/a is missing"], upload="unproven")
        if step % 10 == 7:
            return row(step, "blocked", ["eval qa failed"], evals={"qa": "failed"})
        return row(step, "delete", ["no rule keeps it"]) if step % 10 else row(step)

    return report([nth(step) for step in range(1, size + 1)])
