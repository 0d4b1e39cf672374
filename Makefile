PYTHON ?= python3
BIN := .venv/bin
BOOTSTRAP_UV := .bootstrap/bin/uv
UV ?= $(or $(shell command -v uv),$(BOOTSTRAP_UV))
PYTHON_VERSION := $(shell cat .python-version)
DEPENDENCY_GROUPS := test lint benchmark fuzz

# Trust the system's certificate store, which holds the CA of a site's proxy or package mirror.
export UV_SYSTEM_CERTS ?= 1

.PHONY: install install-benchmark install-fuzz demo check-test-programs test lint demo-bundle lock

install: .venv/installed-train
install-benchmark: .venv/installed-benchmark
install-fuzz: .venv/installed-fuzz

demo: .venv/installed-serve
	$(BIN)/python -m app --demo

check-test-programs:
	@command -v chromium > /dev/null || command -v chromium-browser > /dev/null || { \
	  echo "The tests need chromium on PATH. On Debian: sudo apt-get install chromium" >&2; exit 1; }
	@command -v openssl > /dev/null || { \
	  echo "The tests need openssl on PATH. On Debian: sudo apt-get install openssl" >&2; exit 1; }

test: check-test-programs .venv/installed-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo-bundle: install
	$(BIN)/python -m training.finetune --data demo:100000 --out runs/demo --name demo --overwrite
	$(BIN)/python -m model_export runs/demo --out app/demo --overwrite

lock: | $(filter $(BOOTSTRAP_UV),$(UV))
	$(UV) pip compile pyproject.toml --all-extras $(addprefix --group ,$(DEPENDENCY_GROUPS)) \
	  --universal --python-version $(PYTHON_VERSION) --upgrade --prerelease disallow \
	  --quiet --no-annotate --custom-compile-command 'make lock' --output-file constraints.txt

# It runs outside the checkout, where pyenv would reject a .python-version that it lacks.
$(BOOTSTRAP_UV):
	@echo "Installing uv into .bootstrap"
	@cd / && $(PYTHON) -m venv "$(CURDIR)/.bootstrap"
	@.bootstrap/bin/pip install --quiet --disable-pip-version-check 'uv>=0.14,<1'

# uv finds or downloads the interpreter. An environment of another Python version is replaced.
.venv/created: .python-version | $(filter $(BOOTSTRAP_UV),$(UV))
	@$(BIN)/python --version 2> /dev/null | grep -qF "Python $(PYTHON_VERSION)." || { \
	  echo "Creating .venv with Python $(PYTHON_VERSION). A first install downloads several GB."; \
	  $(UV) venv --quiet --clear --seed .venv; }
	@touch $@

.venv/installed-%: REQUIREMENTS = --editable '.[train]' --group $*
.venv/installed-serve: REQUIREMENTS = --editable .
.venv/installed-train: REQUIREMENTS = --editable '.[train]'
# mypy also checks the benchmarks, so it needs their imports.
.venv/installed-lint: REQUIREMENTS = --editable '.[train]' --group lint --group benchmark

.venv/installed-%: .venv/created pyproject.toml constraints.txt
	@echo "Installing the $* dependencies into .venv"
	@$(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt $(REQUIREMENTS)
	@touch $@
