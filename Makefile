PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo setup lint test test-kernels validate

demo: setup
	$(BIN)/kpatch-lab run patches/fault-events --mutants

setup:
	@PYTHON='$(PYTHON)' sh scripts/setup.sh

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest tests/fast

test-kernels: setup
	$(BIN)/pytest tests/kernels --durations=5

# Stored kernels make a second attempt go on from where the first one stopped.
validate: setup
	$(BIN)/kpatch-lab run patches/fault-events --mutants
	$(BIN)/pytest patches/pmu-model
	$(BIN)/kpatch-lab run patches/pebs-iregs --mutants
	$(BIN)/kpatch-lab run patches/arch-pebs-buffer --mutants
	$(BIN)/kpatch-lab run patches/branch-snapshot --mutants
