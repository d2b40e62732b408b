"""A tiny U-Net, saved as the training scripts of diffusers do: by accelerate, with the model in a folder of its own."""

import torch
from accelerate import Accelerator
from diffusers import UNet2DModel
from toy_training import read_job, torch_state


def save_unet(models, weights, folder):
    models[0].save_pretrained(f"{folder}/unet")
    weights.clear()


def load_unet(models, folder):
    models.pop().load_state_dict(UNet2DModel.from_pretrained(folder, subfolder="unet").state_dict())


job = read_job()
accelerator = Accelerator(cpu=True)
accelerator.register_save_state_pre_hook(save_unet)
accelerator.register_load_state_pre_hook(load_unet)
torch.manual_seed(0)
model = UNet2DModel(
    sample_size=4,
    block_out_channels=(8,),
    down_block_types=("DownBlock2D",),
    up_block_types=("UpBlock2D",),
    layers_per_block=1,
    norm_num_groups=2,
)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.01))
if job.resume:
    accelerator.load_state(job.resume)
for step in range(int(job.resume.rpartition("-")[2]) + 1 if job.resume else 1, job.steps + 1):
    noise = torch.randn(2, 3, 4, 4)
    accelerator.backward(torch.nn.functional.mse_loss(model(noise, step).sample, noise))
    optimizer.step()
    optimizer.zero_grad()
    job.report(step, *torch_state(model, optimizer))
    if step % 2 == 0:
        accelerator.save_state(f"{job.root}/checkpoint-{step}")
