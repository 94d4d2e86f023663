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
	touch $@
