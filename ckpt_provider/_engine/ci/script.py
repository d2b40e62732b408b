"""The bash that a CI run executes. Every value in it is quoted, and the first failing step ends it."""

import shlex
from importlib import resources

from ckpt_provider._engine.ci.description import CiRun
from ckpt_provider._engine.operation import RESULT_MARK

REPOSITORY_FOLDER = "CKPT_REPOSITORY"
"""The variable in which a Slurm job gives the repository's whole path, if it is a folder on the cluster."""

_PROLOGUE = """set -euo pipefail
scratch=$(mktemp -d) step=checkout commit=''
python=$(command -v python3 || command -v python) || {{ echo 'ckpt: there is no Python on the PATH' >&2; exit 1; }}
finish() {{
    local status=$?
    "$python" "$scratch/plugin/ckpt_reporter.py" {mark} "$scratch" "$commit" "$step" || true
    cd / && rm -rf "$scratch" || true
    exit "$status"
}}
trap finish EXIT
trap 'exit 143' TERM
begin() {{ step=$1; echo "--- $step"; }}
mkdir "$scratch/plugin"
printf '%s' {reporter} > "$scratch/plugin/ckpt_reporter.py"
export GIT_TERMINAL_PROMPT=0 PYTHONUNBUFFERED=1
begin checkout"""

# What is installed for one run must not stay in a shared home folder, or in the site's Python.
_OWN_USER_SITE = 'export PYTHONUSERBASE="$scratch/user" PATH="$scratch/user/bin:$PATH"'
_OWN_VENV = r"""packages() { "$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }
outer=$(packages)
"$python" -m venv --system-site-packages "$scratch/venv"
export PATH="$scratch/venv/bin:$PATH" && python=$scratch/venv/bin/python
echo "$outer" > "$(packages)/outer.pth"
# pip writes no command for what the site already has, and the site's command would not see this environment.
for tool in pytest=pytest coverage=coverage torchrun=torch.distributed.run; do
    printf '#!/bin/sh\nexec python -m %s "$@"\n' "${tool#*=}" > "$scratch/venv/bin/${tool%=*}"
    chmod +x "$scratch/venv/bin/${tool%=*}"
done"""

_PLUGIN = """export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$scratch/plugin"
export PYTEST_PLUGINS="${PYTEST_PLUGINS:+$PYTEST_PLUGINS,}ckpt_reporter\""""

_COVERAGE = """if [[ $(compgen -G '.coverage.*' || true) ]]; then
    begin coverage
    if "$python" -c 'import coverage' 2>/dev/null; then
        "$python" -m coverage combine
        "$python" -m coverage json --fail-under=0 -o "$scratch/coverage.json"
        "$python" -m coverage report
    else
        echo "ckpt: no coverage report, since $python has no coverage module"
    fi
fi"""


def build(run: CiRun) -> str:
    reporter = resources.files("ckpt_provider._engine.ci").joinpath("reporter.py").read_text("utf-8")
    lines = [_PROLOGUE.format(mark=shlex.quote(RESULT_MARK), reporter=shlex.quote(reporter)), *_checkout(run)]
    if run.install:
        lines.append("begin install")
        lines += [_OWN_USER_SITE, *([] if run.image else [_OWN_VENV])] if run.backend == "slurm" else []
        lines += map(shlex.join, run.install)
    lines.append(_PLUGIN)
    for name, words in passes(run).items():
        lines += [f"begin {name}", f'CKPT_OUTCOMES="$scratch/{name}" {" ".join(map(_quoted, words))}']
        lines.append(f"[[ ! -e .coverage ]] || mv .coverage .coverage.{name}")  # the next pass would overwrite it
    return "\n".join([*lines, *([_COVERAGE] if run.coverage else []), "step=''\n"])


def _quoted(word: str) -> str:
    """A command that sets its own PYTHONPATH must still find our plugin."""
    return shlex.quote(word) + (':"$scratch/plugin"' if word.startswith("PYTHONPATH=") else "")


def passes(run: CiRun) -> dict[str, list[str]]:
    pytest = [*run.pytest_command, *run.pytest_args, *(["-m", run.pytest_markers] if run.pytest_markers else [])]
    commands = {"tests": [*run.runner, *pytest, *run.single_pass_args]}
    if run.launcher and run.gpu_num > 1:
        commands["distributed"] = [*(word.replace("{world_size}", str(run.gpu_num)) for word in run.launcher), *pytest]
    return commands


def _checkout(run: CiRun) -> list[str]:
    """A pull request wins over a commit, and a commit over a branch."""
    lines = [
        f"source={shlex.quote(run.repository)} && source=${{{REPOSITORY_FOLDER}:-$source}}",
        'git clone --quiet --no-checkout -- "$source" "$scratch/src"',
        'cd "$scratch/src"',
    ]
    ref = shlex.quote(
        f"refs/pull/{run.pr_number}/head" if run.pr_number else run.git_commit or run.git_branch or "HEAD"
    )
    fetch = f"git fetch --quiet origin {ref}; commit=$(git rev-parse 'FETCH_HEAD^{{commit}}')"
    if run.git_commit and not run.pr_number:  # only a clone can expand a short id; only a fetch finds a fork's
        fetch = f"commit=$(git rev-parse --quiet --verify {ref}'^{{commit}}') || {{ {fetch}; }}"
    return [
        *lines,
        fetch,
        'git -c advice.detachedHead=false checkout --quiet "$commit"',
        'echo "Testing $commit of $source"',
    ]
