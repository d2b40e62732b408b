# Copy this to checkpoints.yaml, beside the DAG files. It keeps the last two checkpoints, five named steps, and
# whatever the trainer's tracker names.
runs:
  easyr1:
    ssh_conn_id: cluster
    path: /data/easyr1_checkpoints/my_experiment
    layout: easyr1
    keep_last: 2
    keep_steps: [45, 90, 135, 180, 220]
    undo_window: 1h
    delete: false  # read a plan first, then make this true
