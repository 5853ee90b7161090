PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint types bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.with-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@

test: .venv/.with-dev
	$(BIN)/python -m pytest -n 2

lint: types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: .venv/.with-dev
	.ci/types
