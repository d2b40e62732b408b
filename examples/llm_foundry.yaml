# Defaults for ci_tests that test LLM Foundry. Name this file in [ckpt] ci_tests_defaults.
repository: mosaicml/llm-foundry
install: pip install --upgrade --user .[all]
pytest_command: coverage run -m pytest
pytest_args: -v --durations=20
single_pass_args: --codeblocks
# The project's `make test` and `make test-dist`, spelled out, since make would hand the markers to a shell.
runner: env LOCAL_WORLD_SIZE=1 python3 -m
launcher: python3 -m composer.cli.launcher -n {world_size} --master_port 26000 -m
