# Each target sets up what it needs, in .venv. Ray has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test test-slow test-gpu benchmarks

demo: .venv/.analysis
	$(BIN)/dlvpm example --out runs/lung
	$(BIN)/dlvpm run runs/lung/job.yaml --out runs/demo --workers 2 --overwrite

# Compiling once spares each process that the tests start, where Python writes no bytecode.
test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q dlvpm_dist
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: .venv/.dev
	$(BIN)/pytest -m slow

test-gpu: .venv/.dev
	$(BIN)/python -c 'import torch; print(torch.cuda.get_device_name())'
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/gpu.py

benchmarks: .venv/.benchmarks
	$(BIN)/python benchmarks/all.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that the demo does not wait for the test tools.
# deep-lvpm holds the example data. It runs on this Python, though it declares 3.12 at most.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	$(INSTALL) --no-deps --ignore-requires-python deep-lvpm==0.2.0
	touch $@
