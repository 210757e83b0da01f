PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# cython-lint looks for pycodestyle there.
export PATH := $(abspath $(BIN)):$(PATH)
BUILD_INPUTS := pyproject.toml setup.py $(wildcard pyx/*)
DEMO_VENV := .venv-demo
# cu12 or cu13 where there is an NVIDIA GPU, by the newest CUDA that its driver runs.
GPU_EXTRA = $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' \
	| awk '{ print ($$1 < 13 ? ",cu12" : ",cu13"); exit }')

.PHONY: test lint abi miopen kernels demo clean

test: lint
	$(BIN)/python -m pytest -q -n 2

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint pyx/*
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

abi: $(VENV)/installed
	tools/check_headers.sh $(BIN)/python

miopen: $(VENV)/installed
	tests/rocm/real/run.sh $(BIN)/python

# The second run uses NVRTC 12, since a copy that the process has loaded comes first.
kernels: $(VENV)/installed
	$(BIN)/python -m tools.compile_kernels
	$(BIN)/pip install -q --no-deps --upgrade --target build/nvrtc12 'nvidia-cuda-nvrtc-cu12==12.8.*'
	LD_PRELOAD=$(abspath build/nvrtc12/nvidia/cuda_nvrtc/lib/libnvrtc.so.12) $(BIN)/python -m tools.compile_kernels

demo: $(DEMO_VENV)/installed
	@$(DEMO_VENV)/bin/python -m tools.demo
	@echo "The command is in $(DEMO_VENV)/bin."

$(DEMO_VENV)/installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(DEMO_VENV)
	$(DEMO_VENV)/bin/pip install -q -e '.[cpu$(GPU_EXTRA)]'
	touch $@

$(VENV)/installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

clean:
	rm -rf $(VENV) $(DEMO_VENV) build dist *.egg-info autotuned/_native/*.so
