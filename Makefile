PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run all test lint install

run: install
	dvc repro

all: install
	recency build
	recency report

test: install
	pytest -n 2

lint: install
	ruff check .
	ruff format --check .
	mypy

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# On all cores, unlike pip. Some packages ship files that do not compile.
	.venv/bin/python -m compileall -qq -j 0 .venv/lib >/dev/null 2>&1 || true
	touch $@
