# Copy this to checkpoints.yaml, beside the DAG files. It keeps the last two checkpoints, and deletes an older one
# once its four evals are done and every file of it is proven to be in S3.
runs:
  m4:
    ssh_conn_id: cluster
    path: /fsx/m4/experiments/*  # each experiment's copies are under s3_root/<its folder's name>/
    layout: m4
    keep_last: 2
    skip_evals: false  # true does what --skip-evals-check did
    s3_root: s3://m4-exps
    delete: false  # read a plan first, then make this true
