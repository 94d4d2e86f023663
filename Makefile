PYTHON ?= python3
# TORCH=cpu leaves out 2.7 GB of CUDA wheels on Linux.
TORCH ?= default
export PATH := $(CURDIR)/.venv/bin:$(PATH)

PIP = .venv/bin/pip install --quiet --no-compile
PINNED_TORCH = $(shell grep '^torch==' constraints.txt)

.PHONY: run all replicate test lint gpu-check install

run: install
	dvc repro

all: run
	recency build
	recency report

replicate: install
	dvc exp run -S model=entities-cpu
	recency report

test: install
	pytest -n 2

gpu-check: install
	python benchmarks/gpu_check.py

lint: install
	ruff check .
	ruff format --check .
	lint-imports --no-cache --no-logo
	mypy

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(if $(filter cpu default,$(TORCH)),,$(error TORCH should be cpu or default))
	@$(PYTHON) tools/check_platform.py
	$(PYTHON) -m venv .venv
ifeq ($(TORCH)-$(shell uname),cpu-Linux)
	@# From pip's own sources if they have that build; otherwise uv knows where PyTorch keeps it.
	$(PIP) --no-deps '$(PINNED_TORCH)+cpu' 2>/dev/null || { $(PIP) uv && .venv/bin/uv pip install \
	    --quiet --python .venv --no-deps --torch-backend cpu '$(PINNED_TORCH)'; }
endif
	$(PIP) --constraint constraints.txt --editable '.[dev]'
ifneq ($(PYTHONDONTWRITEBYTECODE),)
	@# Otherwise every stage would compile torch again. Some packages' files do not compile.
	.venv/bin/python -m compileall -qq -j 0 .venv/lib >/dev/null 2>&1 || true
endif
	touch $@
