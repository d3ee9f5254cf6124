PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test fuzz lint install constraints

demo: .venv/.base  ## Compare the policies on the city preset, and write a report
	$(BIN)/wayside compare city

test: install  ## Run the tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --quiet

fuzz: install  ## Run the tests with new and more random examples
	OMP_NUM_THREADS=1 $(BIN)/pytest --hypothesis-profile fuzz --numprocesses auto --dist loadfile -q

lint: install  ## Check style, types and import layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.dev  ## Install every extra and the development tools

constraints: install  ## Pin what is installed now
	$(BIN)/python -m pip list --format freeze --exclude wayside --exclude pip \
		| sed 's/+cpu$$//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch .venv/.base $@
