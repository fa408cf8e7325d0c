PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
REGQA := $(BIN)/regqa
COHORT := sample_data/cohort.csv
IMAGES := sample_data/images

.PHONY: install demo test lint lock

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml scripts/requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement scripts/requirements-dev.txt --editable .
	touch $@

demo: install
	$(REGQA) train-forest $(COHORT) -o demo/forest.npz --variations 4
	$(REGQA) localize $(IMAGES)/torso_05.nii.gz -o demo/boxes.csv --forest demo/forest.npz --plot demo/boxes.png
	$(REGQA) register-linear $(IMAGES)/torso_05.nii.gz $(IMAGES)/torso_00.nii.gz -o demo/linear.tfm --forest demo/forest.npz
	$(REGQA) register-all-pairs $(COHORT) -o demo/pairs --forest demo/forest.npz
	$(REGQA) estimate-error $(COHORT) demo/pairs -o demo/errors.csv
	$(REGQA) compose-loops $(COHORT) demo/pairs -o demo/loops.npz
	$(REGQA) estimate-dice demo/loops.npz -o demo/dice.csv
	$(REGQA) select-atlas demo/dice.csv -o demo/selection.csv
	$(REGQA) segment $(COHORT) demo/pairs demo/dice.csv -o demo/segmentations
	$(REGQA) report $(COHORT) demo
	@$(BIN)/python scripts/show_true_dice.py sample_data/labels demo
	@echo "Open demo/report.html."

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lock: install
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate -o scripts/requirements-dev.txt
