PYTHON ?= python3
BIN := .venv/bin
SOURCE := detectors stream trainer tocsin

.PHONY: install demo test long lint bench senders requirements java

install: .venv/installed .venv/fresh

demo: java .venv/fresh
	$(BIN)/tocsin demo $(ARGS)

test: java install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# Every kind of fault on three brokers, and the upgrade of a running 0.1.0.
long: java install
	$(BIN)/pytest -m long $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: java install
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c requirements.txt -e ".[bench]"
	@# Quix Streams needs a confluent-kafka that has no build for Python 3.15, so the peer has an environment of its own.
	$(BIN)/uv venv --quiet --allow-existing --python 3.14 .venv/peer
	$(BIN)/uv pip install --quiet --python .venv/peer --group peer
	$(BIN)/python -m benchmarks.pipeline $(ARGS)
ifndef ARGS
	$(BIN)/python -m benchmarks.waits --only partitions
	$(BIN)/python -m benchmarks.endurance scale
	$(BIN)/python -m benchmarks.engine --only memory
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.diffusion speed
endif

# Real Telegraf, OpenTelemetry Collector and Prometheus 3, end to end. Building them needs Go, and some minutes.
senders: java install
	bash tests/senders/build.sh .venv/senders
	$(BIN)/pytest tests/senders/check.py $(ARGS)

requirements: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.15 --no-header --no-annotate --all-extras \
		pyproject.toml -o requirements.txt

java:
	@command -v "$${JAVA_HOME:+$$JAVA_HOME/bin/}java" >/dev/null || \
		{ echo "Kafka needs Java 17 or later: install it, for example with 'apt install default-jre-headless'."; exit 1; }

$(BIN)/uv:
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || \
		{ echo "tocsin needs Python 3.15 or later with venv: install it, or name it, as in 'make PYTHON=python3.15'."; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# All that the demo needs. torch, with its CUDA libraries, is nine tenths of the whole.
.venv/light: pyproject.toml requirements.txt | $(BIN)/uv
	@echo torch > .venv/excluded
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c requirements.txt --excludes .venv/excluded -e .
	@touch $@

.venv/installed: .venv/light
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c requirements.txt -e ".[dev]"
	@touch $@

# Numba's cache does not notice a change to a function or a constant that another file uses.
.venv/fresh: .venv/light $(shell find detectors stream trainer -name '*.py')
	@find $(SOURCE) -name '*.nb[ic]' -delete
	@echo "Compiling the inner loops, for about a minute..."
	@$(BIN)/python -m stream.rehearsal
	@touch $@
