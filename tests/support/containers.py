"""Stand-ins for Apptainer and Pyxis. Each notes its options, sets what an image might, and runs the command outside."""

_NOTE = 'printf "%s\\n" "{name} ${{seen[*]}}" >> {bin}/containers; export IN_IMAGE=yes LANG=the-images; cd /'
_PROGRAMS = {
    "apptainer": """seen=("$1"); shift
while [[ $1 == -* ]]; do [[ $1 == --bind ]] && seen+=("$1") && shift; seen+=("$1"); shift; done
[[ $1 == *broken* ]] && echo "FATAL: could not open image $1" >&2 && exit 255
seen+=("$1"); shift""",
    "srun": """[[ $1 == --help ]] && exec echo --container-image=IMAGE
while [[ $1 == -* ]]; do seen+=("$1"); shift; done""",
}


def install(site, *names):
    """Returns a function that gives the calls so far."""
    for name in names:
        note = _NOTE.format(name=name, bin=site.bin)
        (site.bin / name).write_text(f'#!/bin/bash\n{_PROGRAMS[name]}\n{note}\nexec "$@"\n')
        (site.bin / name).chmod(0o755)
    return lambda: (site.bin / "containers").read_text().splitlines()
