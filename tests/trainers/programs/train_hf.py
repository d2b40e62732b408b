"""A one-layer GPT-2 under the Hugging Face Trainer."""

import torch
from toy_training import WIDTH, read_job, score, torch_state
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed


class Report(TrainerCallback):
    def on_step_end(self, args, state, control, model, optimizer, **_):
        job.report(state.global_step, *torch_state(model, optimizer))


job = read_job()
set_seed(0)
texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (8, 8))]
config = GPT2Config(vocab_size=32, n_positions=8, n_embd=WIDTH, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
arguments = TrainingArguments(
    job.root,
    max_steps=job.steps,
    save_steps=2,
    eval_strategy="steps",
    eval_steps=2,
    per_device_train_batch_size=2,
    learning_rate=0.01,
    lr_scheduler_type="constant_with_warmup",
    warmup_steps=20,
    use_cpu=True,
    report_to="none",
    disable_tqdm=True,
    **job.options,
)
trainer = Trainer(
    GPT2LMHeadModel(config),
    arguments,
    train_dataset=texts,
    eval_dataset=texts,
    compute_metrics=lambda _: {"score": score(trainer.state.global_step)},
    callbacks=[Report()],
)
trainer.train(resume_from_checkpoint=job.resume)
