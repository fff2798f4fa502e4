PYTHON ?= python$(shell cat .python-version)
VENV := $(CURDIR)/.venv
READY := .venv/ready

# DVC runs the `python` that it finds on PATH.
export PATH := $(VENV)/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true
export MLFLOW_MODEL_CATALOG_URI :=

.PHONY: repro verify test lint bench ui clean-work

repro: $(READY)
	@# A download without Git history needs DVC told so.
	@test -e .git || $(VENV)/bin/dvc config --local core.no_scm true
	$(VENV)/bin/dvc repro

verify: $(READY)
	$(VENV)/bin/bridgelib verify

test: $(READY)
	@# Much of the tests' time goes to starting programs, which uses one core.
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

bench: $(READY)
	$(VENV)/bin/python -m benchmarks $(ARGS)

ui: $(READY)
	$(VENV)/bin/mlflow ui

# Only resumable state goes. Outputs, DVC's cache and MLflow's runs stay.
clean-work:
	rm -rf .work

$(READY): requirements.txt pyproject.toml .python-version
	@# An environment of another Python is made anew.
	test "$$($(VENV)/bin/python --version 2>&1)" = "$$($(PYTHON) --version)" || $(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --constraint requirements.txt --editable ".[pipeline,serve,onnx,dev]"
	@# pip does this for all else. Where Python may not write bytecode, each command would compile the source again.
	$(VENV)/bin/python -m compileall -q bridgelib
	touch $@
