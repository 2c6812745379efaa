PYTHON ?= python3
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := .venv/$(SCRIPTS)
LOWEST ?= .venv-lowest
TEST_OPTIONS ?= -n auto

.PHONY: demo test test-lowest lint wheel-check gpu-check generated

demo: .venv/ready
	$(BIN)/burstsr demo

test: .venv/ready
	$(BIN)/pytest $(TEST_OPTIONS)

# On the oldest Python that pyproject.toml allows, as old releases have no wheels for a new one.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	$(PYTHON) tools/lowest_versions.py > $(LOWEST)/constraints.txt
	$(LOWEST)/$(SCRIPTS)/python -m pip install --quiet --constraint $(LOWEST)/constraints.txt --editable ".[dev]"
	$(LOWEST)/$(SCRIPTS)/pytest $(TEST_OPTIONS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: .venv/ready
	$(BIN)/python tools/check_wheel.py

# GPU_CHECK_OPTIONS="--device cuda:1" picks the device.
gpu-check: .venv/ready
	$(BIN)/python tools/gpu_check.py $(GPU_CHECK_OPTIONS)

# completions/ and docs/commands.md
generated: .venv/ready
	$(BIN)/python tools/generate.py

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
