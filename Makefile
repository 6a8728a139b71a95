PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/bin:$(CURDIR)/.tools/valkey/bin
KERNELS := $(wildcard services/berth/engine/kernels/*.[ch])
SOURCES := pyproject.toml setup.py $(KERNELS)
# Generated code, which would take nearly as long to compile as all the rest.
NEVER_IMPORTED := /kubernetes/(aio/|client/(api|models)/[^_])

demo: .venv/installed ## Schedule a sample cluster through the whole platform.
	@tools/programs.sh redis-server
	berth demo

test: ## Every check, on a real Redis and a real API server.
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

# One worker more than CI has cores, since the live tests wait for about half of their time.
pytest: .venv/installed-dev programs
	PYTHONDONTWRITEBYTECODE= pytest -q -n 3 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev programs
	ruff check .
	ruff format --check .
	clang-format --dry-run --Werror $(KERNELS)
	mypy
	lint-imports
	python tools/protos.py --check
	buf lint
	buf breaking --against protos/released.binpb

simulation: .venv/installed-dev programs ## The fault simulation, at length.
	python -m tests.simulation.run --jobs 2 $(if $(SEEDS),--seeds $(SEEDS),--minutes 15)

test-containers: .venv/installed-dev programs ## The image, under compose and as the chart's pods.
	tools/with-containers.sh pytest -q tests/containers

test-upgrade: .venv/installed-dev programs ## From the last release and back, service by service. It needs git's history.
	pytest -q tests/upgrade

bench: .venv/installed-dev programs ## Every figure of docs/performance.md, and the README's chart.
	python -m benchmarks $(ONLY)

protos: .venv/installed-dev
	python tools/protos.py

release-protos: programs ## At a release: what `buf breaking` compares with from then on.
	buf build --exclude-source-info -o protos/released.binpb

manifests: programs
	helm template berth deploy/chart --namespace berth --include-crds --set secrets.generate=false > deploy/berth.yaml

programs:
	@tools/programs.sh redis-server valkey-server etcd kube-apiserver kube-scheduler kube-controller-manager kubectl \
		buf helm docker-compose prometheus promtool grpcurl curl openssl chromium

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: $(SOURCES) | $(BIN)/python
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --reinstall-package berth -e .
	@touch $@

.venv/installed-dev: $(SOURCES) | $(BIN)/python
	$(BIN)/uv pip install --quiet --python $(BIN)/python --reinstall-package berth -e '.[dev]'
	-$(BIN)/python -m compileall -q -j 0 -x '$(NEVER_IMPORTED)' .venv/lib services
	@touch $@ .venv/installed

.PHONY: demo test pytest test-containers test-upgrade lint simulation bench protos release-protos manifests programs
