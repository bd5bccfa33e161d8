PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint tools clean

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/oncoflow run demo --out out/demo
	@echo "To have the oncoflow command in this shell: source $(BIN)/activate"

test: install tools
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest $(PYTEST_ARGS)

# The real servers that the tests start. A test whose server is missing is skipped, except under CI.
tools:
	@if [ ! -x .tools/bin/minio ] && command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/.tools" --channel conda-forge minio-server; fi

# mypy does not follow setuptools' package-dir, so it reads a tree of links with the installed layout.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/oncoflow
	ln -s $(CURDIR)/oncoflow/* $(CURDIR)/components $(CURDIR)/pipelines $(CURDIR)/serving build/typed/oncoflow
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p oncoflow

clean:
	rm -rf build dist .mypy_cache .pytest_cache .ruff_cache .hypothesis
