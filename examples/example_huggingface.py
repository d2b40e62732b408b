"""
Train with the Hugging Face Trainer, upload and evaluate each checkpoint, and then delete all but the last and the best.

It expects your own `train.py` and `evaluate_model.py` in `~/finetune` on the cluster, and the folder `~/finetune/run`.
Put in your own bucket. To do the last three steps while training goes on, use `huggingface.yaml` instead.
"""

from airflow.providers.common.compat.sdk import DAG

from ckpt_provider.operators.checkpoints import (
    CheckpointEvalOperator,
    CheckpointRetentionOperator,
    CheckpointUploadOperator,
    TrainResumeOperator,
)

SHARED = {  # for every task that takes them
    "ssh_conn_id": "cluster",
    "path": "~/finetune/run",  # the Trainer's output_dir
    "layout": "hf",
    "s3_root": "s3://my-bucket/finetune",
    "deferrable": True,
}

with DAG("example_huggingface", schedule=None, default_args=SHARED, doc_md=__doc__, tags=["example"]):
    # After a time-out or a preemption it submits the job again, with the latest checkpoint in $CKPT_LOAD.
    train = TrainResumeOperator(
        task_id="train",
        workdir="~/finetune",
        command='python train.py --output_dir run ${CKPT_RESUME:+--resume_from_checkpoint "$CKPT_LOAD"}',
        options={"time": "4:00:00", "gpus": 1},
        start_fresh=True,
    )
    upload = CheckpointUploadOperator(task_id="upload")
    # One job for each checkpoint. The script writes a JSON object such as {"accuracy": 0.91}.
    evaluate = CheckpointEvalOperator(
        task_id="evaluate",
        evals={"qa": {"workdir": "~/finetune", "command": 'python evaluate_model.py "$CKPT_PATH" > "$CKPT_METRICS"'}},
    )
    # A checkpoint is deleted only once its copy in S3 has been verified. It stays in the trash for a day.
    collect = CheckpointRetentionOperator(
        task_id="collect", keep_last=1, keep_best="qa.accuracy:max", undo_window="24h", delete=True
    )
    train >> [upload, evaluate] >> collect
