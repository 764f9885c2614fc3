PYTHON ?= python3
# The release that the project is developed against. The package itself takes 2.11 and later.
TORCH ?= torch==2.13.0
# timm needs torchvision, which must match its torch, so its tests have an environment of their own.
TORCHVISION ?= torch==2.14.1 torchvision==0.29.1
BIN := .venv/bin
RESULTS ?= benchmarks/results
GPU_STAGES := gpu-headline gpu-train gpu-pairs gpu-tests gpu-rest

.PHONY: demo test test-timm lint docs benchmarks gpu $(GPU_STAGES)

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/capblocks demo --out runs/demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

test-timm: .venv-timm/installed
	.venv-timm/bin/pytest -q tests/data/test_families.py tests/data/test_backbones.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/sphinx-build -W -q -E -b html -d docs/_build/trees docs docs/_build/html
	OMP_NUM_THREADS=1 $(BIN)/sphinx-build -W -q -b doctest -d docs/_build/trees docs docs/_build/doctest

benchmarks: .venv/installed-dev
	$(BIN)/python -m benchmarks --device cpu --json $(RESULTS)/cpu.json
	$(BIN)/python -m benchmarks.report

# Installs nothing, so it works offline with the torch that a GPU machine already has. The stages
# that tell the most come first. Each has a process and a file of its own, so a failure ends no other.
gpu:
	$(MAKE) --keep-going --jobs=1 $(GPU_STAGES)

$(GPU_STAGES): export PYTHONPATH := $(CURDIR)/src
TIME = $(PYTHON) -m benchmarks --device cuda --seconds 0.5 --json $(RESULTS)/$@.json
HEADLINE := aoanet-xe aoanet-scst aoanet-beam5
PAIRS := context-aware-xe relation-attention triton-against-compiled triton-against-compiled-cuda-graph

gpu-headline:
	$(TIME) $(HEADLINE) $(HEADLINE:%=%-cuda-graph)
gpu-train:
	$(PYTHON) -m benchmarks.training --json $(RESULTS)/$@.json
gpu-pairs:
	$(TIME) $(PAIRS)
gpu-tests:
	$(PYTHON) -m pytest -q -m cuda --continue-on-collection-errors tests
gpu-rest:
	$(TIME) --skip $(HEADLINE) $(HEADLINE:%=%-cuda-graph) $(PAIRS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)' -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet '$(TORCH)' -e '.[dev]'
	touch $@

.venv-timm/installed: pyproject.toml
	$(PYTHON) -m venv .venv-timm
	.venv-timm/bin/pip install --quiet $(TORCHVISION) hypothesis pytest -e '.[timm]'
	touch $@
