# Needs only Python 3.11 or later. Each target installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
# Each test worker runs a control plane of its own. Tests often wait, so four fill two cores.
WORKERS ?= 4
# The long soak injects FAULTS for each of its SEEDS.
SEEDS ?= 1 2 3 4 5 6 7 8
FAULTS ?= 130

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test test-argocd test-cluster soak lint bench generate install

demo: $(INSTALLED)
	$(BIN)/respread demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m respread.sandbox.prefetch
	$(BIN)/python -m pytest -n $(WORKERS) --dist worksteal $(ARGS)

# In a network namespace, because Argo CD's controller listens on every interface.
test-argocd: $(INSTALLED)
	$(BIN)/python -m respread.sandbox.prefetch argocd kustomize redis-server
	unshare --map-root-user --net $(BIN)/python -m pytest tests/argocd $(ARGS)

# Checks the operator that is installed on a real cluster. No kubeconfig but CLUSTER is read.
test-cluster: $(if $(CLUSTER),$(INSTALLED))
	$(if $(CLUSTER),,$(error Name the cluster: make test-cluster CLUSTER=path/to/kubeconfig))
	exec $(BIN)/python -m tests.cluster --kubeconfig "$(CLUSTER)" $(ARGS)

soak: $(INSTALLED)
	RESPREAD_SOAK_SEEDS="$(SEEDS)" RESPREAD_SOAK_FAULTS=$(FAULTS) \
		$(BIN)/python -m pytest -q -s --tb=short tests/e2e/soak $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(if $(PEER),--peer "$(PEER)") \
		$(if $(BASELINE),--baseline "$(BASELINE)") $(ARGS)

generate: $(INSTALLED)
	$(BIN)/python -m tools.generate

install: $(INSTALLED)

# Debian's and Ubuntu's Python makes a venv without pip unless python3-venv is installed. A pip
# outside the venv can then fill it.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
		"respread needs Python 3.11 or later: name one with make PYTHON=...")'
	test -x $(BIN)/python || $(PYTHON) -m venv --without-pip $(VENV)
	@test -x $(BIN)/pip || $(BIN)/python -m ensurepip --default-pip >/dev/null 2>&1 \
		|| $(PYTHON) -m pip --python $(BIN)/python install --quiet pip \
		|| { echo "This Python has neither ensurepip nor pip: install python3-venv." >&2; exit 1; }
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@
