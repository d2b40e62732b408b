"""A linear model under Lightning, with two steps to an epoch and a save after each epoch."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from toy_training import WIDTH, batch, read_job, score, torch_state


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(WIDTH, WIDTH)

    def training_step(self, *_):
        inputs, targets = map(torch.from_numpy, batch(self.global_step))
        self.log("score", score(self.global_step + 1))
        return torch.nn.functional.mse_loss(self.layer(inputs), targets)

    def on_train_batch_end(self, *_):
        job.report(self.global_step, *torch_state(self, self.trainer.optimizers[0]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


job = read_job()
torch.manual_seed(0)
trainer = lightning.Trainer(
    default_root_dir=job.root,
    max_epochs=job.steps // 2,
    accelerator="cpu",
    plugins=[LightningEnvironment()],  # no probing for a cluster
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
    callbacks=[ModelCheckpoint(job.root, **{"save_top_k": -1, **job.options})],
)
trainer.fit(Model(), torch.utils.data.DataLoader(range(2)), ckpt_path=job.resume)
