# shellcheck shell=bash disable=SC2154
# Checks a tile's output, for pack.sh. Set above: ckpt_min_bytes and ckpt_validate.

# Whether the output exists. If another node wrote it, NFS shows it only once the folders on its path have been opened.
ckpt_has_output() {
    local folder='' rest=${ckpt_output#/}
    [[ -e $ckpt_output ]] && return
    while [[ $rest == */* ]]; do
        folder+=/${rest%%/*} rest=${rest#*/}
        true 2>/dev/null <"$folder/"
    done
    [[ -e $ckpt_output ]]
}

# Leaves the size of the output's files in ckpt_bytes, and in ckpt_signature what shows whether they change.
# agent/outputs.py computes the same on the login node.
ckpt_measure() {
    local size seconds fraction time files=0 newest=0 TMOUT=0
    ckpt_bytes=0
    [[ -f $ckpt_output ]] && true 2>/dev/null <"$ckpt_output" # NFS may have cached an earlier size
    while IFS=' .' read -r size seconds fraction; do
        time=$((seconds * 1000000000 + 10#${fraction:0:9}))
        ((files++, ckpt_bytes += size, newest = time > newest ? time : newest))
    done < <(find -H "$ckpt_output" -type f -printf '%s %T@\n')
    ckpt_signature=$files:$ckpt_bytes:$newest
}

ckpt_reject() {
    ckpt_code=1 ckpt_is_invalid=yes
    ckpt_note "invalid $TILE $1"
    ckpt_open_log "$ckpt_stderr" && echo "ckpt: $ckpt_output $1" >>"$ckpt_stderr"
}

# Leaves 0 in ckpt_code if the output passes, and sets ckpt_is_invalid if it fails.
# A command that cannot run, or is killed, says nothing about the output.
ckpt_check_output() {
    local said=$ckpt_folder/$ckpt_task.validate mark=ckpt:validating last
    ckpt_code=0
    ckpt_has_output || { ckpt_reject "is not there"; return; }
    ckpt_measure
    ((ckpt_bytes >= ckpt_min_bytes)) || { ckpt_reject "has $ckpt_bytes bytes, and min_size is $ckpt_min_bytes"; return; }
    [[ $ckpt_validate ]] || return
    # The command marks that it has begun, since a container that cannot start may exit with any code.
    (ckpt_enter_tile && exec "${ckpt_launcher[@]}" /bin/bash -c "${ckpt_launcher:+echo $mark; }$ckpt_validate" validate) \
        </dev/null >"$said" 2>&1 &
    ckpt_wait
    [[ $ckpt_launcher && $(<"$said") != *$mark* ]] && ckpt_code=126
    if ((!ckpt_code)) && [[ $ckpt_signals != *TERM* ]]; then
        ckpt_measure
        ckpt_note "valid $TILE $ckpt_signature"
        return
    fi
    if ckpt_open_log "$ckpt_stderr"; then
        cat "$said" >>"$ckpt_stderr"
    fi
    [[ $ckpt_code =~ ^(126|127|137)$ || $ckpt_signals ]] && return
    last=$(tail -n 1 "$said") && last=${last#"$mark"}
    ckpt_reject "failed validate with code $ckpt_code${last:+: ${last:0:200}}"
}
