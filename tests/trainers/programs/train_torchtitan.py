"""A linear model saved by PyTorch's distributed checkpoints, under torchtitan's names."""

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from toy_training import WIDTH, batch, read_job, torch_state


def state_at(step):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "step": step}


job = read_job()
torch.manual_seed(0)
model = torch.nn.Linear(WIDTH, WIDTH)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
state = {"step": 0}
if job.resume:
    state = state_at(0)
    dcp.load(state, checkpoint_id=job.resume, no_dist=True)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
for step in range(state["step"] + 1, job.steps + 1):
    inputs, targets = map(torch.from_numpy, batch(step))
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
    optimizer.zero_grad()
    job.report(step, *torch_state(model, optimizer))
    if step % 2 == 0:
        is_export = step == job.steps and job.options.get("last_save_model_only")
        dcp.save(
            model.state_dict() if is_export else state_at(step), checkpoint_id=f"{job.root}/step-{step}", no_dist=True
        )
