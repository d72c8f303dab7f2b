# The newest Python that ONNX Runtime supports. A board falls back to its older system Python.
NEWEST_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(if $(shell command -v $(NEWEST_PYTHON)),$(NEWEST_PYTHON),python3)
VENV ?= .venv
BIN := $(VENV)/bin

# The tests marked `data` read the research datasets from DMS_DATA, and skip if it is unset.
ifneq ($(wildcard ../shared/data/.),)
export DMS_DATA ?= $(abspath ../shared/data)
endif

.PHONY: demo test test-all lint weights

demo: $(VENV)/.base
	$(BIN)/dms demo --overlay demo.mp4
	@echo "The annotated clip is demo.mp4. Next: $(BIN)/dms run VIDEO --jsonl -"

test: $(VENV)/.dev
	$(BIN)/pytest -m "not slow" $(PYTEST_ARGS)

test-all: $(VENV)/.train
	$(BIN)/pytest $(PYTEST_ARGS)

lint: $(VENV)/.train
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Trains and exports the bundled networks. DATA is the directory that contains the research datasets' train/.
weights: $(VENV)/.train
	$(BIN)/dms-train fit $(DATA)/train --out runs/first --only face --reuse 2 --crop-px 112 --steps 41200
	$(BIN)/dms-train fit $(DATA)/train --out runs/second --only face --reuse 2 --crop-px 96 --init runs/first --rate 0.004 --seed 1
	$(BIN)/dms-train fit $(DATA)/train --out runs/third --only face --reuse 2 --steps 3000 --init runs/second --rate 0.0003 --seed 2
	$(BIN)/dms-train fit $(DATA)/train --out runs/pruned --only face --prune --steps 48000 --init runs/third --rate 0.002 --seed 3
	$(BIN)/dms-train fit $(DATA)/train --out runs/shipped --only face --steps 3000 --init runs/pruned --rate 0.0003 --seed 4
	$(BIN)/dms-train fit $(DATA)/train --out runs/shipped --only detector identity --reuse 2
	$(BIN)/dms-train fit $(DATA)/train --out runs/shipped --only eyes --reuse 3
	cp runs/shipped/*.pt training/weights/
	$(BIN)/dms-export training/weights --images $(addprefix $(DATA)/train/,300w cabin cew cfp lfw pointing04) \
		--out edge/models --licence "Research use only: trained on data sets that do not allow commercial use."

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info >= (3, 15))' || \
		{ echo "ONNX Runtime has no build for Python 3.15. Install $(NEWEST_PYTHON), or run make with PYTHON set to an older interpreter." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev,export,calibration,daemon,simulate]"
	touch $@

$(VENV)/.train: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev,train,plots,calibration,daemon,simulate]"
	touch $@
