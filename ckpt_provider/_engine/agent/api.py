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
)
from ckpt_provider._engine.agent import scan as scanner

environment = commands.environment
run = commands.run
user = commands.user
which = commands.which
inspect = detached.inspect
start = detached.start
append = files.append
exists = files.exists
follow = files.follow
locate = files.locate
make_folder = files.make_folder
read = files.read
read_all = files.read_all
remove = files.remove
tail = files.tail
write = files.write
write_program = files.write_program
find_files = find_checkpoints.find_files
abilities = hasher.abilities
keep_inspections = inspection_cache.keep_inspections
empty = outputs.empty
modified = outputs.modified
present = outputs.present
review = outputs.review
survey = poll.survey
empty_folders = restore.empty_folders
fill_in = restore.fill_in
stamp = restore.stamp
all_records = results.all_records
last_results = results.last_results
find_folders = scanner.find_folders
inventory = scanner.inventory
json_facts = scanner.json_facts
scan = scanner.scan
ages = state.ages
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
find_moved = state_upkeep.find_moved
names_in = state_upkeep.names_in
prune_ended_arrays = state_upkeep.prune_ended_arrays
state_index = state_upkeep.state_index
upkeep = state_upkeep.upkeep
audit = trash.audit
close = trash.close
keep_reserve = trash.keep_reserve
move_in = trash.move_in
move_to_trash = trash.move_to_trash
purge = trash.purge
trashed = trash.trashed
undelete = trash.undelete
