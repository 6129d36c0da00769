PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo setup lint test test-kernels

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
