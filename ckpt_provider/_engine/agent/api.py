"""The functions that Airflow may call on the login node. ``op(api.read, path=...)`` makes such a call."""

# ruff: noqa: F401

from .archive_folder import archive_status, archived_runs, join_archive, list_copy
from .commands import environment, run, user, which
from .detached import process_status, start_process
from .eval_files import remove_results
from .files import (
    append,
    exists,
    last_writes,
    locate,
    make_folder,
    names_in,
    read,
    read_all,
    read_new_lines,
    remove,
    tail,
    write,
    write_program,
)
from .find_checkpoints import find_files, find_folders, find_moved_results
from .hasher import hash_support
from .inspection_cache import keep_inspections
from .items import (
    first_link,
    item_names,
    item_rows,
    matching_paths,
    prune_item_lists,
    write_done_items,
    write_item_pages,
)
from .json_files import json_facts
from .outputs import check_outputs, empty_outputs, existing_outputs, output_mtimes
from .poll import poll_cluster
from .restore import empty_folders, link_missing_files, restore_metadata
from .results import all_records, last_results
from .scan import scan
from .slim_records import dropped_files, forget_slimming, prune_slim_records
from .stamps import stamp_run
from .state import archive, claim, claims, commit, discard, heartbeat_ages, load, outputs_of_ledgers, records, touch
from .state_upkeep import accept_loss, expect_catalog, maintain_state, prune_ended_arrays, state_index
from .trash import audit, close_lease, list_trash, move_in, move_to_trash, purge, reserve_space, undelete, unslim
from .walk import inventory
