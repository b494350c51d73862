# Each target sets up what it needs, in .venv. Python 3.11 or later must be on the PATH.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow benchmarks

demo: .venv/.example
	$(BIN)/dlvpm example --out runs/lung
	$(BIN)/dlvpm run runs/lung/job.yaml --out runs/demo --workers 2 --overwrite

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: .venv/.dev
	$(BIN)/pytest -m slow

benchmarks: .venv/.benchmarks
	$(BIN)/python benchmarks/all.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that the demo does not wait for the test tools.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
