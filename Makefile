PYTHON ?= python$(file < .python-version)
VENV ?= .venv
SCRATCH ?= build/bench
WORKERS ?= 2
SEED ?= 0
BIN := $(VENV)/bin
TOOLS := PATH="$(CURDIR)/.tools/bin:$$PATH:/usr/sbin"

ENGINE ?= $(shell command -v podman || echo docker)
BASE ?= python:3.14-slim-trixie
TRAINING_BASE ?= $(BASE)
PREFIX = $(or $(ONCOFLOW_REGISTRY:/=),localhost/oncoflow)
TAG = $(shell $(PYTHON) -m oncoflow.code_version)
BUILD = $(ENGINE) build $(BUILD_OPTIONS) --build-arg PIP_OPTIONS="$(PIP_OPTIONS)"
# kserve 0.21 declares Python 3.13 at most. It is pure Python, and our serving tests run it on 3.14.
PINNED = --constraint constraints.txt --ignore-requires-python
UV_INSTALL = $(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python --constraint constraints.txt
# uv knows where PyTorch publishes its CPU build, which lacks 4 GB of CUDA libraries.
CPU_TORCH = UV_HTTP_TIMEOUT=20 UV_HTTP_RETRIES=0 $(UV_INSTALL) --torch-backend cpu --no-deps torch torchvision 2>/dev/null
# Each worker runs whole test files, which tests/conftest.py makes into groups. Tests run in a random order, which the seed fixes.
# Tests start hundreds of processes, which must be allowed to cache bytecode.
PYTEST = PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder --randomly-seed $(SEED)

.PHONY: install install-light demo test test-quick test-gpu fuzz bench soak lint tools package wheels images policies deploy test-live clean

install: $(VENV)/installed

$(VENV)/installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	@nvidia-smi >/dev/null 2>&1 || $(CPU_TORCH) || echo "PyTorch's CPU build cannot be had, so its default build is used."
	@$(UV_INSTALL) --requirement pyproject.toml --extra dev || echo "uv has failed, so pip installs the packages, more slowly."
	$(BIN)/pip install --quiet $(PINNED) --editable '.[dev]'
	touch $@

# Enough to predict, without torch.
install-light:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --requirement requirements-light.txt
	$(BIN)/pip install --no-deps --editable .

demo: install
	$(BIN)/oncoflow run demo --out out/demo
	@echo "To have the oncoflow command in this shell: source $(BIN)/activate"

test: install tools
	$(TOOLS) $(PYTEST) $(PYTEST_ARGS)

test-quick: install
	$(PYTEST) -m 'not slow' --hypothesis-profile quick $(PYTEST_ARGS)

# It installs nothing, and needs only torch, timm, Lightning and pytest: in the virtual environment, or else in python3.
test-gpu: GPU_PYTHON = $(or $(wildcard $(BIN)/python),python3)
test-gpu:
	ONCOFLOW_TEST_DEVICE=cuda $(GPU_PYTHON) -m pytest --noconftest tests/gpu $(PYTEST_ARGS)
	$(GPU_PYTHON) -m benchmarks.gpu

fuzz: install
	$(BIN)/pytest tests/fuzz tests/serving/test_fuzz.py --hypothesis-profile long $(PYTEST_ARGS)
	ONCOFLOW_TEST_KILLS=100 $(BIN)/pytest tests/upkeep -k killed $(PYTEST_ARGS)

# These two need GNU time and the real datasets. SUITES names some of the suites in benchmarks/.
bench: install
	$(BIN)/python -m benchmarks "$(or $(ONCOFLOW_TEST_DATA),$(error Set ONCOFLOW_TEST_DATA))" "$(SCRATCH)" $(SUITES)

soak: SUITES = soak
soak: bench

# The real servers that the tests start. A test whose server is missing is skipped, except under CI.
tools:
	@if [ ! -x .tools/bin/prometheus ] && command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix "$(CURDIR)/.tools" --channel conda-forge \
			minio-server etcd kubernetes-server kubernetes-client prometheus; fi
	@if [ ! -d .tools/node_modules/axe-core ] && command -v npm >/dev/null; then \
		npm install --silent --no-save --prefix .tools axe-core@4; fi

# mypy and import-linter do not follow setuptools' package-dir, so they read a tree of links with the installed layout.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/oncoflow
	ln -s $(CURDIR)/oncoflow/* $(CURDIR)/components $(CURDIR)/pipelines $(CURDIR)/serving build/typed/oncoflow
	cd build/typed && $(abspath $(BIN))/lint-imports ../../pyproject.toml --no-cache
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p oncoflow

package: install
	rm -rf build/package build/lib && mkdir -p build/wheels
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir build/package .
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
		> build/requirements.txt

# Every dependency as a file, for builds with no network: make wheels images PIP_OPTIONS=--no-index
wheels: package
	$(BIN)/pip wheel --quiet --wheel-dir build/wheels $(PINNED) --requirement build/requirements.txt

# With ONCOFLOW_REGISTRY set, the images are pushed too.
images: package
	$(BUILD) --build-arg BASE=$(TRAINING_BASE) --file components/Containerfile --tag $(PREFIX)/components:$(TAG) .
	$(BUILD) --build-arg BASE=$(BASE) --file serving/Containerfile --target predictor --tag $(PREFIX)/predictor:$(TAG) .
	$(BUILD) --build-arg BASE=$(BASE) --file serving/Containerfile --target explainer --tag $(PREFIX)/explainer:$(TAG) .
ifdef ONCOFLOW_REGISTRY
	for name in components predictor explainer; do $(ENGINE) push $(PREFIX)/$$name:$(TAG) || exit; done
endif

# The bucket policies of the steps and of the served pods, for ONCOFLOW_STORE.
policies: install
	@$(BIN)/python -m oncoflow.backends.kubeflow.policies manifests build/policies

deploy: install
	$(TOOLS) $(BIN)/python -m oncoflow.backends.kubeflow.install manifests "$(CONTEXT)" "$(or $(OVERLAY),standalone)" "$(PROFILE)"

# Checks a real install. The kubeconfig must be named on the command line: one in the environment does not count.
test-live: install
	$(BIN)/pytest tests/live -p no:randomly --override-ini addopts=-ra --verbose --context "$(CONTEXT)" --host "$(HOST)" \
		--kubeconfig "$(if $(filter command line,$(origin KUBECONFIG)),$(KUBECONFIG))" $(addprefix --set=,$(SET)) $(PYTEST_ARGS)

clean:
	rm -rf build dist .mypy_cache .pytest_cache .ruff_cache .hypothesis
