# shellcheck shell=bash disable=SC2154
# Follows wrapper.sh and validate.sh, and runs this task's tiles one after another. Set above:
#   ckpt_spans           low and high of each range of the array's tiles; none if a task's index is its tile
#   ckpt_pack            how many tiles a task has
#   ckpt_thieves         not 0 if the array has work stealing, and steal.sh follows
#   ckpt_validates_only  set if the tiles have outputs, which are only to be validated
#   ckpt_is_array        set if the script is to see itself as the array task whose index is its tile
#   ckpt_placeholder     the text that becomes the tile's number, if the script holds it
#   ckpt_aside           the folder to which failed and replaced outputs are moved
#   ckpt_open_mode       the script's --open-mode, if it has one
#   ckpt_name            a function that sets ckpt_output, ckpt_stdin, ckpt_stdout, ckpt_stderr, ckpt_chdir and
#                        ckpt_job_name for $TILE

# ckpt_list_pack TASK. Leaves its tiles in ckpt_tiles.
ckpt_list_pack() {
    local i tile skip=$(($1 * ckpt_pack))
    ckpt_tiles=()
    ((${#ckpt_spans[@]})) || ckpt_tiles=("$1")
    for ((i = 0; i < ${#ckpt_spans[@]} && ${#ckpt_tiles[@]} < ckpt_pack; i += 2)); do
        tile=$((ckpt_spans[i] + skip))
        skip=$((tile > ckpt_spans[i + 1] ? tile - ckpt_spans[i + 1] - 1 : 0))
        while ((tile <= ckpt_spans[i + 1] && ${#ckpt_tiles[@]} < ckpt_pack)); do
            ckpt_tiles+=("$((tile++))")
        done
    done
}

# After a requeue, go on from the tile that was cut short. Requeueing an array also brings back the tasks
# that had ended well, and those have nothing to do.
ckpt_resume='' ckpt_ended=''
if [[ ${SLURM_RESTART_COUNT:-0} != 0 ]]; then
    while read -r ckpt_kind ckpt_rest; do
        [[ $ckpt_kind == start && $ckpt_rest =~ ^[0-9]+\ [0-9]+$ ]] && ckpt_resume=${ckpt_rest%% *} ckpt_ended=''
        [[ $ckpt_kind == end ]] && ckpt_ended=$ckpt_rest
    done <"$ckpt_record"
fi

# Only the job that holds a tile moves its file, so nothing can move a later attempt's good output.
ckpt_move_aside() {
    ckpt_has_output || [[ -L $ckpt_output ]] || return 0
    local folder=$ckpt_aside/$TILE.$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}.$1
    mkdir -p "$folder" && mv -- "$ckpt_output" "$folder/" || return
    # A log that is the output, or lies in it, has moved with it.
    if [[ $1 == failed && ! (-e $ckpt_stdout && -e $ckpt_stderr) ]]; then
        ckpt_note "stdout $(ckpt_log_after_move "$ckpt_stdout" "$folder")" \
            "stderr $(ckpt_log_after_move "$ckpt_stderr" "$folder")"
    fi
}

ckpt_log_after_move() {
    local log
    log=$(realpath -m -- "$1")
    [[ $log/ == "$ckpt_output"/* ]] && echo "$2/${log#"${ckpt_output%/*}"/}" || echo "$1"
}

# ckpt_open_log FILE [MODE]. A line marks where each attempt begins, unless the script has chosen an --open-mode.
ckpt_open_log() {
    [[ -d ${1%/*}/ ]] || mkdir -p "${1%/*}"
    [[ $2 == [tT]* ]] && : >"$1"
    [[ -s $1 && -z $2 ]] && echo "--- ${ckpt_label:-tile $TILE}, job ${SLURM_ARRAY_JOB_ID}_$ckpt_task ---" >>"$1"
    : >>"$1"
}

# A script that requeues itself can exit 0 long before Slurm's signal comes, and must not look as if it had ended well.
ckpt_notice_requeue() {
    local job deadline=$((SECONDS + 30))
    until [[ $ckpt_signals == *TERM* ]] || ((SECONDS >= deadline)); do
        if job=$(ckpt_show_job); then
            [[ $job =~ \ JobState=(COMPLETING|PENDING|REQUEUE) ]] && ckpt_signals+=' TERM'
            return
        fi
        sleep 2
    done
}

# TERM usually means that Slurm is ending the job. If it came to the batch shell alone and the job goes on, it was
# a warning like any other signal, and the script's exit code stands. In lower case, it says nothing of the job's end.
ckpt_notice_warning() {
    kill -0 "$ckpt_canary" 2>/dev/null || return
    [[ $(ckpt_show_job) == *' JobState=RUNNING '* ]] && ckpt_signals=${ckpt_signals//TERM/term}
}

# In a subshell.
ckpt_enter_tile() {
    [[ $ckpt_is_array ]] && export SLURM_ARRAY_TASK_ID=$TILE TILE_OUTPUT=$ckpt_output
    ckpt_enter TILE ${ckpt_is_array:+TILE_OUTPUT}
    [[ -z $ckpt_chdir ]] || cd -- "$ckpt_chdir"
}

# Leaves the script's exit code in ckpt_code, or 1 if its output fails the checks.
ckpt_run_tile() {
    ckpt_code=1
    # An earlier output is older than this job, so NFS shows it if the job has opened its folder once.
    if [[ ${ckpt_output%/*} != "$ckpt_opened" || -e $ckpt_output || -L $ckpt_output ]]; then
        ckpt_move_aside replaced || return
        ckpt_opened=${ckpt_output%/*}
    fi
    ckpt_open_log "$ckpt_stdout" "$ckpt_open_mode" || return
    [[ $ckpt_stderr == "$ckpt_stdout" ]] || ckpt_open_log "$ckpt_stderr" "$ckpt_open_mode" || return
    (ckpt_enter_tile && ckpt_become "$ckpt_script" <"$ckpt_stdin") >>"$ckpt_stdout" 2>>"$ckpt_stderr" &
    ckpt_wait
    [[ -e $ckpt_folder/$ckpt_task.resubmitted ]] && ckpt_fail_for_resubmitting 2>>"$ckpt_stderr"
    ckpt_notice_preemption && ckpt_signals+=' TERM' && return
    ((ckpt_code)) && return
    [[ $ckpt_signals == *TERM* ]] && ckpt_notice_warning
    [[ $ckpt_may_requeue || -e $ckpt_folder/$ckpt_task.requeued ]] && ckpt_notice_requeue
    # An output that this node cannot see yet, or that validate could not judge, is left to a later job to validate.
    if [[ ($ckpt_validate || $ckpt_min_bytes != 0) && $ckpt_signals != *TERM* ]] && ckpt_has_output; then
        ckpt_check_output
        [[ $ckpt_is_invalid || $ckpt_signals == *TERM* ]] || ckpt_code=0
    fi
}

# Runs $TILE, and records how it ended.
ckpt_take_turn() {
    export TILE
    ckpt_name
    [[ $ckpt_ended == 0 && -e $ckpt_output ]] && return
    [[ $ckpt_stdout == /* ]] || ckpt_stdout=${ckpt_chdir:-$PWD}/$ckpt_stdout
    [[ $ckpt_stderr == /* ]] || ckpt_stderr=${ckpt_chdir:-$PWD}/$ckpt_stderr
    ckpt_script=$ckpt_folder/script ckpt_is_invalid=''
    if [[ $ckpt_placeholder && ! $ckpt_validates_only ]]; then
        ckpt_script=$ckpt_folder/tile$TILE.script
        printf '%s' "${ckpt_text//"$ckpt_placeholder"/$TILE}" >"$ckpt_script" || ckpt_end 75 # no fault of the tile's
        [[ $ckpt_may_run_itself ]] && chmod u+x "$ckpt_script"
        ckpt_used+=("$ckpt_script")
    fi
    ckpt_start "$TILE" "$ckpt_stdout" "$ckpt_stderr"
    if [[ $ckpt_validates_only ]]; then ckpt_check_output; else ckpt_run_tile; fi
    # Slurm may signal the script a moment before this shell, which must not start another tile meanwhile.
    ((ckpt_code == 143 && ckpt_pack > 1)) && [[ ! $ckpt_signals ]] && sleep 1
    # Slurm's state tells of a success only if the whole pack has succeeded. Short of that, this line is all there is.
    ckpt_exited "$TILE" $((!ckpt_code && (ckpt_status || TILE != ckpt_last) ? 600 : 0))
    # An rm for each would cost a short tile as much as the tile does. What is left goes with the array's folder.
    ((${#ckpt_used[@]} < 32 && (ckpt_pack < 4 || TILE != ckpt_last))) || { rm -f "${ckpt_used[@]}"; ckpt_used=(); }
    if ((ckpt_code)) || [[ $ckpt_signals == *TERM* ]]; then
        ckpt_status=$ckpt_code
        # Slurm's own words, such as "DUE TO TIME LIMIT", belong in the tile's log.
        [[ $ckpt_signals == *TERM* ]] && cat "$ckpt_folder/$ckpt_task.log" >>"$ckpt_stderr"
        [[ $ckpt_validates_only && ! $ckpt_is_invalid ]] || ckpt_move_aside failed
    fi
}

ckpt_finish() { ckpt_end "$ckpt_status"; }

[[ $ckpt_text == *scontrol*requeue* ]] && ckpt_may_requeue=yes || ckpt_may_requeue=''
[[ $ckpt_text =~ \$\{?(0|BASH_SOURCE) ]] && ckpt_may_run_itself=yes || ckpt_may_run_itself=''
ckpt_list_pack "$ckpt_task"
ckpt_status=0 ckpt_code=0 ckpt_used=() ckpt_opened='' ckpt_last=${ckpt_tiles[${#ckpt_tiles[@]} - 1]}
if ((!ckpt_thieves)); then
    for TILE in "${ckpt_tiles[@]}"; do
        ((TILE < ${ckpt_resume:-0})) && continue
        [[ $ckpt_signals ]] && ckpt_end 1 # the job's end is near: leave the other tiles to another
        ckpt_take_turn
    done
    ckpt_finish
fi
