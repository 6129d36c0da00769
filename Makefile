PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo setup setup-test setup-all lint test test-builds test-kernels test-slow test-faults bench validate docs

# Two setups at once would fight over apt's lock and .venv.
.NOTPARALLEL:

demo: setup
	$(BIN)/kpatch-lab run patches/fault-events --mutants

setup:
	@PYTHON='$(PYTHON)' sh scripts/setup.sh

setup-test:
	@PYTHON='$(PYTHON)' sh scripts/setup.sh --test

setup-all:
	@PYTHON='$(PYTHON)' sh scripts/setup.sh --all

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: setup-test lint
	$(BIN)/pytest tests/fast -m 'not builds' -n auto --maxprocesses 8 --dist loadfile -rfEs

# One more process than cores, since many of these wait for a guest or a worker.
test-builds: setup-test
	$(BIN)/pytest tests/kernels tests/fast -m 'builds or smoke' -n $$(($$(nproc) + 1)) --maxprocesses 4 --dist loadfile -rfEs --durations=20

test-kernels: setup-test
	$(BIN)/pytest tests/kernels -n auto --maxprocesses 4 --dist loadfile --durations=5

# The demo, bench and work trees; other bases, configs, architectures and compilers. A second attempt starts at the test that stopped.
test-slow: setup-all
	$(BIN)/pytest tests/slow --stepwise

test-faults: setup-test
	$(BIN)/pytest tests/fast/core/test_faults.py tests/slow/test_kernel_faults.py tests/slow/test_endurance.py -rs

docs: setup
	$(BIN)/python scripts/write_reference.py

# It takes over an hour on two cores.
bench:
	@PYTHON='$(PYTHON)' sh scripts/setup.sh --bench
	$(BIN)/python benchmarks/beside_peer.py
	$(BIN)/python benchmarks/cost_trials.py

# A gate judges all that `run` does. The model's own checks follow a series that requires it,
# whose base is the kernel that they need.
validate: setup-all
	$(BIN)/kpatch-lab gate patches/fault-events --mutants --arch x86_64 --arch arm64
	$(BIN)/kpatch-lab gate patches/pebs-iregs --mutants
	$(BIN)/pytest patches/pmu-model
	$(BIN)/kpatch-lab gate patches/arch-pebs-buffer --mutants
	$(BIN)/kpatch-lab gate patches/branch-snapshot --mutants
	$(BIN)/kpatch-lab gate patches/s390-backchain --mutants
	$(BIN)/pytest tests/slow/test_architectures.py -k 'exec or inspect'
