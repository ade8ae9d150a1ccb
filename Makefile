# Each target sets up all that it needs, in .venv.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN = .venv/bin

.PHONY: train test test-slow lint benchmark pretrained

train: .venv/ready
	$(BIN)/tourgrad fit $(ARGS)

test: .venv/ready
	$(BIN)/pytest -n 2 $(ARGS)

test-slow: .venv/ready
	$(BIN)/pytest -m slow $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/ready
	$(BIN)/python benchmarks/run.py $(ARGS)

pretrained: .venv/ready
	$(BIN)/tourgrad fit --config configs/pretrained.yaml --run_dir lightning_logs/pretrained
	$(BIN)/python -c "from tourgrad.policies.saving import *; \
		save_policy(load_policy('lightning_logs/pretrained/checkpoints/last.ckpt'), PRETRAINED)"

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
