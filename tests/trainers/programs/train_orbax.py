"""A linear model with momentum in JAX, saved by Orbax's CheckpointManager."""

import jax
import orbax.checkpoint as ocp
from toy_training import WIDTH, batch, read_job, score


@jax.jit
def advance(state, inputs, targets):
    gradient = jax.grad(lambda weights: ((inputs @ weights - targets) ** 2).mean())(state["weights"])
    momentum = 0.9 * state["momentum"] + gradient
    return {"weights": state["weights"] - 0.01 * momentum, "momentum": momentum, "step": state["step"] + 1}


job = read_job()
weights = jax.random.normal(jax.random.key(0), (WIDTH, WIDTH))
state = {"weights": weights, "momentum": 0 * weights, "step": jax.numpy.zeros((), "int32")}
options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["eval"]["score"], best_mode="min", **job.options)
with ocp.CheckpointManager(job.root, options=options) as manager:
    if job.resume:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as loader:
            state = loader.restore(job.resume, ocp.args.Composite(default=ocp.args.StandardRestore(state)))["default"]
        assert manager.latest_step() == state["step"], "the manager would have resumed from another step"
    for step in range(int(state["step"]) + 1, job.steps + 1):
        state = advance(state, *batch(step))
        manager.wait_until_finished()
        job.report(step, [state["weights"]], [state["momentum"]])
        if step % 2 == 0:
            manager.save(step, args=ocp.args.StandardSave(state), metrics={"eval": {"score": score(step)}})
