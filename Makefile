# Each target sets up all that it needs, in .venv or, for test-lowest, in a venv of its own.
PYTHON ?= python3
BIN = .venv/bin
LOWEST ?= .venv-lowest

.PHONY: train test test-slow test-lowest gpu-check lint benchmark pretrained pretrained-cvrp \
	cvrp-references

train: .venv/ready
	$(BIN)/tourgrad fit $(ARGS)

test: .venv/ready
	$(BIN)/pytest -n 2 $(ARGS)

test-slow: .venv/ready
	$(BIN)/pytest -m slow $(ARGS)

# The tests again, on the lowest versions that pyproject.toml allows.
test-lowest: $(LOWEST)/ready
	$(LOWEST)/bin/pytest -n 2 $(ARGS)

gpu-check: .venv/ready
	$(BIN)/python checks/gpu_check.py $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/ready
	$(BIN)/python benchmarks/run.py $(ARGS)

pretrained: .venv/ready
	$(BIN)/tourgrad fit --config configs/pretrained.yaml --run_dir lightning_logs/$@-1
	$(BIN)/tourgrad fit --config configs/pretrained-2.yaml --run_dir lightning_logs/$@-2 \
		--init_weights lightning_logs/$@-1/checkpoints/last.ckpt
	$(BIN)/tourgrad fit --config configs/pretrained-3.yaml --run_dir lightning_logs/$@-3 \
		--init_weights lightning_logs/$@-2/checkpoints/last.ckpt
	$(BIN)/python -c "from tourgrad.policies.saving import *; \
		save_policy(load_policy('lightning_logs/$@-3/checkpoints/last.ckpt'), PRETRAINED)"

pretrained-cvrp: .venv/ready
	$(BIN)/tourgrad fit --config configs/cvrp50.yaml --run_dir lightning_logs/$@-first
	$(BIN)/tourgrad fit --config configs/pretrained-cvrp.yaml --run_dir lightning_logs/$@ \
		--init_weights lightning_logs/$@-first/checkpoints/last.ckpt
	$(BIN)/python -c "from tourgrad.policies.saving import *; \
		save_policy(load_policy('lightning_logs/$@/checkpoints/last.ckpt'), PRETRAINED_CVRP)"

cvrp-references: .venv/ready
	$(BIN)/python -c "from tourgrad.problems.cvrp.references import ship_solutions; \
		[ship_solutions(split, n) for split in ('val', 'test') for n in (20, 50, 100)]"

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(LOWEST)/ready: pyproject.toml checks/lowest.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python checks/lowest.py > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --quiet --requirement $(LOWEST)/pins.txt --editable '.[dev]'
	touch $@
