"""An Airflow DAG that starts at each new checkpoint, once a test has said where to look."""

import json
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetWatcher

from ckpt_provider.triggers.checkpoints import NewCheckpointTrigger

if (arguments := Path(__file__).with_suffix(".json")).exists():
    watcher = AssetWatcher(name="saves", trigger=NewCheckpointTrigger(**json.loads(arguments.read_text())))
    with DAG("watched", schedule=Asset("saves", watchers=[watcher])):
        EmptyOperator(task_id="task")
