PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest
NEWEST := .venv/newest

.PHONY: demo test test-quick test-lowest test-newest environments lint schema bench

demo: .venv/installed
	$(BIN)/recon run pipelines/demo.toml

test: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist worksteal --durations 10

test-quick: .venv/installed-dev
	$(BIN)/python -m tests.quick -n 2

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/python -m tests.quick

test-newest: $(NEWEST)/installed
	$(NEWEST)/bin/python -m tests.quick

environments: $(LOWEST)/installed $(NEWEST)/installed

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schema: .venv/installed
	$(BIN)/recon schema > recon/jobs/job.schema.json

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.race

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/installed

# The lowest version of each dependency that pyproject.toml allows, extras included. These are pinned before the tests'
# own tools are added, so that a tool which needs a later version is an error, and cannot quietly bring it in.
$(LOWEST)/installed: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps --extra all pyproject.toml > $(LOWEST)/floors.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/floors.txt --editable '.[test]'
	touch $@

# The newest Python that conda-forge has, with the newest dependencies.
$(NEWEST)/installed: .venv/installed-dev
	rm -rf $(NEWEST)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(NEWEST)" --override-channels --channel conda-forge python
	$(BIN)/uv pip install --quiet --python $(NEWEST) --editable '.[test]'
	touch $@
