# Copy this to checkpoints.yaml, beside the DAG files, and hulk_eval.sh to the experiment's folder on the cluster.
# Each checkpoint is uploaded, and evaluated by one job for each test config.
runs:
  hulk:
    ssh_conn_id: cluster
    path: ~/Hulk/experiments/release/checkpoints/Hulk_vit-B
    layout: hulk
    keep_last: 2
    s3_root: s3://my-bucket/Hulk_vit-B
    upload: true
    delete: false  # read a plan first, then make this true
    max_running: 4
    evals:
      pose:
        script_path: hulk_eval.sh
        workdir: ~/Hulk/experiments/release
        # --spec_ginfo_index (the task's place in your config), --config, --test_config, then any more flags
        script_args: [2, Hulk_vit-B.yaml, vd_pose_cocoval_test.yaml]
        configs: [Hulk_vit-B.yaml, vd_pose_cocoval_test.yaml]
      parsing:
        script_path: hulk_eval.sh
        workdir: ~/Hulk/experiments/release
        script_args: [18, Hulk_vit-B.yaml, vd_par_cihp_flip_test.yaml]
        configs: [Hulk_vit-B.yaml, vd_par_cihp_flip_test.yaml]
