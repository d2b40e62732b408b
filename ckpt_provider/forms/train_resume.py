"""The form of ``train_resume``."""

from ckpt_provider.forms._fields import section

__all__ = ["FORM"]

FORM = {
    **section(
        "Training",
        ssh_conn_id=(None, "The Airflow SSH connection to the cluster. Leave it empty for this machine."),
        script_path=(None, "The Slurm script that trains. It gets `$CKPT_LOAD`, `$CKPT_RESUME` and `$CKPT_STEP`."),
        workdir=(None, "Where it runs, and where a relative script is looked for. By default your home."),
        time=(None, "In place of the script's `--time`, such as `24:00:00`."),
        partition=(None, "In place of the script's `--partition`."),
    ),
    **section(
        "Checkpoints",
        path=(None, "The folder that it saves to, which must exist, or a pattern such as `run/model_{step}.pt`."),
        layout=("auto", "A layout's name, or a pattern."),
        start_fresh=(False, "Begin from step 0 if the folder holds no checkpoint."),
        fallback_path=(None, "What to load then, such as pretrained weights."),
        order=(None, "Which counts if the highest step is not the last saved.", {"enum": [None, "step", "time"]}),
        final_step=(None, "With a checkpoint of this step, training is complete.", {"type": ["null", "integer"]}),
    ),
    **section(
        "Resuming",
        resume_on=("TIMEOUT, PREEMPTED, NODE_FAIL, BOOT_FAIL", "The ends of a job that call for another."),
        max_stalls=(3, "Give up after this many jobs in a row that saved no new checkpoint.", {"minimum": 1}),
        warning_signal=(None, "Before the time limit: `USR1@120` for the job's steps, `B:USR1@120` for its script."),
        poll_interval=(60.0, "Seconds between looks at the queue.", {"exclusiveMinimum": 0}),
    ),
}
