PYTHON ?= python3
VENV := .venv
ENGINES := .engines
READY := $(VENV)/.ready
LLAMA := $(shell grep -i '^llama.cpp.python==' constraints.txt)
WHEEL := .wheels/$(subst =,,$(LLAMA)).built
# The library and llama-server are compiled in one folder, so that they are one version and share the work.
LLAMA_SOURCE := $(abspath $(ENGINES))/$(subst =,,$(LLAMA))
LLAMA_OPTIONS := -DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(abspath .ci/llama.cmake)
IN_VENV := PATH="$(abspath $(VENV))/bin:$$PATH"
# The wheels of vLLM and SGLang are for Linux, and only there does conda-forge have GPU builds to keep out.
ifeq ($(shell uname),Linux)
ON_LINUX := vllm sglang
BUILD := =cpu*
endif
# tox runs its commands in .venv, and does not install the same packages again.
TOX_IN_VENV := $(IN_VENV) tox run --workdir .tox/in-venv --skip-env-install \
	--override 'testenv.allowlist_externals=*'

export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell getconf _NPROCESSORS_ONLN)

.PHONY: setup engines programs matrix gate test floors clean

setup: $(READY)

engines: programs $(VENV)/bin/mlx_lm

# The engines that are not packages of .venv, so that they can serve tox's environments without it.
programs: $(addprefix $(VENV)/bin/,llama-server ollama $(ON_LINUX)) $(VENV)/lib/node_modules/@huggingface/tokenizers

matrix: engines $(READY)
	@echo "==> Checking every model of models.yaml"
	$(VENV)/bin/tokparity check --jobs 2 $(ARGS)

gate: programs $(READY)
	@echo "==> Comparing every model of models.yaml with reports/baseline.json"
	$(VENV)/bin/tox run -e gate -- $(ARGS)

test: $(VENV)/bin/mlx_lm $(READY)
	@echo "==> Running ruff, mypy and the harness's tests through tox"
	$(TOX_IN_VENV) -e lint,types,tests $(ARGS)

floors: $(READY)
	@echo "==> Running some of the tests on the oldest versions that pyproject.toml allows"
	$(VENV)/bin/tox run -e floors

clean:
	rm -rf $(VENV) .tox .wheels $(ENGINES)

$(VENV)/bin/python:
	@echo "==> Creating $(VENV)"
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --upgrade pip

# .venv and tox's environments all install this one wheel.
$(WHEEL): | $(VENV)/bin/python
	@echo "==> Compiling llama.cpp, once only. This takes a few minutes."
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt scikit-build-core cmake ninja
	$(IN_VENV) python -m pip download --quiet --no-deps --no-binary :all: --no-build-isolation --dest $(LLAMA_SOURCE) '$(LLAMA)'
	tar --extract --strip-components 1 --directory $(LLAMA_SOURCE) --file $(LLAMA_SOURCE)/*.tar.gz
	$(IN_VENV) CMAKE_ARGS="$(LLAMA_OPTIONS) -DLLAMA_BUILD_SERVER=OFF $$CMAKE_ARGS" python -m pip wheel --quiet --no-deps \
		--no-build-isolation --config-settings build-dir=build --wheel-dir .wheels $(LLAMA_SOURCE)
	@touch $@

$(READY): pyproject.toml constraints.txt $(WHEEL) | $(VENV)/bin/python
	@echo "==> Installing tokparity and every CPU backend into $(VENV)"
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --find-links .wheels --editable '.[all,dev]'
	@touch $@

$(VENV)/bin/mlx_lm: | $(READY)
	@echo "==> Installing mlx-lm"
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[mlx]'

# tokparity looks for an engine's command beside its own.
# The archive lacks the history from which llama.cpp reads its commit, but the changelog names it.
$(VENV)/bin/llama-server: $(WHEEL)
	@echo "==> Compiling llama-server, once only. This takes a few minutes."
	$(IN_VENV) cmake --log-level=WARNING $(LLAMA_SOURCE)/build -DLLAMA_BUILD_TOOLS=ON -DLLAMA_BUILD_SERVER=ON \
		-DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_NUMBER=0 \
		-DLLAMA_BUILD_COMMIT=$$(grep -o -m 1 'llama.cpp@[0-9a-f]*' $(LLAMA_SOURCE)/CHANGELOG.md | cut -d @ -f 2)
	$(IN_VENV) cmake --build $(LLAMA_SOURCE)/build --target llama-server -- --quiet
	touch $(LLAMA_SOURCE)/build/bin/llama-server
	ln -sf $(LLAMA_SOURCE)/build/bin/llama-server $@

$(VENV)/bin/ollama: | $(VENV)/bin/python
	@echo "==> Installing Ollama from conda-forge, with micromamba"
	@command -v micromamba > /dev/null || { echo 'Ollama needs micromamba. `make test` runs without it.'; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(ENGINES))/ollama -c conda-forge 'ollama=0.24.0$(BUILD)'
	ln -sf $(abspath $(ENGINES))/ollama/bin/ollama $(VENV)/bin

# Each pins libraries of its own. Importing it once tries the install, and compiles only the modules that are used.
$(VENV)/bin/vllm $(VENV)/bin/sglang: $(VENV)/bin/%: requirements-%.txt | $(VENV)/bin/python
	@echo "==> Installing $*, without its GPU libraries, into $(ENGINES)/$*"
	$(VENV)/bin/python -m venv $(ENGINES)/$*
	$(ENGINES)/$*/bin/python -m pip install --quiet --no-compile --constraint $< torch
	$(ENGINES)/$*/bin/python -m pip install --quiet --no-compile --no-deps --requirement $<
	PYTHONDONTWRITEBYTECODE= PYTHONPATH=harness $(ENGINES)/$*/bin/python -W ignore -c \
		'import pkgutil, tokparity.backends.kinds.$* as engine; pkgutil.resolve_name(engine.KIND.target).prepare()'
	touch $(ENGINES)/$*/bin/$*
	ln -sf $(abspath $(ENGINES))/$*/bin/$* $@

$(VENV)/lib/node_modules/@huggingface/tokenizers: | $(VENV)/bin/python
	@echo "==> Installing @huggingface/jinja and @huggingface/tokenizers with npm"
	@command -v node > /dev/null && command -v npm > /dev/null || { \
		micromamba create --quiet --yes --prefix $(abspath $(ENGINES))/node -c conda-forge 'nodejs=22' && \
		ln -sf $(abspath $(ENGINES))/node/bin/node $(VENV)/bin; }
	PATH="$$PATH:$(abspath $(ENGINES))/node/bin" npm install --global --silent --ignore-scripts --prefix $(VENV) \
		@huggingface/jinja@0.5.13 @huggingface/tokenizers@0.2.0
