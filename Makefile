# The first Python here that is 3.12 or later. To choose: make install PYTHON=/path/to/python
PYTHON ?= $(shell for name in python3.12 python3.13 python3.14 python3 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$name && break; done)
UV := $(shell command -v uv)
BIN := .venv/bin
PIP := $(if $(UV),"$(UV)" pip install --python $(BIN)/python,$(BIN)/python -m pip install) $(PIP_FLAGS)
NO_PYTHON := No Python 3.12 or later was found. Install one, or run: make PYTHON=/path/to/python
VENV = $(if $(UV),"$(UV)" venv --seed --allow-existing --python $(or $(PYTHON),3.12),$(or $(PYTHON),$(error $(NO_PYTHON))) -m venv)
LOWEST := .venv-lowest
# To choose tests: make test TESTS=tests/controller
PYTEST = -m pytest --numprocesses 2 --dist loadfile --durations 25 $(TESTS)

.PHONY: install demo test test-quick test-wheel test-lowest lint pins

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	$(VENV) .venv
	$(PIP) --quiet --requirement requirements.txt
	$(PIP) --quiet --no-deps --editable .
	touch $@

demo: install
	mkdir -p runs
	$(BIN)/mjx-insert show bottling --out runs/bottling.png
	$(BIN)/mjx-insert train bottling --out runs/bottling --resume
	$(BIN)/mjx-insert report runs/bottling

test: install
	$(BIN)/python $(PYTEST)

test-quick: install
	$(BIN)/python $(PYTEST) -m "not slow"

# What a new user gets: the wheel, plain pip and no pins, with no checkout and no cache in reach.
test-wheel:
	set -eu; unset PYTHONPATH; \
	folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; trap 'exit 130' HUP INT TERM; \
	$(VENV) "$$folder/venv"; \
	cd "$$folder"; \
	venv/bin/python -m pip wheel --quiet --no-deps "$(CURDIR)"; \
	venv/bin/python -m pip install --quiet --no-compile mjx_insert-*.whl; \
	venv/bin/python -m pip freeze | xargs; \
	export XDG_CACHE_HOME="$$folder/cache"; \
	venv/bin/mjx-insert train conveyor --engine fused --out run; \
	venv/bin/mjx-insert export run --out deploy; \
	venv/bin/python -c 'from mjx_insert import load_flax_controller; load_flax_controller("run")'

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python $(PYTEST)

# Only uv can resolve to the lowest versions. It keeps any that is installed, so begin afresh.
$(LOWEST)/.installed: pyproject.toml
	rm -rf $(LOWEST)
	$(VENV) $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet 'uv>=0.13,<1'
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST)/bin/python --resolution lowest-direct \
		--editable '.[baselines,dev,examples,ur]'
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pins: install
	$(BIN)/python -m pip install --upgrade --upgrade-strategy eager --editable '.[baselines,dev,examples,ur]'
	{ head -n 1 requirements.txt; $(BIN)/python -m pip freeze --exclude-editable; } > .venv/pins
	mv .venv/pins requirements.txt
