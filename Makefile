# The first Python here that is 3.12 or later. To choose: make install PYTHON=/path/to/python
PYTHON ?= $(shell for name in python3.12 python3.13 python3.14 python3 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$name && break; done)
UV := $(shell command -v uv)
BIN := .venv/bin
PIP := $(if $(UV),"$(UV)" pip install --python $(BIN)/python,$(BIN)/python -m pip install) $(PIP_FLAGS)

.PHONY: install demo test test-all lint pins

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
ifneq ($(UV),)
	"$(UV)" venv --seed --allow-existing --python $(or $(PYTHON),3.12) .venv
else
	$(if $(PYTHON),,$(error No Python 3.12 or later was found. Install one, or run: make PYTHON=/path/to/python))
	$(PYTHON) -m venv .venv
endif
	$(PIP) --quiet --requirement requirements.txt
	$(PIP) --quiet --no-deps --editable .
	touch $@

demo: install
	$(BIN)/mjx-insert train conveyor --out runs/conveyor --resume
	$(BIN)/mjx-insert report runs/conveyor

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m "not slow"

test-all: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pins: install
	$(BIN)/python -m pip install --upgrade --upgrade-strategy eager --editable '.[baselines,dev]'
	{ head -n 1 requirements.txt; $(BIN)/python -m pip freeze --exclude-editable; } > .venv/pins
	mv .venv/pins requirements.txt
