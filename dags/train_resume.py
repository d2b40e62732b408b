"""
Train from the latest checkpoint, and again from the new latest after each time-out, preemption or node failure.

It never starts from step 0 unless the form allows that and the folder holds no trace of a checkpoint. A second DAG run
for the same folder follows the first one's job.
"""

from airflow.providers.common.compat.sdk import DAG

from ckpt_provider.forms.train_resume import FORM
from ckpt_provider.operators.checkpoints import TrainResumeOperator

with DAG("train_resume", schedule=None, params=FORM, doc_md=__doc__, tags=["slurm", "checkpoints"]):
    TrainResumeOperator(
        task_id="train",
        ssh_conn_id="{{ params.ssh_conn_id }}",
        script_path="{{ params.script_path }}",
        workdir="{{ params.workdir }}",
        options={"time": "{{ params.time }}", "partition": "{{ params.partition }}"},
        image="{{ params.image }}",
        mounts="{{ params.mounts }}",
        path="{{ params.path }}",
        layout="{{ params.layout }}",
        start_fresh="{{ params.start_fresh }}",
        fallback_path="{{ params.fallback_path }}",
        order="{{ params.order }}",
        final_step="{{ params.final_step }}",
        resume_on="{{ params.resume_on }}",
        max_stalls="{{ params.max_stalls }}",
        warning_signal="{{ params.warning_signal }}",
        stall_after="{{ params.stall_after }}",
        on_stall="{{ params.on_stall }}",
        notifiers=[],  # told of a stalled job, such as SlackNotifier(text="{{ ckpt_warning }}")
        poll_interval="{{ params.poll_interval }}",
        deferrable=True,
    )
