# shellcheck shell=bash disable=SC2154
# Runs its arguments in a container. The program is chosen here, on the node, which may have what the login node lacks.
# Set above: ckpt_tool, ckpt_apptainer_image, ckpt_pyxis_image and ckpt_refusal; and
#   ckpt_mounts   the user's own, each as SOURCE:TARGET[:ro]
#   ckpt_shared   the variables whose folders the container must see, at the same paths
#   ckpt_kept     the variables that must have the same values inside, whatever the image sets
# Like a shell, it exits with 127 if the command cannot be run.

mounts=() mounted=''
share() {
    local folder=$1 other
    # Neither program can be given these characters, so a folder above stands in.
    while [[ $folder == *[,:\\\"\'[:space:]]* ]]; do folder=${folder%/*}; done
    [[ $folder ]] || { echo "ckpt: $1 cannot be mounted in a container; rename its first folder" >&2; exit 127; }
    while read -r other; do [[ $other && $folder/ == "$other"/* ]] && return; done <<<"$mounted"
    mounts+=("$folder:$folder") mounted+=$folder$'\n'
}
[[ -d $TMPDIR ]] || unset TMPDIR
[[ $TMPDIR == /tmp ]] || ckpt_shared+=(TMPDIR) # Slurm's default, which every container has
for name in "${ckpt_shared[@]}"; do
    path=${!name} && path=${path%%/.ckpt/*}
    [[ -d $path ]] || path=${path%/*}
    [[ $path == /?* && -d $path ]] && share "${path%/}" && share "$(cd -P "$path" && pwd)"
done
mounts+=("${ckpt_mounts[@]}")

if ((${#ckpt_kept[@]})); then
    entry=''
    for name in "${ckpt_kept[@]}"; do
        export "CKPT_KEPT_$name=${!name}"
        entry+="export $name=\"\${CKPT_KEPT_$name?did not reach the container}\"; unset CKPT_KEPT_$name; "
    done
    # shellcheck disable=SC2016
    entry+='cd "$0" || exit 127
    command -v "$1" >/dev/null && exec "$@"
    echo "ckpt: the image has no $1. Begin the script with #! and an interpreter that it has" >&2; exit 127'
    set -- /bin/sh -c "$entry" "$PWD" "$@"
fi

options=()
if [[ $ckpt_tool != pyxis ]] && apptainer=$(command -v apptainer || command -v singularity); then
    if [[ $SLURM_JOB_GPUS || ${SLURM_GPUS_ON_NODE:-0} != 0 ]]; then
        [[ -e /dev/kfd && ! -e /dev/nvidiactl ]] && options+=(--rocm) || options+=(--nv)
    fi
    for mount in "${mounts[@]}"; do options+=(--bind "$mount"); done
    exec "$apptainer" exec "${options[@]}" "$ckpt_apptainer_image" "$@"
elif [[ $ckpt_tool != apptainer && $(srun --help 2>/dev/null) == *--container-image* ]]; then
    ((SLURM_JOB_NUM_NODES > 1)) && options+=(--nodes=1)
    # The srun of Slurm 22.05 and 23.02 does not take this over from the job.
    [[ $SLURM_CPUS_PER_TASK ]] && options+=(--cpus-per-task="$SLURM_CPUS_PER_TASK")
    ((${#mounts[@]})) && options+=("--container-mounts=$(IFS=, && echo "${mounts[*]}")")
    SLURM_EXPORT_ENV=ALL exec srun --ntasks=1 "${options[@]}" --container-image="$ckpt_pyxis_image" "$@"
fi
echo "$ckpt_refusal" >&2
exit 127
