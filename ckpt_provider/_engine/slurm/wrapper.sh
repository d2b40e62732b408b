# shellcheck shell=bash disable=SC2154
# The start of every batch script that we submit. The variables ckpt_folder, ckpt_script_bytes,
# ckpt_launcher, ckpt_interpreter, ckpt_arguments, ckpt_env and ckpt_job_name are set above it.
# job_record.py reads the lines that it writes.
set +eu
ckpt_task=${SLURM_ARRAY_TASK_ID:-0}
ckpt_record=$ckpt_folder/$ckpt_task.rec
ckpt_signals='' ckpt_child='' ckpt_preempted=''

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
    ckpt_note "job $SLURM_JOB_ID $SLURMD_NODENAME" "size ${SLURM_JOB_CPUS_PER_NODE:-1} ${SLURM_GPUS_ON_NODE:-0}"
    if [[ $SLURM_MEM_PER_GPU ]]; then
        ckpt_note "memory mem-per-gpu $SLURM_MEM_PER_GPU"
    elif [[ $SLURM_MEM_PER_CPU ]]; then
        ckpt_note "memory mem-per-cpu $SLURM_MEM_PER_CPU"
    elif [[ $SLURM_MEM_PER_NODE ]]; then
        ckpt_note "memory mem $SLURM_MEM_PER_NODE"
    fi
}

