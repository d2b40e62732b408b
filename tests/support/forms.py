"""What each shipped DAG's form should show."""

OPEN = {
    "checkpoint_admin": ["run", "action", "checkpoint", "match", "note"],
    "checkpoint_gc": ["plan_only", "runs", "full_look"],
    "checkpoint_lifecycle": ["runs", "match", "checkpoint", "retry_failed", "full_look"],
    "ci_tests": ["repository", "git_branch", "pr_number", "backend", "ssh_conn_id", "gpu_num", "install"],
    "slurm_sweep": ["ssh_conn_id", "script_path", "item_output", "items", "grid", "workdir"],
    "tiled_array": [
        "ssh_conn_id",
        "directory",
        "slurmdir",
        "slurmfile",
        "all_tiles",
        "output_dir",
        "tilefile",
        "extension",
    ],
    "train_resume": ["ssh_conn_id", "script_path", "path", "start_fresh", "workdir"],
}
REQUIRED = {dag_id: [] for dag_id in OPEN} | {
    "ci_tests": ["repository"],
    "slurm_sweep": ["item_output"],
    "train_resume": ["script_path", "path"],
}
MANY_LINES = {
    "ci_tests": ["install", "marker_sets", "images"],
    "slurm_sweep": ["items", "grid", "command", "validate", "redo"],
    "tiled_array": ["validate"],
}
