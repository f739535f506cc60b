PYTHON ?= python3
BIN := .venv/bin
CUDA_EXTRA ?= $(shell $(PYTHON) tools/cuda_extra.py)
CUDA_EXTRA := $(CUDA_EXTRA)
# The tests compile the kernels, which needs an extra but no GPU. NVIDIA has no wheels for macOS.
TEST_EXTRA := $(or $(CUDA_EXTRA),$(if $(filter Linux,$(shell uname)),cuda13))
COMMA := ,

.PHONY: lab test test-fast test-slurm lint

lab: .venv/installed-lab-$(CUDA_EXTRA)
	$(BIN)/gpuexplorer lab $(ARGS)

test: lint
	$(BIN)/pytest $(ARGS)

test-fast: .venv/installed-dev-$(TEST_EXTRA)
	$(BIN)/pytest -m fast -n auto $(ARGS)

test-slurm: .venv/installed-dev-$(TEST_EXTRA)
	bash .ci/slurm $(BIN)/pytest tests/slurm $(ARGS)

lint: .venv/installed-dev-$(TEST_EXTRA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/installed-lab-$(CUDA_EXTRA): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.$(if $(CUDA_EXTRA),[$(CUDA_EXTRA)])'
	touch $@

.venv/installed-dev-$(TEST_EXTRA): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.[dev$(if $(TEST_EXTRA),$(COMMA)$(TEST_EXTRA))]'
	touch $@
