# An environment keeps the Python that it was made with.
PYTHON ?= $(or $(wildcard .venv/bin/python),python3)
# Recipes name their programs in full, since Apple's make 3.81 does not search an exported PATH.
# The stages that DVC starts do.
BIN = .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

PIP = $(BIN)/pip install --quiet --no-compile
PINNED := $(shell sed -n 's/^torch==//p' constraints.txt)
INSTALLED := $(patsubst torch-%.dist-info,%,$(notdir \
    $(wildcard .venv/lib/python*/site-packages/torch-*.dist-info)))
INSTALLED_BUILD := $(or $(word 2,$(subst +, ,$(INSTALLED))),default)

# The build of torch: default, cpu (2.7 GB less on Linux), or one for another CUDA, such as cu126.
# Naming one switches .venv to it, and naming none keeps what is there. A Mac has just the one.
TORCH ?= $(INSTALLED_BUILD)
BUILD := $(if $(filter cpu-Darwin,$(TORCH)-$(shell uname)),default,$(TORCH))
ifneq ($(BUILD),$(INSTALLED_BUILD))
$(if $(filter cpu default cu1%,$(BUILD)),,$(error TORCH should be default, cpu or like cu126))
.PHONY: .venv/installed
endif

.PHONY: run all replicate test test-long lint gpu-check install

run: install
	@# DVC would list every finished stage once more. The stages speak for themselves.
	$(BIN)/dvc repro --quiet || { echo 'If no cause is given above, `dvc repro` gives it.'; exit 1; }

all: run
	$(BIN)/recency build
	$(BIN)/recency report

replicate: install
	$(BIN)/dvc exp run -S model=learned-cpu

# The tests are written for a CPU, and must pass beside a GPU that this build of torch cannot use.
test: install
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest -n 2 -m 'not long'

test-long: install
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest -n 2 -m long

gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) tools/check_platform.py
	$(PYTHON) -m venv .venv
ifneq ($(BUILD),default)
	@# From pip's own sources if they have that build; otherwise uv knows where PyTorch keeps it.
	$(PIP) --no-deps 'torch==$(PINNED)+$(BUILD)' 2>/dev/null || { $(PIP) uv && $(BIN)/uv pip install \
	    --quiet --python .venv --no-deps --torch-backend $(BUILD) 'torch==$(PINNED)+$(BUILD)'; }
else ifneq ($(INSTALLED_BUILD),default)
	$(PIP) --no-deps 'torch===$(PINNED)'
endif
	@rm -f $@
ifneq ($(BUILD),$(INSTALLED_BUILD))
	@# The libraries of two CUDA versions share folders. The next step installs the right ones.
	old=$$(ls .venv/lib/python*/site-packages | sed -En 's/^((nvidia_|cuda_|triton)[^-]*)-.*dist-info/\1/p'); \
	    [ -z "$$old" ] || $(BIN)/pip uninstall --quiet --yes $$old
endif
	$(PIP) --constraint constraints.txt --editable '.[dev]'
ifneq ($(PYTHONDONTWRITEBYTECODE),)
	@# Otherwise every stage would compile torch again. Some packages' files do not compile.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib >/dev/null 2>&1 || true
endif
	touch $@
