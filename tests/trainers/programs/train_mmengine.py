"""A linear model under mmengine's Runner, which counts iterations."""

import os

import torch
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner
from toy_training import WIDTH, batch, read_job, torch_state


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, *_, **__):
        inputs, targets = map(torch.from_numpy, batch(runner.iter))
        return {"loss": torch.nn.functional.mse_loss(self.layer(inputs), targets)}


class Report(Hook):
    def after_train_iter(self, runner, **_):
        job.report(runner.iter + 1, *torch_state(runner.model, runner.optim_wrapper.optimizer))


job = read_job()
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # its checkpoints hold objects of its own
torch.manual_seed(0)
runner = Runner(
    Model(),
    work_dir=job.root,
    train_dataloader=torch.utils.data.DataLoader([{"row": row} for row in range(20)]),
    train_cfg={"by_epoch": False, "max_iters": job.steps},
    optim_wrapper={"optimizer": {"type": "AdamW", "lr": 0.01}},
    default_hooks={"checkpoint": {"type": "CheckpointHook", "by_epoch": False, "interval": 2}, "logger": None},
    custom_hooks=[Report()],
    load_from=job.resume,
    resume=bool(job.resume),
    log_level="ERROR",
)
runner.train()
