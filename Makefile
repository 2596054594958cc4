# `make demo` and `make test` need only Python 3.11 or later: they create .venv and install into it.
PYTHON ?= python3
DATASET ?= sample
DATA ?=
OUT ?= out
SOURCE ?=
# Only the command line sets these, since a release cannot be taken back.
REPO :=
VERSION :=
PUBLIC :=
LICENSE :=

# Passed through the environment, so that the shell reads no path as code.
export DATASET DATA OUT SOURCE REPO VERSION LICENSE
BIN := .venv/bin
WITH_DATA = $${DATA:+--data "$$DATA"}
NAME = $$OUT/$$(basename "$$DATASET")

.PHONY: demo table release test lint schemas prototypes

demo: .venv/.all
	$(BIN)/tide-annotate build "$$DATASET" $(WITH_DATA) --out "$(NAME)"
	$(BIN)/tide-annotate validate "$(NAME)"
	$(BIN)/tide-annotate show "$(NAME)"
	$(BIN)/tide-train fit "$(NAME)" $${SOURCE:+--source "$$SOURCE"} --out "$(NAME)-run" --overwrite
	$(BIN)/tide-train evaluate "$(NAME)-run"

# One of the paper's four tables, on its full schedule. The recipes were designed on a fifth of PACS, which is left out.
table: .venv/.all
	$(BIN)/tide-annotate build "$$DATASET" $(WITH_DATA) --out "$(NAME)"
	$(BIN)/tide-train benchmark "$(NAME)" --recipe erm --recipe paper --correction paper --correction safe \
		--part $$(test "$$DATASET" = pacs && echo report || echo all) --out "$(NAME)-table"

ifneq ($(filter release,$(MAKECMDGOALS)),)
ifeq ($(and $(filter command,$(origin DATASET)),$(REPO),$(VERSION)),)
$(error Usage: make release DATASET=NAME REPO=USER/REPO VERSION=X.Y.Z [DATA=DIR] [PUBLIC=1] [LICENSE=ID])
endif
endif

release: .venv/.all
	$(BIN)/tide-annotate build "$$DATASET" $(WITH_DATA) --out "$(NAME)"
	$(BIN)/tide-annotate validate "$(NAME)"
	$(BIN)/tide-annotate show "$(NAME)" $(WITH_DATA)
	$(BIN)/tide-annotate push "$(NAME)" "$$REPO" --version "$$VERSION" \
		$${LICENSE:+--license "$$LICENSE"} $(if $(filter 1,$(PUBLIC)),--public)

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

schemas: .venv/.dev
	$(BIN)/python schema/generate.py

prototypes: .venv/.dev
	$(BIN)/python -m tide_annotate.drawings.likeness

.venv/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
