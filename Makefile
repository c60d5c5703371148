PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
JOBS ?= 2
MARKS = not thorough
# Many containers set this. Each script that a test starts would then compile torch's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-quick test-gpu qualify-gpu lint benchmark

run: $(VENV)/installed
	$(BIN)/vitbench export
	$(BIN)/vitbench run

test: $(VENV)/installed-dev
	$(BIN)/cmake -B build -G Ninja -DCMAKE_MAKE_PROGRAM=$(BIN)/ninja -DPython_EXECUTABLE=$(BIN)/python \
		-DCMAKE_COMPILE_WARNING_AS_ERROR=ON
	$(BIN)/cmake --build build -j $(JOBS)
	$(BIN)/ctest --test-dir build --output-on-failure
	$(BIN)/pytest -n $(JOBS) --dist loadfile --no-loadscope-reorder -m "$(MARKS)"

test-all: MARKS =
test-all: test

test-quick: $(VENV)/installed-dev
	$(BIN)/pytest -n $(JOBS) -m "not end_to_end"

test-gpu: $(VENV)/installed-dev
	$(BIN)/pytest -m gpu

# It installs nothing, for a machine with a GPU often has no network.
qualify-gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/qualify.py $(STEPS) $(if $(REHEARSAL),--rehearsal)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror cpp/*/*.cpp cpp/*/*.h benchmarks/*.cpp tests/simulated_gpu/*.cpp tests/simulated_gpu/*.h

benchmark: $(VENV)/installed-dev
	$(BIN)/pytest -s benchmarks

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/pip install -e .
	touch $@

# Compiling every module takes minutes, and the tests import few of them.
$(VENV)/installed-dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/pip install --no-compile -e '.[dev]'
	touch $@ $(VENV)/installed
