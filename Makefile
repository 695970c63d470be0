PYTHON ?= python3
PROFILE ?= quick
BIN := .venv/bin

.PHONY: book test test-published bench lint lab setup requirements

book: setup
	$(BIN)/ncore build --profile $(PROFILE) $(ARGS)

test: setup
	$(BIN)/pytest -n 2 $(ARGS)

# Needs a built book, and Chromium on PATH or in $CHROMIUM.
test-published: setup
	$(BIN)/pytest -n 2 --dist loadfile tests/published $(ARGS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lab: setup
	$(BIN)/jupyter lab notebooks

setup: .venv/.installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.installed: requirements.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirement requirements.txt --editable .
	touch $@

# Pins whatever pyproject.toml has gained; ARGS=--upgrade moves the other pins too.
requirements: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make requirements" --output-file requirements.txt $(ARGS)
