PYTHON ?= python3
BIN := .venv/bin
INFERENCE_TESTS := tests/io tests/geometry tests/data tests/inference \
	tests/test_cpus.py tests/test_jit.py tests/test_pipeline.py tests/test_tracking.py tests/test_visualization.py
# One single-threaded worker per core. Each starts with a contiguous range of the tests, so few fixtures are built twice.
PYTEST_ENVIRONMENT := OMP_NUM_THREADS=1
PYTEST_OPTIONS := --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-inference env

demo: env
	$(BIN)/sdpose demo

test: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(PYTEST_ENVIRONMENT) $(BIN)/pytest $(PYTEST_OPTIONS)

# Tests the result of `pip install .`: the newest supported Python, the latest libraries, and no PyTorch.
test-inference:
	python$(file < .python-version) -m venv --clear build/inference
	build/inference/bin/pip install --quiet --editable . pytest pytest-xdist
	$(PYTEST_ENVIRONMENT) build/inference/bin/pytest $(PYTEST_OPTIONS) $(INFERENCE_TESTS) --ignore-glob '*_rendered.py' \
		-k 'not real_images and not false_poses'

env: .venv/.ready

.venv/.ready: environment.yml setup.cfg
	$(PYTHON) -m venv .bootstrap
	.bootstrap/bin/pip install --quiet 'py-rattler>=0.30,<0.31' pyyaml
	.bootstrap/bin/python tools/make_env.py .venv
	rm -rf .bootstrap
	touch $@
