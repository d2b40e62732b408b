# More than there are cores, since most tests wait for Slurm or Airflow.
WORKERS ?= 6
BIN := .venv/bin
export AWS_EC2_METADATA_DISABLED := true

.PHONY: bench demo demo-ui test test-fast test-faults test-install test-life test-sites test-slurm-24 test-trainers test-versions lint venv setup tools pins

demo: setup
	$(BIN)/ckpt demo

demo-ui: setup
	$(BIN)/ckpt demo --ui

test: lint tools
	$(BIN)/pytest -n $(WORKERS) $(PYTEST_ARGS)

test-fast: lint
	$(BIN)/pytest -n auto -m "not service and not crashes and not slow" $(PYTEST_ARGS)

test-faults: tools
	$(BIN)/pytest -n 3 tests/faults tests/arrays/test_work_stealing.py -m "slow or not slow" $(PYTEST_ARGS)

test-install: setup
	$(BIN)/pytest tests/install/other_ways.py $(PYTEST_ARGS)

test-sites:
	@sh scripts/setup.sh --sites
	$(BIN)/python scripts/conda_tools.py apptainer
	sh scripts/guest_image.sh
	$(BIN)/pytest tests/sites -o python_files="on_*.py" $(PYTEST_ARGS)

test-life: tools
	$(BIN)/pytest tests/e2e/life_without_s3.py $(PYTEST_ARGS)

test-slurm-24: tools
	WORKERS=$(WORKERS) sh scripts/slurm_24.sh $(PYTEST_ARGS)

test-versions: tools
	$(BIN)/python scripts/conda_tools.py redis
	$(BIN)/pytest -n 2 tests/versions/each_version.py tests/versions/deployments.py $(PYTEST_ARGS)

test-trainers: setup .tools/trainers/stamp
	$(BIN)/pytest tests/trainers/real_libraries.py $(PYTEST_ARGS)

.tools/trainers/stamp: tests/trainers/requirements.txt | setup
	$(BIN)/python -m venv .tools/trainers
	.tools/trainers/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

.tools/hyperqueue/stamp: | setup
	$(BIN)/python -m venv .tools/hyperqueue
	.tools/hyperqueue/bin/pip install --quiet --disable-pip-version-check hyperqueue==0.27.0
	touch $@

bench: tools .tools/hyperqueue/stamp
	$(BIN)/pytest -s tests/benchmarks -o python_files="bench_*.py" $(PYTEST_ARGS)
	CKPT_BENCH=1 $(BIN)/pytest -s tests/ui -k "100000_tiles or 10000_checkpoints or 500_folders"

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

venv:
	@sh scripts/setup.sh --python-only

setup:
	@sh scripts/setup.sh

tools: setup
	@sh scripts/setup.sh --browser
	$(BIN)/python scripts/conda_tools.py

pins: setup
	.tools/uv/bin/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--upgrade --no-header --no-annotate --quiet --output-file pins.txt
