# The interpreter of .python-version if it is installed, else python3. The lookup runs outside this directory, where a
# pyenv shim does not fail on a missing version.
PYTHON ?= $(shell for name in python$$(cat .python-version) python3; do \
	for directory in . /; do (cd $$directory && $$name -c 'import sys; print(sys.executable)') 2>/dev/null && exit; done; done)
LATEST_PYTHON ?= python3.15
BIN := .venv/bin
UV := $(BIN)/uv

.PHONY: demo test test-latest-python lint tools docs benchmark

demo: .venv/.runner
	$(BIN)/runner run workflows/refund-cases.yaml

test: tools
	$(BIN)/pytest -n 2 --dist loadgroup
	.tools/bin/pytest tests/connectors/databases/warehouses.py

test-latest-python: tools
	cd / && $(CURDIR)/$(UV) venv -q --allow-existing -p $(LATEST_PYTHON) $(CURDIR)/.tools/latest
	$(UV) pip install -q -p .tools/latest/bin/python -c constraints.txt -e ".[all]" pytest jsonschema
	.tools/latest/bin/pytest tests/test_workflows.py tests/test_python_version.py tests/connectors/formats/test_json.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python docs/generate.py

benchmark: tools
	$(BIN)/python -m benchmarks $(ARGS)

tools: .tools/.ready

.venv/.runner: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt uv
	$(UV) pip install -q --compile-bytecode -p $(BIN)/python -c constraints.txt -e ".[dev]"
	touch $@ .venv/.runner

# The Azure tests skip without npm, and the MySQL tests without micromamba.
.tools/.ready: .venv/.dev tests/tools.txt
	$(UV) venv -q --allow-existing -p $(BIN)/python .tools
	$(UV) pip install -q -p .tools/bin/python -c constraints.txt -r tests/tools.txt -e .
	if command -v npm >/dev/null; then npm install --silent --prefix .tools azurite@3.38.0; fi
	if command -v micromamba >/dev/null; then micromamba create -q -y -p $(CURDIR)/.tools/mysql -c conda-forge mysql-server=9.6; fi
	touch $@
