PYTHON ?= python3
BIN := .venv/bin
SOURCES := setup.py $(wildcard src/*)

.PHONY: build demo test lint bench test-install test-oldest test-sanitized clean

build: .venv/built

demo: build
	@$(BIN)/python examples/first_fit.py

test: lint
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto

lint: build .venv/group-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint src/*
	$(BIN)/mypy

# Rewrites docs/speed.md and its chart. ONLY="dense wide" reruns just those.
bench: build .venv/group-bench
	$(BIN)/python -m benchmarks $(ONLY)

# The wheel built from the sdist, in a clean environment. FROM="wheel sdist git" tries the other two routes as well.
test-install: .venv/group-test
	PYTHON=$(PYTHON) tests/install.sh $(FROM)

# The oldest NumPy and SciPy that pyproject.toml declares.
test-oldest:
	PYTHON=$(PYTHON) tests/variant.sh "numpy==2.0.0 scipy==1.14.0"

# Bounds checks and AddressSanitizer; this needs GCC.
test-sanitized:
	GLMFAST_SANITIZE=1 PYTHON=$(PYTHON) tests/variant.sh

clean:
	rm -rf .venv build dist *.egg-info glmfast/_native/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: $(SOURCES) pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	$(BIN)/python -m compileall -q glmfast
	@touch $@

.venv/group-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q --group $*
	@touch $@
