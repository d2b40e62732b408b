# shellcheck shell=bash disable=SC2154
# Stands first on a job's PATH under the names of Slurm's commands, and passes each call on to the real one.
# It corrects what our wrapper and our arrays would otherwise change for the script.
# Set above: ckpt_folder, ckpt_source (the path of the user's script) and ckpt_resubmit_error.

program=${0##*/} real=''
while IFS= read -r candidate; do
    [[ $real || $candidate == */.ckpt/*/bin/"$program" ]] || real=$candidate
done < <(type -aP "$program")
[[ $real ]] || { echo "$program: command not found" >&2; exit 127; }

# A job that the script submits inherits its PATH, and is none of our business.
read -r job task address <<<"$CKPT_SLURM_JOB"
[[ $job == "$SLURM_JOB_ID" ]] || exec "$real" "$@"
words=("$@") token=.ck${ckpt_folder##*/}

# ARRAY_TILE becomes ARRAY_INDEX, which is what Slurm calls this task.
name_the_index() {
    local i pattern="^(|.*[=,:]|-j)${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID(|[,.:].*)\$"
    for i in "${!words[@]}"; do
        [[ $program == sbatch && ${words[i]} != *after*:* ]] && continue
        [[ ${words[i]} =~ $pattern ]] && words[i]=${BASH_REMATCH[1]}$address${BASH_REMATCH[2]}
    done
}

# The last task of an array has the id of the whole array, so a command for that id would reach all of its tasks.
name_only_this_task() {
    local i before='' pattern="^(|[Jj][Oo][Bb]([Ii][Dd])?=)$job\$"
    for i in "${!words[@]}"; do
        [[ $before =~ ^(-s|--signal|-n|--name|listpids|wait_job|notify|batch_script|steps?)$ ]] ||
            { [[ ${words[i]} =~ $pattern ]] && words[i]=${BASH_REMATCH[1]}$address; }
        before=${words[i]}
    done
}

# In Slurm, the job's name ends with our token. A search for the plain name must find it too.
add_the_name_with_token() {
    local i before=''
    for i in "${!words[@]}"; do
        case "$before ${words[i]}" in
        "-n $SLURM_JOB_NAME" | "--name $SLURM_JOB_NAME" | *" -n$SLURM_JOB_NAME" | *" --name=$SLURM_JOB_NAME")
            words[i]+=,$SLURM_JOB_NAME$token
            ;;
        esac
        before=${words[i]}
    done
}

# `scontrol write batch_script JOB [FILE]` would write the wrapper.
write_the_script() {
    [[ ${words[2]} == "$job" || ${words[2]} == "$address" ]] || return
    [[ ${words[3]} == - ]] && exec cat "$ckpt_folder/script"
    exec cat "$ckpt_folder/script" >"${words[3]:-slurm-$job.sh}"
}

# Print the script's own path, name and logs where Slurm prints the wrapper's.
show_the_script() {
    local kind rest line stdout='' stderr='' TMOUT=0
    while read -r kind rest; do
        [[ $kind == stdout ]] && stdout=$rest stderr=$rest
        [[ $kind == stderr ]] && stderr=$rest
    done <"$ckpt_folder/$task.rec"
    "$real" "${words[@]}" | while IFS= read -r line; do
        line=${line//"$ckpt_folder/batch.sh"/"$ckpt_source"}
        line=${line//"StdOut=$ckpt_folder/$task.log"/"StdOut=$stdout"}
        line=${line//"StdErr=$ckpt_folder/$task.log"/"StdErr=$stderr"}
        printf '%s\n' "${line//"$token"/}"
    done
    exit "${PIPESTATUS[0]}"
}

refuse_to_resubmit() {
    local word
    for word in "${words[@]}"; do
        if [[ $word -ef $ckpt_source || $word == "$ckpt_folder"/*script ]]; then
            echo "$ckpt_resubmit_error" | tee "$ckpt_folder/$task.resubmitted" >&2
            exit 1
        fi
    done
}

# Our variables reach a step even if srun is told to export none, or only some.
export_our_variables() {
    local i before=- list='([A-Z_][A-Z0-9_]*([=,].*)?)$'
    for i in "${!words[@]}"; do
        [[ ${words[i]} == -* || ($before == -* && $before != *=*) ]] || break # the step's own command
        if [[ ${words[i]} =~ ^(--export=)$list || ($before == --export && ${words[i]} =~ ^()$list) ]]; then
            case ,${BASH_REMATCH[2]}, in
            *,ALL,*) ;;
            ,NONE, | ,NIL,) words[i]=${BASH_REMATCH[1]}$CKPT_EXPORTED ;;
            *) words[i]=${BASH_REMATCH[1]}$CKPT_EXPORTED,${BASH_REMATCH[2]} ;;
            esac
        fi
        before=${words[i]}
    done
}

[[ $address && $program != srun ]] && name_the_index
[[ $address && $job == "$SLURM_ARRAY_JOB_ID" && $program =~ ^(scontrol|scancel)$ ]] && name_only_this_task
[[ $program == squeue || $program == sacct ]] && add_the_name_with_token
case "$program $* " in
scontrol*" requeue"*) : >"$ckpt_folder/$task.requeued" ;;
"scontrol write batch_script "*) write_the_script ;;
scontrol*" show"*" job"* | squeue* | sacct*) show_the_script ;;
sbatch*) [[ $ckpt_resubmit_error ]] && refuse_to_resubmit ;;
srun*) export_our_variables ;;
esac
exec "$real" "${words[@]}"
