# A starter config for PyTorch Lightning, which saves files such as epoch=3-step=400.ckpt.
# Copy it to checkpoints.yaml, beside the DAG files, and put in your own path.
# Have Lightning keep every checkpoint and write the metric into its name:
#   ModelCheckpoint(save_top_k=-1, filename="{epoch}-{step}-{val_loss:.4f}")
runs:
  lightning:  # any name. It is shown in Airflow
    ssh_conn_id: cluster  # the Airflow SSH connection to your login node
    path: ~/project/lightning_logs/*/checkpoints  # each version_N is a training run of its own
    layout: lightning

    # A checkpoint is kept if any of these rules keeps it. last.ckpt is always kept.
    keep_last: 2  # the two highest steps
    keep_best: val_loss:min:1  # the lowest val_loss in a file's name. Remove this if the names have no metric

    # Nothing is deleted while this is false. Run checkpoint_gc, read its plan, and then make it true.
    delete: false
    undo_window: 24h  # how long a deleted checkpoint stays in the trash, where it still takes room

    # Uncomment these to upload each checkpoint, and to delete one only after its copy has been verified.
    # The checkpoints of version_0 go to s3://my-bucket/project/version_0/.
    # s3_root: s3://my-bucket/project
    # upload: true
