"""The functions that Airflow may call on the login node. ``op(api.read, path=...)`` makes such a call."""

from ckpt_provider._engine.agent import (
    commands,
    detached,
    files,
    find_checkpoints,
    hasher,
    inspection_cache,
    outputs,
    poll,
    restore,
    results,
    state,
    state_upkeep,
    trash,
    walk,
    json_files,
)
from ckpt_provider._engine.agent import scan as scanner

environment = commands.environment
run = commands.run
user = commands.user
which = commands.which
process_status = detached.process_status
start_process = detached.start_process
append = files.append
exists = files.exists
read_new_lines = files.read_new_lines
locate = files.locate
make_folder = files.make_folder
read = files.read
read_all = files.read_all
remove = files.remove
tail = files.tail
write = files.write
write_program = files.write_program
find_files = find_checkpoints.find_files
hash_support = hasher.hash_support
keep_inspections = inspection_cache.keep_inspections
empty_outputs = outputs.empty_outputs
output_mtimes = outputs.output_mtimes
existing_outputs = outputs.existing_outputs
check_outputs = outputs.check_outputs
poll_cluster = poll.poll_cluster
empty_folders = restore.empty_folders
link_missing_files = restore.link_missing_files
restore_metadata = restore.restore_metadata
all_records = results.all_records
last_results = results.last_results
find_folders = find_checkpoints.find_folders
inventory = walk.inventory
json_facts = json_files.json_facts
scan = scanner.scan
heartbeat_ages = state.heartbeat_ages
archive = state.archive
claim = state.claim
commit = state.commit
discard = state.discard
load = state.load
outputs_of_ledgers = state.outputs_of_ledgers
records = state.records
touch = state.touch
accept_loss = state_upkeep.accept_loss
expect_catalog = state_upkeep.expect_catalog
find_moved_results = find_checkpoints.find_moved_results
names_in = files.names_in
prune_ended_arrays = state_upkeep.prune_ended_arrays
state_index = state_upkeep.state_index
maintain_state = state_upkeep.maintain_state
audit = trash.audit
close_lease = trash.close_lease
reserve_space = trash.reserve_space
move_in = trash.move_in
move_to_trash = trash.move_to_trash
purge = trash.purge
list_trash = trash.list_trash
undelete = trash.undelete
