#!/bin/sh
# Install whatever the demo and the tests lack: system packages, then .venv from pins.txt.
# With --browser, also Chromium, which only the tests need. With --python-only, nothing that the sandbox needs.
# With --sites, also what builds and runs the guest of `make test-sites`.
set -eu
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin

# pyenv builds Python without profile-guided optimisation, which makes Airflow much slower.
# Where the system has the same version, and it is fit for use, take that.
if [ -z "${PYTHON:-}" ]; then
    PYTHON=python3
    system=$(python3 -c 'import sys, sysconfig
if "--enable-optimizations" not in sysconfig.get_config_var("CONFIG_ARGS"):
    print("/usr/bin/python%d.%d" % sys.version_info[:2])' 2>/dev/null) || true
    if "$system" -c 'import ensurepip, sys; sys.exit(sys.version_info.releaselevel != "final")' 2>/dev/null; then
        PYTHON=$system
    fi
fi

missing=''
need() { command -v "$1" >/dev/null || missing="$missing $2"; }
need munged munge
need mariadbd mariadb-server-core
need my_print_defaults mariadb-client-core
need slurmdbd slurmdbd
need slurmctld slurmctld
need slurmd slurmd
need sbatch slurm-client
need sshd openssh-server
need ssh openssh-client
need curl curl
need jq jq
[ "${1:-}" != --browser ] || need chromium chromium
if [ "${1:-}" = --sites ]; then
    need qemu-system-x86_64 qemu-system-x86
    need debootstrap debootstrap
    need mkfs.ext4 e2fsprogs
fi
[ -z "$(env LD_PRELOAD=libnss_wrapper.so true 2>&1)" ] || missing="$missing libnss-wrapper"
[ "${1:-}" != --python-only ] || missing=''
need git git
"$PYTHON" -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
[ -d /etc/ssl/certs ] || missing="$missing ca-certificates"

if [ -n "$missing" ]; then
    sudo=''
    [ "$(id -u)" = 0 ] || sudo=sudo
    if ! command -v apt-get >/dev/null || { [ -n "$sudo" ] && ! command -v sudo >/dev/null; }; then
        echo "The sandbox needs Linux with these packages, by their Debian names. Install them and run this again:" >&2
        echo " $missing" >&2
        exit 1
    fi
    echo "Installing with apt-get:$missing"
    $sudo apt-get update -qq
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
    # Debian starts what it installs, sshd on every interface. The sandbox runs daemons of its own.
    if [ -d /run/systemd/system ]; then
        for package in $missing; do
            case $package in
            munge | slurmdbd | slurmctld | slurmd) units=$package ;;
            openssh-server) units='ssh.socket ssh.service' ;;
            *) continue ;;
            esac
            echo "Turning off the system service that $package brought"
            for unit in $units; do $sudo systemctl disable --now --quiet "$unit" || true; done
        done
    fi
fi

uv=.tools/uv/bin/uv
if [ ! -x $uv ]; then
    echo "Installing uv into .tools"
    "$PYTHON" -m venv --clear .tools/uv
    .tools/uv/bin/pip install --quiet --disable-pip-version-check "$(grep -o '^uv==[^ ]*' pins.txt)"
fi

stamp=$({ pwd; cat pins.txt pyproject.toml; } | cksum)
if [ "$(cat .venv/stamp 2>/dev/null)" != "$stamp" ]; then
    echo "Installing the Python packages of pins.txt into .venv"
    python=$("$PYTHON" -c 'import sys; print(sys.executable if sys.version_info >= (3, 11) else "3.11")')
    $uv venv --quiet --clear --python "$python" .venv
    $uv pip install --quiet --python .venv --compile-bytecode --requirement pins.txt --editable .
    echo "$stamp" >.venv/stamp
fi
