"""A linear model under accelerate, which names the saves itself."""

import os
import shutil
import tempfile

import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration
from toy_training import WIDTH, batch, read_job, torch_state

job = read_job()
project = ProjectConfiguration(tempfile.mkdtemp(), automatic_checkpoint_naming=True)
os.symlink(job.root, f"{project.project_dir}/checkpoints")
accelerator = Accelerator(cpu=True, project_config=project)
torch.manual_seed(0)
model = torch.nn.Linear(WIDTH, WIDTH)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
if job.resume:
    accelerator.load_state(job.resume)
for step in range(scheduler.scheduler.last_epoch + 1, job.steps + 1):
    inputs, targets = map(torch.from_numpy, batch(step))
    noise = torch.randn_like(inputs)  # so that the random state must be restored too
    accelerator.backward(torch.nn.functional.mse_loss(model(inputs + noise), targets))
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
    job.report(step, *torch_state(model, optimizer))
    if step % 2 == 0:
        project.iteration = step
        shutil.rmtree(f"{job.root}/checkpoint_{step}", ignore_errors=True)  # it refuses to save over a crashed save
        accelerator.save_state()
