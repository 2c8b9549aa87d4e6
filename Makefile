# Every target sets up the virtual environment that it needs.
PYTHON ?= python3
PINNED_TORCH := 2.13.0
NEWEST_TORCH := 2.16.0
TORCH ?= $(PINNED_TORCH)
WORKERS ?= 2

# Another version of torch gets an environment of its own, as in `make test TORCH=2.14.1`.
ifeq ($(TORCH),$(PINNED_TORCH))
VENV ?= .venv
EXTRA := dev
else
VENV ?= .venv-torch-$(TORCH)
EXTRA := $(if $(filter $(NEWEST_TORCH),$(TORCH)),newest,test)
endif
BIN := $(VENV)/bin
HAS_TORCH := $(VENV)/.torch-$(TORCH)
READY := $(VENV)/.installed
BENCHMARKS = $(filter-out _% accuracy,$(basename $(notdir $(shell grep -ls __main__ tests/benchmarks/*.py))))

.PHONY: help setup demo test test-newest test-all lint bench accuracy cuda-tables

help:
	@echo "make demo      find the largest batch of a 1B Llama that trains on an H100"
	@echo "make test      run the tests; ARGS=tests/cli picks some, TORCH=2.14.1 another torch"
	@echo "make test-newest  run them on torch $(NEWEST_TORCH) and Python 3.14"
	@echo "make test-all  run them with 32 variations of each call, not 4"
	@echo "make lint      ruff, mypy --strict and the import layers"
	@echo "make bench     run every benchmark"
	@echo "make accuracy  hold the rules and FakeTensor against eager; ARGS=conv picks overloads and lists their misses"
	@echo "make cuda-tables  record the CUDA tables again, by a dry run of the CUDA build"

setup: $(READY)

# torch goes in first and by its exact version, or pip would fetch the newest build to meet the project's range.
$(HAS_TORCH):
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet torch==$(TORCH)
	touch $@

$(READY): $(HAS_TORCH) pyproject.toml
	$(BIN)/python -m pip install --quiet torch==$(TORCH) --editable '.[$(EXTRA)]'
	touch $@

demo: $(READY)
	mkdir -p build/demo
	$(BIN)/meta-kernels docs/models.py:llama --input 'int64[B,S]' --gpu H100 --train --autocast bf16 \
		--at S=4096 --largest B --html build/demo/llama.html
	@echo "The same report as a page, with charts: build/demo/llama.html"

test: $(READY)
	$(BIN)/python -m pytest -q -n $(WORKERS) $(ARGS)

# Where the PATH has no Python 3.14 that runs, micromamba installs conda-forge's.
CONDA_PYTHON := .venv-python-3.14/bin/python
NEWEST_PYTHON ?= $(shell python3.14 -c '' 2>/dev/null && echo python3.14 || echo $(CONDA_PYTHON))

$(CONDA_PYTHON):
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-python-3.14 --channel conda-forge python=3.14

test-newest: $(filter $(CONDA_PYTHON),$(NEWEST_PYTHON))
	$(MAKE) test TORCH=$(NEWEST_TORCH) PYTHON=$(NEWEST_PYTHON)

test-all: $(READY)
	TEST_VARIATIONS=32 $(BIN)/python -m pytest -q -n $(WORKERS) $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	@set -e; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python -m tests.benchmarks.$$name; done

accuracy: $(READY)
	$(BIN)/python -m tests.benchmarks.accuracy $(ARGS)

# Three signs ask for the CUDA build, and not for one with a local version such as +cpu.
CUDA_VENV ?= .venv-cuda-$(TORCH)
DRY_RUN := PYTHONPATH=. tests/cuda/dry_run/run $(CUDA_VENV)/bin/python

$(CUDA_VENV)/.installed: pyproject.toml
	test -x $(CUDA_VENV)/bin/pip || $(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/python -m pip install --quiet torch===$(TORCH) --editable '.[test]'
	touch $@

cuda-tables: $(CUDA_VENV)/.installed
	$(DRY_RUN) -m tests.cuda.record dry-run
	$(DRY_RUN) -m tests.cuda.record_limits
	set -e; for gpu in T4 A100 L40S H100 B200 B300 RTX5090; do \
		DRY_RUN_GPU=$$gpu $(DRY_RUN) -m tests.cuda.programs.record $$gpu; done
	set -e; for name in foreach costs; do $(DRY_RUN) -m tests.$$name.record; done
ifeq ($(TORCH),$(PINNED_TORCH))
	$(DRY_RUN) -m tests.device.cuda_programs dry-run
	$(DRY_RUN) -m tests.device.cuda_families dry-run
	$(DRY_RUN) -m tests.compile_backend.record
endif
