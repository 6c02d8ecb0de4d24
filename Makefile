PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable

# Taken as typed, and passed in the environment, so that no shell reads the folder's name.
override DATA := $(value DATA)
export DATA

.PHONY: demo test lint

demo: .venv/installed
	PATH="$$PWD/$(BIN):$$PATH" bash launch/demo.sh

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# mypy finds the package through a link, whatever the checkout is called.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typed && ln -sfn ../.. .venv/typed/shardtune
	cd .venv/typed && for platform in linux win32; do \
		../bin/mypy --config-file shardtune/pyproject.toml --package shardtune \
			--platform $$platform --cache-dir cache-$$platform || exit; done

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[dev]'
	touch $@
