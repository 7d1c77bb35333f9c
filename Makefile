# Each target installs what it needs, under .venv and .tools.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
HERMES := 'hermes-agent[anthropic]==0.19.0'
# The tests start Python very many times, and each start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-real lint benchmark clean

demo: .venv/installed
	$(BIN)/tachograph demo

test: .venv/dev-installed .tools/hermes/installed
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-real: .venv/dev-installed .tools/hermes/installed
	PYTHON=$(PYTHON) bash tests/real/install.sh
	$(BIN)/pytest -m real -n 3 --dist loadgroup $(ARGS)
	$(BIN)/pytest --store postgresql -n 4 --dist worksteal $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

# Installs the peers under .tools. Run nothing else meanwhile.
benchmark: .venv/dev-installed
	$(BIN)/python -m benchmarks.overhead $(ARGS)

clean:
	rm -rf .venv .tools

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@

# Hermes pins its dependencies, so it gets an environment of its own.
.tools/hermes/installed:
	$(PYTHON) -m venv .tools/hermes
	.tools/hermes/bin/python $(INSTALL) $(HERMES)
	touch $@
