# Each target builds .venv first if it has to.
PYTHON ?= python3
# One of PyTorch's own builds, such as cpu or cu130. By default, the one on PyPI.
TORCH_BUILD ?=

BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: app test test-all lint install install-dev

app: install
	$(BIN)/python app.py

test: install-dev
	$(PYTEST) -m "not slow"

test-all: test
	$(PYTEST) -m slow

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo --no-cache
	$(BIN)/mypy

install: .venv/installed
install-dev: .venv/installed-dev

.venv/installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"czsl needs Python 3.11 or newer: name one, as in make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
ifneq ($(TORCH_BUILD),)
	$(BIN)/pip install torch torchvision --index-url https://download.pytorch.org/whl/$(TORCH_BUILD)
endif
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -e '.[dev]'
	touch $@
