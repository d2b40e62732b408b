#!/bin/sh
# Run tests on Slurm 24.11, in a Debian 13 that is installed once into .tools/. Needs root and debootstrap.
# The arguments go to pytest. With none, it runs the folders whose tests use Slurm.
set -eu
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin
project=$(pwd -P)
root=$project/.tools/debian-13
packages=munge,mariadb-server-core,mariadb-client-core,slurmdbd,slurmctld,slurmd,slurm-client,libnss-wrapper
packages=$packages,openssh-server,openssh-client,git,curl,jq,procps,ca-certificates,netbase,python3

fail() {
    echo "$1" >&2
    exit 1
}

[ "$(id -u)" = 0 ] || fail "Slurm 24.11 runs in a chroot, which needs root. Run this again with sudo."
[ -x .venv/bin/pytest ] || fail "Run \`make setup\` first."

# Every mount is made in a private namespace, so none outlives this script or shows in the project's folder.
if [ "${1:-}" != --unshared ]; then
    exec unshare --mount --propagation private sh scripts/slurm_24.sh --unshared "$@"
fi
shift

if [ "$(cat "$root/stamp" 2>/dev/null)" != "$packages" ]; then
    command -v debootstrap >/dev/null || fail "Install debootstrap, and run this again."
    echo "Installing Debian 13 into $root"
    rm -rf --one-file-system "$root"
    debootstrap --variant=minbase --include="$packages" trixie "$root" >"$root.log" 2>&1 ||
        fail "debootstrap failed: $(tail -n 5 "$root.log")"
    echo "$packages" >"$root/stamp"
fi

share() {
    if [ -d "$1" ]; then mkdir -p "$root$1"; else mkdir -p "$root${1%/*}" && touch "$root$1"; fi
    mount "${2:---bind}" "$1" "$root$1"
}

mount --bind "$root" "$root" # tests that mount need / to be a mount point
for path in /proc /dev /sys; do share $path --rbind; done
for path in /etc/hosts /etc/ssl/certs/ca-certificates.crt /tmp "$project"; do share "$path"; done
for path in .tools .tools/*; do [ ! -L "$path" ] || share "$(realpath "$path")"; done
# .venv needs the Python that it was made from. Of a system's own, take only the program, its library, and
# the wheels from which it makes a virtual environment.
.venv/bin/python -c '
import os, sys, sysconfig
parts = [os.path.realpath(sys.executable), os.path.dirname(os.__file__), sysconfig.get_config_var("WHEEL_PKG_DIR")]
print(*(filter(None, parts) if sys.base_prefix == "/usr" else [sys.base_prefix]), sep="\n")
' | while read -r path; do share "$path"; done

inside() {
    chroot "$root" env --chdir="$project" PATH=/usr/sbin:/usr/bin AWS_EC2_METADATA_DISABLED=true "$@"
}

version=$(inside slurmctld -V)
case $version in
*' 24.11.'*) echo "Testing on $version" ;;
*) fail "Expected Slurm 24.11 in $root, but found $version." ;;
esac

[ $# -gt 0 ] || set -- tests/slurm tests/jobs tests/arrays tests/stages tests/resume tests/checkpoints tests/ci \
    tests/cli tests/sandbox tests/operators tests/e2e tests/faults
inside .venv/bin/pytest -n "${WORKERS:-6}" "$@"
