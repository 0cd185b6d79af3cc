PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest/bin

.PHONY: demo test test-slow test-lowest lint docs benchmark figures

demo: $(VENV)/.runtime
	$(BIN)/mcjax demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal -m 'not slow' $(TESTS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal -m slow $(TESTS)

# The tests that lean most on other libraries, with the lowest versions that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	$(LOWEST)/python -m pip install -q uv
	$(LOWEST)/uv pip install -q --python $(LOWEST)/python --resolution lowest-direct -e '.[test]'
	$(LOWEST)/pytest -q -n auto --dist worksteal --disable-warnings -k 'not 1e5_nodes' \
		tests/cli tests/io tests/plot tests/stats tests/engine/test_results.py \
		tests/experiments/test_batches.py tests/theory/test_markov.py

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright --pythonpath $(BIN)/python

docs: $(VENV)/.docs
	mkdir -p build/pages
	ln -sf $(addprefix ../../,README.md CHANGELOG.md docs examples figures) build/pages
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "Open build/site/index.html"

figures: $(VENV)/.runtime
	$(BIN)/python scripts/make_figures.py $(FIGURES)

benchmark: $(VENV)/.dev
	$(BIN)/python scripts/benchmark.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"mcjax needs Python 3.11 or newer: run make PYTHON=/path/to/python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ $(VENV)/.runtime

$(VENV)/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[docs]'
	touch $@ $(VENV)/.runtime
