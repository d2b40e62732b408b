# shellcheck shell=bash disable=SC2154
# Ends pack.sh in an array with work stealing, which work_stealing.py explains. Set above:
#   ckpt_tasks    how many tasks the array has
#   ckpt_thieves  how many of the last of them go on to other tasks' tiles
#   ckpt_seconds  the job's time limit, or 0 if none is known

ckpt_claims=$ckpt_folder/claims ckpt_first_thief=$((ckpt_tasks - ckpt_thieves)) ckpt_first=${ckpt_tiles[0]}

# A tile belongs for good to the one task that creates its claim. A thief writes its index there. The claim of the
# pack's own task is empty, and so takes no room on the disk.
ckpt_claim_tile() {
    local status
    set -C
    { printf %s "$1" >"$ckpt_claims/$TILE"; } 2>/dev/null
    status=$?
    set +C
    return $status
}

# Sets the value of SECONDS after which a tile would have less time than it asked for.
ckpt_find_deadline() {
    local now left=$ckpt_seconds
    printf -v now '%(%s)T' -1
    if ((SLURM_JOB_END_TIME > now && (!left || SLURM_JOB_END_TIME - now < left))); then # from Slurm 23.02
        left=$((SLURM_JOB_END_TIME - now))
    fi
    ((left)) && ckpt_deadline=$((SECONDS + left - (ckpt_seconds ? ckpt_seconds : left) / ckpt_pack))
}

# A job whose last tile failed may be on a bad node, where it would fail everybody's tiles faster than others can work.
ckpt_may_steal() {
    [[ ! $ckpt_signals && -e $ckpt_claims/open && (-e $ckpt_output || -L $ckpt_output) ]] &&
        ((!ckpt_code && SECONDS <= ${ckpt_deadline:-SECONDS}))
}

# ckpt_steal_from TASK. It works from the end of the pack, where it meets the pack's own task last.
ckpt_steal_from() {
    local ckpt_at ckpt_mark=$ckpt_claims/all-of-$1
    [[ -e $ckpt_mark ]] && return
    ckpt_may_steal || ckpt_finish
    ckpt_list_pack "$1"
    for ((ckpt_at = ${#ckpt_tiles[@]} - 1; ckpt_at > 0; ckpt_at--)); do
        TILE=${ckpt_tiles[ckpt_at]}
        [[ -e $ckpt_mark ]] && return
        [[ -e $ckpt_claims/$TILE ]] && continue
        ckpt_may_steal || ckpt_finish
        ckpt_claim_tile "$ckpt_task" && ckpt_take_turn
    done
    { : >"$ckpt_mark"; } 2>/dev/null
}

ckpt_deadline=''
ckpt_find_deadline
((ckpt_task < ckpt_first_thief)) || ckpt_last=-1

# A pack's first tile needs no claim, since it is never stolen. After a requeue, the claims pass over what has been run.
[[ $ckpt_signals ]] && ckpt_end 1
TILE=${ckpt_resume:-$ckpt_first}
ckpt_take_turn
[[ $ckpt_ended == 0 ]] && ckpt_finish
for TILE in "${ckpt_tiles[@]:1}"; do
    [[ $ckpt_signals && ! -e $ckpt_claims/$TILE ]] && ckpt_end 1 # the job's end is near: leave the others to another
    if [[ ! $ckpt_signals ]] && ckpt_claim_tile ''; then
        ckpt_take_turn
    elif [[ ! -e $ckpt_claims/$TILE ]]; then
        ckpt_end 75
    fi
done
{ : >"$ckpt_claims/all-of-$ckpt_task"; } 2>/dev/null

if ((ckpt_task >= ckpt_first_thief)); then
    # An early pack that is still not done is a slow one. Among the others, each thief begins with its neighbour.
    for ((ckpt_step = 0; ckpt_step < ckpt_first_thief; ckpt_step++)); do
        ckpt_steal_from "$ckpt_step"
    done
    for ((ckpt_step = 1; ckpt_step < ckpt_thieves; ckpt_step++)); do
        ckpt_steal_from $((ckpt_first_thief + (ckpt_task - ckpt_first_thief + ckpt_step) % ckpt_thieves))
    done
fi
ckpt_finish
