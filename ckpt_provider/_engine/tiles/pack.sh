# shellcheck shell=bash disable=SC2154
# Follows wrapper.sh, and runs this task's tiles one after another. Set above: ckpt_spans (low and high of
# each range of the array's tiles), ckpt_pack, ckpt_placeholder, ckpt_aside, and the function ckpt_name,
# which sets ckpt_output, ckpt_stdout, ckpt_stderr, ckpt_chdir and ckpt_job_name for $TILE.

ckpt_tiles=()
ckpt_skip=$((ckpt_task * ckpt_pack))
for ((ckpt_i = 0; ckpt_i < ${#ckpt_spans[@]} && ${#ckpt_tiles[@]} < ckpt_pack; ckpt_i += 2)); do
    ckpt_tile=$((ckpt_spans[ckpt_i] + ckpt_skip))
    ckpt_skip=$((ckpt_tile > ckpt_spans[ckpt_i + 1] ? ckpt_tile - ckpt_spans[ckpt_i + 1] - 1 : 0))
    while ((ckpt_tile <= ckpt_spans[ckpt_i + 1] && ${#ckpt_tiles[@]} < ckpt_pack)); do
        ckpt_tiles+=("$((ckpt_tile++))")
    done
done

# After a requeue, go on from the tile that was cut short. Requeueing an array also brings back the tasks
# that had ended well, and those have nothing to do.
ckpt_resume=0 ckpt_ended=''
if [[ ${SLURM_RESTART_COUNT:-0} != 0 ]]; then
    while read -r ckpt_kind ckpt_rest; do
        [[ $ckpt_kind == start ]] && ckpt_resume=${ckpt_rest%% *} ckpt_ended=''
        [[ $ckpt_kind == end ]] && ckpt_ended=$ckpt_rest
    done <"$ckpt_record"
fi

# Only the job that holds a tile moves its file, so nothing can move a later attempt's good output.
ckpt_move_aside() {
    [[ -e $ckpt_output || -L $ckpt_output ]] || return 0
    local folder=$ckpt_aside/$TILE.$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}.$1
    mkdir -p "$folder" && mv -- "$ckpt_output" "$folder/"
}

ckpt_open_log() {
    [[ -d ${1%/*}/ ]] || mkdir -p "${1%/*}"
    [[ -s $1 ]] && echo "--- tile $TILE, job $SLURM_JOB_ID ---" >>"$1"
    : >>"$1"
}

# A script that requeues itself can exit 0 long before Slurm's signal comes, and must not look as if it had ended well.
ckpt_notice_requeue() {
    local job deadline=$((SECONDS + 30))
    until [[ $ckpt_signals == *TERM* ]] || ((SECONDS >= deadline)); do
        if job=$(scontrol --oneliner show job "${SLURM_ARRAY_JOB_ID}_$ckpt_task" 2>/dev/null); then
            [[ $job =~ \ JobState=(COMPLETING|PENDING|REQUEUE) ]] && ckpt_signals+=' TERM'
            return
        fi
        sleep 2
    done
}

ckpt_status=0 ckpt_used=() ckpt_last=${ckpt_tiles[${#ckpt_tiles[@]} - 1]}
for TILE in "${ckpt_tiles[@]}"; do
    ((TILE < ckpt_resume)) && continue
    [[ $ckpt_signals ]] && ckpt_end 1 # the job's end is near: leave the other tiles to another
    export TILE
    ckpt_name
    [[ $ckpt_ended == 0 && -e $ckpt_output ]] && continue
    [[ $ckpt_stdout == /* ]] || ckpt_stdout=${ckpt_chdir:-$PWD}/$ckpt_stdout
    [[ $ckpt_stderr == /* ]] || ckpt_stderr=${ckpt_chdir:-$PWD}/$ckpt_stderr
    ckpt_script=$ckpt_folder/tile$TILE.script
    printf '%s' "${ckpt_text//"$ckpt_placeholder"/$TILE}" >"$ckpt_script" || ckpt_end 75 # no fault of the tile's
    ckpt_start "$TILE" "$ckpt_stdout" "$ckpt_stderr"
    ckpt_code=1
    if ckpt_move_aside replaced && ckpt_open_log "$ckpt_stdout" &&
        { [[ $ckpt_stderr == "$ckpt_stdout" ]] || ckpt_open_log "$ckpt_stderr"; }; then
        (
            export SLURM_JOB_NAME=$ckpt_job_name
            [[ -z $ckpt_chdir ]] || cd -- "$ckpt_chdir" || exit
            ckpt_become "$ckpt_script"
        ) <&0 >>"$ckpt_stdout" 2>>"$ckpt_stderr" &
        ckpt_wait
        ((ckpt_code)) || [[ $ckpt_text != *scontrol*requeue* ]] || ckpt_notice_requeue
    fi
    # Slurm's state tells of a success only if the whole pack has succeeded. Short of that, this line is all there is.
    ckpt_exited "$TILE" $((!ckpt_code && (ckpt_status || TILE != ckpt_last) ? 600 : 0))
    # An rm for each would cost a short tile as much as the tile does. What is left goes with the array's folder.
    ckpt_used+=("$ckpt_script")
    ((${#ckpt_used[@]} < 32 && (ckpt_pack < 4 || TILE != ckpt_last))) || { rm -f "${ckpt_used[@]}"; ckpt_used=(); }
    if ((ckpt_code)) || [[ $ckpt_signals == *TERM* ]]; then
        ckpt_status=$ckpt_code
        # Slurm's own words, such as "DUE TO TIME LIMIT", belong in the tile's log.
        [[ $ckpt_signals == *TERM* ]] && cat "$ckpt_folder/$ckpt_task.log" >>"$ckpt_stderr"
        ckpt_move_aside failed
    fi
done
ckpt_end "$ckpt_status"
