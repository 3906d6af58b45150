PYTHON ?= python3
BIN := .venv/bin
SOURCES := setup.py $(wildcard src/*)
PYTEST_ARGS ?= -q -n auto
VARIANTS := test-oldest test-clang test-sanitized test-aarch64 test-free-threaded

.PHONY: build demo test lint docs bench test-install $(VARIANTS) clean

build: .venv/built

demo: build
	@$(BIN)/python examples/first_fit.py

test: lint
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest $(PYTEST_ARGS)

lint: build .venv/group-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint src/*
	$(BIN)/mypy

docs: build .venv/group-test
	PATH="$(BIN):$$PATH" mkdocs build --strict

# Rewrites docs/speed.md and its chart. ONLY="dense wide" reruns just those.
bench: build .venv/group-bench
	$(BIN)/python -m benchmarks $(ONLY)

# The wheel built from the sdist, in a clean environment. FROM="wheel sdist git" tries the other two routes as well.
test-install: .venv/group-test
	PYTHON=$(PYTHON) tests/install.sh $(FROM)

# The tests, on a build of its own. docs/building.md says what each needs.
test-free-threaded: PYTHON = python3.14t
$(VARIANTS): test-%:
	PYTHON=$(PYTHON) tests/variant.sh $* $(PYTEST_ARGS)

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
