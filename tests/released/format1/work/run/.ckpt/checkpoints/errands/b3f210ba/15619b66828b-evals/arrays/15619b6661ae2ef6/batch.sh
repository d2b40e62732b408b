#!/bin/bash

ckpt_folder=/tmp/ckpt-released/work/run/.ckpt/checkpoints/errands/b3f210ba/15619b66828b-evals/arrays/15619b6661ae2ef6
ckpt_script_bytes=89
ckpt_interpreter=(/bin/bash)
ckpt_arguments=()
ckpt_env=(CKPT_ROOT=/tmp/ckpt-released/work/run CKPT_NAME=checkpoint-60 CKPT_PATH=/tmp/ckpt-released/work/run/checkpoint-60 CKPT_STEP=60 CKPT_EVAL=slow CKPT_RESULTS=/tmp/ckpt-released/work/run/.ckpt/evals/slow/checkpoint-60.7d4819 CKPT_METRICS=/tmp/ckpt-released/work/run/.ckpt/evals/slow/checkpoint-60.7d4819/metrics.json)
ckpt_spans=(16 16)
ckpt_pack=1
ckpt_placeholder=@CKPT_ERRAND@
ckpt_aside=/tmp/ckpt-released/work/run/.ckpt/checkpoints/errands/b3f210ba/15619b66828b-evals/aside
# shellcheck shell=bash disable=SC2154
# The start of every batch script that we submit. The variables ckpt_folder, ckpt_script_bytes,
# ckpt_interpreter, ckpt_arguments and ckpt_env are set above it. record.py reads the lines that it writes.
set +eu
ckpt_task=${SLURM_ARRAY_TASK_ID:-0}
ckpt_record=$ckpt_folder/$ckpt_task.rec
ckpt_signals='' ckpt_child=''

# Not 0, so that a job which ran nothing never looks successful, to us or to an afterok dependency.
ckpt_leave() {
    echo "ckpt: job $SLURM_JOB_ID runs nothing: $1" >&2
    exit 75
}

ckpt_note() { printf '%s\n' "$@" >>"$ckpt_record"; }

# A submission belongs to whoever links its owner file first: this job, a twin of it, or a worker that
# gave up waiting for sbatch's answer.
ckpt_claim() {
    local job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} draft=$ckpt_folder/.draft-$SLURM_JOB_ID owner='' closed=''
    if [[ ! -e $ckpt_folder/owner ]]; then
        echo "format 1 job $job;$SLURM_CLUSTER_NAME" >"$draft" && ln "$draft" "$ckpt_folder/owner" 2>/dev/null
        rm -f "$draft"
    fi
    read -r _ _ _ owner <"$ckpt_folder/owner" || ckpt_leave "it cannot read $ckpt_folder from this node"
    [[ ${owner%;*} == "$job" ]] || ckpt_leave "its submission belongs to job $owner"
    [[ -e $ckpt_folder/closed ]] && read -r -d '' closed <"$ckpt_folder/closed"
    [[ $'\n'$closed$'\n' != *$'\n'$ckpt_task$'\n'* ]] || ckpt_leave "this attempt is already over"
    set -C
    if ! { echo 'format 1' >"$ckpt_record"; } 2>/dev/null; then
        [[ -s $ckpt_record && ${SLURM_RESTART_COUNT:-0} != 0 ]] || ckpt_leave "it cannot claim $ckpt_record"
    fi
    set +C
    ckpt_note "job $SLURM_JOB_ID $SLURMD_NODENAME"
    if [[ $SLURM_MEM_PER_GPU ]]; then
        ckpt_note "memory mem-per-gpu $SLURM_MEM_PER_GPU"
    elif [[ $SLURM_MEM_PER_CPU ]]; then
        ckpt_note "memory mem-per-cpu $SLURM_MEM_PER_CPU"
    elif [[ $SLURM_MEM_PER_NODE ]]; then
        ckpt_note "memory mem $SLURM_MEM_PER_NODE"
    fi
}

# Leaves the user's script in ckpt_text. The first half of a command can be another command.
ckpt_read_script() {
    local LC_ALL=C
    IFS= read -r -d '' ckpt_text <"$ckpt_folder/script"
    ((${#ckpt_text} == ckpt_script_bytes)) || ckpt_leave "$ckpt_folder/script is damaged"
}

# --signal=B:… and `scancel --batch` address the batch shell alone, which used to be the user's script.
# But when Slurm ends a job it sends TERM to every process, and a second one would cut the script's clean-up
# short. An idle child tells the two apart: it dies only if we were not the only one to get the signal.
exec {ckpt_lifeline}> >(trap '' HUP INT QUIT ALRM USR1 USR2 XCPU && read -r _)
ckpt_canary=$!
ckpt_forward() {
    ckpt_signals+=" $1" ckpt_interrupted=yes
    if [[ $1 == TERM ]]; then
        sleep 0.5
        kill -0 "$ckpt_canary" 2>/dev/null || return
    fi
    [[ $ckpt_child ]] && kill -s "$1" "$ckpt_child" 2>/dev/null
}
for ckpt_signal in HUP INT QUIT ALRM URG USR1 USR2 TERM XCPU; do
    # shellcheck disable=SC2064
    trap "ckpt_forward $ckpt_signal" "$ckpt_signal"
done

# ckpt_start UNIT STDOUT STDERR
ckpt_start() {
    local now logs="stdout $2"
    printf -v now '%(%s)T' -1
    [[ $3 == "$2" ]] || logs+=$'\n'"stderr $3"
    ckpt_note "start $1 $now" "$logs" || ckpt_leave "it cannot write $ckpt_record"
}

# ckpt_become SCRIPT, in a subshell: turn into the user's script.
ckpt_become() {
    trap - INT QUIT
    exec {ckpt_lifeline}>&-
    [[ ${#ckpt_env[@]} == 0 ]] || export "${ckpt_env[@]}"
    exec "${ckpt_interpreter[@]}" "$1" "${ckpt_arguments[@]}"
}

# Wait for the latest background command, and leave its exit code in ckpt_code.
ckpt_wait() {
    ckpt_child=$!
    [[ $ckpt_signals == *TERM* ]] && kill "$ckpt_child" # it came while there was no child to pass it to
    ckpt_interrupted=yes
    while [[ $ckpt_interrupted ]]; do
        ckpt_interrupted=''
        wait "$ckpt_child"
        ckpt_code=$?
    done
    ckpt_child=''
}

# ckpt_exited UNIT [SECONDS to wait for room on a full disk]
ckpt_exited() {
    local now deadline=$((SECONDS + ${2:-0})) torn=()
    printf -v now '%(%s)T' -1
    until ckpt_note "${torn[@]}" "exit $1 $ckpt_code $now"; do
        [[ -z $ckpt_signals ]] && ((SECONDS < deadline)) || return
        torn=(' torn') # spoils and ends whatever part of the line was written
        sleep 1
    done
}

# ckpt_end CODE
ckpt_end() {
    ckpt_note "end $1$ckpt_signals"
    exit "$1"
}

ckpt_claim
ckpt_read_script
ckpt_name() {
    printf -v ckpt_job_name -- eval-slow
    printf -v ckpt_output -- /tmp/ckpt-released/work/run/.ckpt/evals/slow/checkpoint-60.7d4819/metrics.json
    printf -v ckpt_stdout -- /tmp/ckpt-released/work/run/.ckpt/evals/slow/checkpoint-60.7d4819/eval.log
    printf -v ckpt_stderr -- /tmp/ckpt-released/work/run/.ckpt/evals/slow/checkpoint-60.7d4819/eval.log
    printf -v ckpt_chdir -- ''
}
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
