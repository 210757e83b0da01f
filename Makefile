PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# cython-lint looks for pycodestyle there.
export PATH := $(abspath $(BIN)):$(PATH)
BUILD_INPUTS := pyproject.toml setup.py $(wildcard pyx/*)

.PHONY: test lint abi clean

test: lint
	$(BIN)/python -m pytest -q

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint pyx/*
	$(BIN)/mypy

abi: $(VENV)/installed
	tools/check_headers.sh $(BIN)/python

$(VENV)/installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

clean:
	rm -rf $(VENV) build dist *.egg-info autotuned/_native/*.so
