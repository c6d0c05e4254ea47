# Each target installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin
# Most of what is installed is never imported, so modules are compiled when they first are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-large test-oldest test-pythons lint docs models bench generated probed

demo: .venv/run.stamp
	$(BIN)/python _doc/examples/demo.py

test: .venv/dev.stamp
	$(MAKE) --jobs 2 lint docs
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

# Every test, also those that download published models or need the exports. It takes over an hour on two cores.
# Those that need a package which `dev` lacks run in the environment of the models.
test-large: .venv/dev.stamp .venv-models/stamp
	.venv-models/bin/python _doc/models/make.py --only small
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal -m ""
	.venv-models/bin/pytest -q -m "" $$(grep -rlE --include="*.py" 'importorskip\("(librosa|numba|onnxruntime_genai)"' _unittests)

# The tests, with each dependency at its lower bound. Those that need torch, or a newer onnx or NumPy, are skipped.
# Then those that are about the faults of onnxruntime 1.23, which Python 3.10 gets, run in that.
WITHOUT_TORCH := --doctest-ignore-import-errors --ignore graph_builder/frontends/torch
test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	$(PYTHON) .ci/oldest.py > .venv-oldest/constraints.txt
	.venv-oldest/bin/python -m pip install --quiet --constraint .venv-oldest/constraints.txt --editable ".[run,plot]" \
		einops huggingface_hub hypothesis pillow pytest pytest-xdist safetensors scikit-learn
	.venv-oldest/bin/pytest -q $(WITHOUT_TORCH) -n auto --maxprocesses 4 --dist worksteal
	.venv-oldest/bin/python -m pip install --quiet onnxruntime==1.23.2
	.venv-oldest/bin/pytest -q $(WITHOUT_TORCH) -n auto --maxprocesses 4 --dist worksteal -m "old_runtime and not large"

# gb.trace reads bytecode, so its tests run on each version of Python. Where onnxruntime has no wheel, the models run in .venv.
PYTHONS ?= 3.10 3.11 3.12 3.13 3.14 3.15
TESTS ?= _unittests/tracing
test-pythons: .venv/dev.stamp $(PYTHONS:%=.venv-%/stamp)
	for version in $(PYTHONS); do \
		.venv-$$version/bin/python -c "import onnxruntime" 2>/dev/null && remote= || remote=_unittests/remote_runtime; \
		PYTHONPATH=$$remote RUNTIME_PYTHON=$(abspath $(BIN))/python .venv-$$version/bin/python -m pytest -q $(TESTS) || exit 1; \
	done

lint: .venv/dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/check_size_comparisons.py
	for script in .ci/generate_*.py; do $(BIN)/python $$script --check || exit 1; done

docs: .venv/dev.stamp
	PATH="$(abspath $(BIN)):$$PATH" sphinx-build -q -E -W --keep-going -d _doc/_build/doctrees _doc _doc/_build/html

# Writes _models/, which takes PyTorch, 2 GB of downloads and a few minutes.
models: .venv-models/stamp
	.venv-models/bin/python _doc/models/make.py

# For the options: make bench ARGS=--help
bench: .venv/bench.stamp models
	$(BIN)/python _doc/benchmarks/run.py $(ARGS)

generated: .venv/dev.stamp
	for script in .ci/generate_*.py; do $(BIN)/python $$script || exit 1; done

# The table of a runtime that does not list its kernels, in a few minutes: make probed TARGET=openvino
probed: .venv/dev.stamp
	$(BIN)/python .ci/probe_kernels.py $(TARGET)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --editable ".[$*]"
	touch $@

.venv/bench.stamp: .venv/dev.stamp
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --group bench
	$(BIN)/python -m pip install --quiet --no-deps openvino==2026.4.1  # without its telemetry
	touch $@

.venv-3.%/stamp: pyproject.toml
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge python=3.$* pip
	$(@D)/bin/python -m pip install --quiet --no-compile --editable . einops hypothesis pytest scikit-learn
	-$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[run]"
	touch $@

.venv-models/stamp: pyproject.toml
	$(PYTHON) -m venv .venv-models
	.venv-models/bin/python -m pip install --quiet "pip>=25.1"
	.venv-models/bin/python -m pip install --quiet --group models --editable . hypothesis pytest
	touch $@