# Leaves the user's script in ckpt_text. A script that was cut short must not run: half of a command can be another.
ckpt_read_script() {
    local LC_ALL=C
    IFS= read -r -d '' ckpt_text <"$ckpt_folder/script"
    ((${#ckpt_text} == ckpt_script_bytes)) || ckpt_leave "$ckpt_folder/script is damaged"
}

# --signal=B:… and `scancel --batch` address the batch shell alone, which under plain sbatch is the user's script.
# But when Slurm ends a job it sends TERM to every process, and a second one would cut the script's clean-up
# short. An idle child tells the two apart: it dies only if we were not the only one to get the signal.
# TMOUT, which logins export, would end its read.
exec {ckpt_lifeline}> >(trap '' HUP INT QUIT ALRM USR1 USR2 XCPU && TMOUT=0 && read -r _)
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

# Slurm says OUT_OF_MEMORY only for a kill in the batch script's own step, and not which tile of a pack it hit. Under
# cgroup v2, the kernel counts the kills in all of the job's steps on this node.
ckpt_memory_events='' ckpt_oom_kills=0
IFS= read -r -d '' ckpt_cgroups 2>/dev/null </proc/self/cgroup
[[ $ckpt_cgroups =~ ^0::(/.*)/step_batch/ ]] && ckpt_memory_events=/sys/fs/cgroup${BASH_REMATCH[1]}/memory.events

# Whether the script that has just ended lost a process for lack of memory. Of a kill on another node, or under cgroup
# v1, only its log tells. The other ranks' errors can follow that line for pages.
ckpt_was_oom_killed() {
    local name count before=$ckpt_oom_kills
    if [[ -r $ckpt_memory_events ]]; then
        while read -r name count; do [[ $name == oom_kill ]] && ckpt_oom_kills=$count; done <"$ckpt_memory_events"
        ((ckpt_oom_kills > before)) && return
        ((SLURM_JOB_NUM_NODES > 1)) || return
    fi
    ((ckpt_code)) && [[ -f $ckpt_errors && $ckpt_signals != *TERM* ]] &&
        grep -qE "oom[-_]kill event\S* in (StepId=|step )$SLURM_JOB_ID\." < <(tail -c 16M "$ckpt_errors")
}

# ckpt_start NUMBER STDOUT STDERR. NUMBER is the tile, or the task of a single job.
ckpt_start() {
    local now logs="stdout $2"
    printf -v now '%(%s)T' -1
    ckpt_started=$SECONDS
    ckpt_errors=$3
    [[ $3 == "$2" ]] || logs+=$'\n'"stderr $3"
    ckpt_note "start $1 $now" "$logs" || ckpt_leave "it cannot write $ckpt_record"
}

# As functions, Slurm's commands find their shims even in a script that sets its own PATH. Here, where CKPT_SHIMS is
# not set, they run the real commands. They are defined once, since a short tile would pay for each definition.
ckpt_define_commands() {
    local name
    unset CKPT_SHIMS
    for name in sacct sbatch scancel scontrol squeue; do
        declare -F "$name" >/dev/null && continue
        [[ $ckpt_text == *"command -v $name"* || $ckpt_text == *"type -p $name"* ]] && continue # it expects a path
        eval "$name() {
            if [[ -f \${CKPT_SHIMS-}/$name ]]; then /bin/bash -p \"\$CKPT_SHIMS/$name\" \"\$@\"; else command $name \"\$@\"; fi
        }"
        export -f "${name?}"
    done
}

# In a subshell: set up the environment of the user's code. The arguments name further variables that are ours.
ckpt_enter() {
    local shims=$ckpt_folder/bin
    trap - INT QUIT
    exec {ckpt_lifeline}>&-
    export SLURM_JOB_NAME=$ckpt_job_name CKPT_SHIMS=$shims
    export CKPT_SLURM_JOB="$SLURM_JOB_ID $ckpt_task ${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$ckpt_task}"
    [[ ${#ckpt_env[@]} == 0 ]] || export "${ckpt_env[@]}"
    [[ $shims == *:* ]] || export PATH=$shims:$PATH

    # After --export=NONE, or a list, srun passes on only the variables that SLURM_EXPORT_ENV names.
    printf -v CKPT_EXPORTED '%s,' "$@" "${ckpt_env[@]%%=*}"
    export CKPT_EXPORTED=${CKPT_EXPORTED#,}CKPT_SLURM_JOB
    case ,${SLURM_EXPORT_ENV:-ALL}, in
    *,ALL,*) ;;
    ,NONE, | ,NIL,) export SLURM_EXPORT_ENV=$CKPT_EXPORTED ;;
    *) export SLURM_EXPORT_ENV=$SLURM_EXPORT_ENV,$CKPT_EXPORTED ;;
    esac
}

# ckpt_become SCRIPT, after ckpt_enter: turn into the user's script.
ckpt_become() { exec "${ckpt_launcher[@]}" "${ckpt_interpreter[@]}" "$1" "${ckpt_arguments[@]}"; }

# A script that the shim kept from submitting itself again has work left, whatever it exits with.
ckpt_fail_for_resubmitting() {
    cat "$ckpt_folder/$ckpt_task.resubmitted" >&2
    rm -f "$ckpt_folder/$ckpt_task.resubmitted"
    ((ckpt_code)) || ckpt_code=1
}

# Wait for the latest background command, and leave its exit code in ckpt_code. If a signal comes in the instant in
# which the command ends, bash can lose that code and gives -1. That counts as a failure, and never as a success.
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

# Prints what the controller says of this job, on one line.
ckpt_show_job() {
    local job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_JOB_ID:+_$ckpt_task}
    SLURM_TIME_FORMAT=standard timeout 10 scontrol --oneliner show job "$job" 2>/dev/null
}

# Succeeds if the script that has just ended was preempted. With a GraceTime, Slurm signals the job's steps and not
# this shell, and a step may then exit 0 with its work half done. Only the controller knows, and not for long. To
# spare it, we ask only after a script that names a launcher, and so has called it already, or that ran for a while.
ckpt_notice_preemption() {
    ((ckpt_has_steps || SECONDS - ckpt_started >= 600)) || return
    local job
    job=$(ckpt_show_job)
    [[ $job == *' PreemptTime='[0-9]* && $job != *' SuspendTime='[0-9]* ]] || return
    ckpt_preempted=yes
    ckpt_note preempted
}

# ckpt_exited NUMBER [SECONDS to wait for room on a full disk]
ckpt_exited() {
    local now deadline=$((SECONDS + ${2:-0})) torn=() oom=()
    printf -v now '%(%s)T' -1
    ckpt_was_oom_killed && oom=("oom $1")
    until ckpt_note "${torn[@]}" "${oom[@]}" "exit $1 $ckpt_code $now"; do
        [[ -z $ckpt_signals ]] && ((SECONDS < deadline)) || return
        torn=(' torn') # spoils and ends whatever part of the line was written
        sleep 1
    done
}

# ckpt_end CODE
ckpt_end() {
    ckpt_note "end $1$ckpt_signals"
    [[ $ckpt_preempted && $1 == 0 ]] && exit 75 # or it would meet an afterok dependency
    exit "$1"
}

ckpt_claim
ckpt_read_script
ckpt_define_commands
# An image may be started by srun, which the script then does not name.
[[ $ckpt_launcher || $ckpt_text =~ srun|mpirun|mpiexec ]] && ckpt_has_steps=1 || ckpt_has_steps=0
