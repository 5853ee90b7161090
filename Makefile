PYTHON ?= python3
BIN := .venv/bin

# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench

demo: .venv/.with-core
	$(BIN)/querymill run queries/sample.txt -o build/demo -p sandbox
	$(BIN)/querymill sql build/demo "SELECT query, title AS first_hit FROM queries JOIN results USING (query_id) WHERE rank = 1 ORDER BY lower(query) LIMIT 12"

# The large servers come last and one at a time, as each takes a core to itself.
test: .venv/.with-dev
	$(BIN)/python -m pytest -n 3 --dist worksteal --ignore tests/servers
	$(BIN)/python -m pytest tests/servers

lint: .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	.ci/types

# Every figure in the docs. It needs nginx, redis-server and npm, and a quiet machine for about an hour.
# AGAINST=PYTHON names the interpreter of another installation of querymill to compare with.
# The page figures also need ARTICLES=FOLDER and KINDS=FOLDER; pages.py and pages_kinds.py say what goes in them.
# Those for --pick need SITES=FILE, which pick.py describes.
bench: .venv/.with-dev .venv/.with-bench
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/scale.py $(if $(AGAINST),--against $(AGAINST))
	$(BIN)/python benchmarks/limits.py sockets virtual diagnosis --seed 100
	$(BIN)/python benchmarks/limits.py worlds --seed 4000 --runs 10
	$(BIN)/python benchmarks/sharing.py
	$(BIN)/python benchmarks/similar.py
	$(BIN)/python benchmarks/queues.py rate
	$(BIN)/python benchmarks/queues.py kills 12
	$(BIN)/python benchmarks/clusters.py 100000 3
	$(BIN)/python benchmarks/export.py
	$(BIN)/python benchmarks/report.py
ifdef SITES
	$(BIN)/python benchmarks/pick.py $(SITES)
	$(BIN)/python benchmarks/pick_scale.py $(SITES)
endif
ifdef ARTICLES
	$(BIN)/python benchmarks/pages.py $(ARTICLES)
	$(if $(KINDS),$(BIN)/python benchmarks/pages_kinds.py $(KINDS))
	$(BIN)/python benchmarks/pages_scale.py cpu $(ARTICLES)
else
	@echo "The page figures were left out: set ARTICLES=FOLDER."
endif

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.with-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@
