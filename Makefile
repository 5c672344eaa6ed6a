PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 3 --dist worksteal

.PHONY: run test test-full test-gpu bench lint format

run: .venv/.installed  ## Start the server and a worker, and open the dashboard
	@exec $(BIN)/trainprobe up $(ARGS)

test: .venv/.installed-dev  ## Run the tests, except those of test-full
	$(PYTEST) -m 'not full' $(ARGS)

# Only their files are named, since collecting the others imports every framework.
test-full: .venv/.installed-dev  ## Run the other tests: installs, compose, S3, outages and fuzzing
	$(PYTEST) -m full $$(grep -rlw --include='test_*.py' mark.full tests) $(ARGS)

test-gpu:  ## Check and measure on a GPU. Needs only the library's dependencies, and installs nothing
	PYTHONPATH=probes $(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.gpu

bench: .venv/.installed-dev benchmarks/.peers  ## Measure speed beside peers and baselines
	$(BIN)/python -m benchmarks.speed $(ARGS)

lint: .venv/.installed-dev node_modules  ## Check style, types and layers. Needs Node.js
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npx biome ci --error-on-warnings

format: .venv/.installed-dev node_modules  ## Fix what the linters can
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	npx biome check --write

.env:  ## Generate the secrets for docker compose
	@umask 077; for name in POSTGRES_PASSWORD REDIS_PASSWORD ADMIN_TOKEN WORKER_TOKEN; do \
		echo "$$name=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"; done > $@
	@echo "Wrote .env. Sign in with its ADMIN_TOKEN."

# Not its python: `venv` makes that first, and leaves it behind when it fails.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "trainprobe needs Python 3.11 or newer. Name one: make PYTHON=python3.12"; exit 1; }
	@$(PYTHON) -m venv .venv || \
		{ echo "No .venv could be made. On Debian and Ubuntu, install python3-venv."; exit 1; }

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev,postgres]'
	@touch $@ .venv/.installed

benchmarks/.peers:
	$(PYTHON) -m venv $@ && $@/bin/pip install --disable-pip-version-check mlflow psutil trackio wandb || \
		{ rm -rf $@; exit 1; }

node_modules: package-lock.json
	npm ci --no-audit --no-fund || { rm -rf $@; exit 1; }
	@touch $@
