VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
CHECK_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")'

.PHONY: run test lint docs

run: .venv/installed
	$(BIN)/torchvis measure

# A process per core is faster than threads for many small tests.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed-dev
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

# A missing .venv, or one of another Python version, is rebuilt.
ifneq ($(shell $(BIN)/python $(CHECK_VERSION) 2>/dev/null && echo valid),valid)
.PHONY: .venv/pyvenv.cfg
endif

.venv/pyvenv.cfg:
	@$(PYTHON) $(CHECK_VERSION) 2>/dev/null || { echo "Python $(VERSION) is required: run \
	'uv python install $(VERSION)' or 'pyenv install $(VERSION)', or pass PYTHON=PATH" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed
