# A starter config for the Hugging Face Trainer, which saves folders such as checkpoint-500.
# Copy it to checkpoints.yaml, beside the DAG files, and put in your own path.
# Leave the Trainer's save_total_limit unset, or it deletes checkpoints that these rules would keep.
runs:
  huggingface:  # any name. It is shown in Airflow
    ssh_conn_id: cluster  # the Airflow SSH connection to your login node
    path: ~/finetune/run  # the Trainer's output_dir. With a *, each folder that matches is a training run of its own
    layout: hf

    # A checkpoint is kept if any of these rules keeps it.
    keep_last: 2  # the two highest steps
    keep_every: 10000  # steps 10000, 20000, and so on
    keep_best: eval_loss:min:1  # the lowest eval_loss in trainer_state.json. Remove this if the Trainer does not evaluate

    # Nothing is deleted while this is false. Run checkpoint_gc, read its plan, and then make it true.
    delete: false
    undo_window: 24h  # how long a deleted checkpoint stays in the trash, where it still takes room

    # Uncomment these to upload each checkpoint, and to delete one only after its copy has been verified.
    # s3_root: s3://my-bucket/finetune
    # upload: true

    # Uncomment these to evaluate each checkpoint in a Slurm job, and to delete one only after that.
    # evals:
    #   qa:
    #     workdir: ~/finetune
    #     command: python evaluate_model.py "$CKPT_PATH" > "$CKPT_METRICS"
    #     options: {time: "1:00:00"}
