# shellcheck shell=bash disable=SC2154
# Gives each tile of a sweep its item's values, for pack.sh. Set above: ckpt_outputs, the folder of the outputs.
# Item N is line N % 1000 of the file items/<N / 1000>: its number, its name, NAME=VALUE for each field, and a
# semicolon. The words are quoted as in a URL, so they can be split at spaces, and are never taken for code.

ckpt_given_env=("${ckpt_env[@]}") ckpt_page=''

# Sets ckpt_output, ckpt_env and ckpt_label for $TILE.
ckpt_read_item() {
    local words word IFS=' '
    if [[ $ckpt_page != "$((TILE / 1000))" ]]; then
        ckpt_page=$((TILE / 1000)) ckpt_lines=()
        mapfile -t ckpt_lines <"$ckpt_folder/items/$ckpt_page"
    fi
    [[ ${ckpt_lines[TILE % 1000]} == "$TILE "*' ;' ]] || ckpt_leave "$ckpt_folder/items/$ckpt_page is damaged"
    # shellcheck disable=SC2206
    words=(${ckpt_lines[TILE % 1000]% ;})
    printf -v ckpt_output '%s/%b' "$ckpt_outputs" "${words[1]//%/\\x}"
    ckpt_env=("${ckpt_given_env[@]}") ckpt_label="item ${words[1]}"
    for word in "${words[@]:2}"; do
        printf -v word %b "${word//%/\\x}"
        ckpt_env+=("$word")
    done
    ckpt_env+=("ITEM_OUTPUT=$ckpt_output")
    [[ -d ${ckpt_output%/*}/ ]] || mkdir -p "${ckpt_output%/*}"
}
