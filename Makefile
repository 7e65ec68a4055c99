PYTHON ?= python3
VENV := .venv
ENGINES := .engines
READY := $(VENV)/.ready
LLAMA := $(shell grep -i '^llama.cpp.python==' constraints.txt)
WHEEL := .wheels/$(subst =,,$(LLAMA)).built
# vLLM's wheels are for Linux, and only there does conda-forge have GPU builds to keep out.
ifeq ($(shell uname),Linux)
ON_LINUX := vllm
BUILD := =cpu*
endif
# tox runs its commands in .venv, and does not install the same packages again.
TOX_IN_VENV := PATH="$(abspath $(VENV))/bin:$$PATH" tox run --workdir .tox/in-venv --skip-env-install \
	--override 'testenv.allowlist_externals=*'

export CMAKE_ARGS ?= -DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(abspath .ci/llama-only.cmake)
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
	$(VENV)/bin/python -m pip wheel --quiet --no-deps --wheel-dir .wheels '$(LLAMA)'
	@touch $@

$(READY): pyproject.toml constraints.txt $(WHEEL) | $(VENV)/bin/python
	@echo "==> Installing tokparity and every CPU backend into $(VENV)"
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --find-links .wheels --editable '.[all,dev]'
	@touch $@

$(VENV)/bin/mlx_lm: | $(READY)
	@echo "==> Installing mlx-lm"
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[mlx]'

# tokparity looks for an engine's command beside its own.
$(VENV)/bin/llama-server: | $(VENV)/bin/python
	@echo "==> Installing llama-server from conda-forge, with micromamba"
	micromamba create --quiet --yes --prefix $(abspath $(ENGINES))/conda -c conda-forge 'llama.cpp=9222$(BUILD)'
	ln -sf $(abspath $(ENGINES))/conda/bin/llama-server $(VENV)/bin

# In one prefix with llama.cpp, Ollama would load that one's ggml and crash on every model.
$(VENV)/bin/ollama: | $(VENV)/bin/python
	@echo "==> Installing Ollama from conda-forge, with micromamba"
	micromamba create --quiet --yes --prefix $(abspath $(ENGINES))/ollama -c conda-forge 'ollama=0.24.0$(BUILD)'
	ln -sf $(abspath $(ENGINES))/ollama/bin/ollama $(VENV)/bin

# vLLM needs an older transformers than ours. Importing it once tries the install, and compiles only what is used.
$(VENV)/bin/vllm: requirements-vllm.txt | $(VENV)/bin/python
	@echo "==> Installing vLLM, without its GPU libraries, into $(ENGINES)/vllm"
	$(VENV)/bin/python -m venv $(ENGINES)/vllm
	$(ENGINES)/vllm/bin/python -m pip install --quiet --no-compile --constraint $< torch
	$(ENGINES)/vllm/bin/python -m pip install --quiet --no-compile --no-deps --requirement $<
	PYTHONDONTWRITEBYTECODE= PYTHONPATH=harness $(ENGINES)/vllm/bin/python -c 'from tokparity.backends.kinds.vllm import Vllm; Vllm.prepare()'
	touch $(ENGINES)/vllm/bin/vllm
	ln -sf $(abspath $(ENGINES))/vllm/bin/vllm $@

$(VENV)/lib/node_modules/@huggingface/tokenizers: | $(VENV)/bin/python
	@echo "==> Installing @huggingface/jinja and @huggingface/tokenizers with npm"
	@command -v node > /dev/null && command -v npm > /dev/null || { \
		micromamba create --quiet --yes --prefix $(abspath $(ENGINES))/node -c conda-forge 'nodejs=22' && \
		ln -sf $(abspath $(ENGINES))/node/bin/node $(VENV)/bin; }
	PATH="$$PATH:$(abspath $(ENGINES))/node/bin" npm install --global --silent --ignore-scripts --prefix $(VENV) \
		@huggingface/jinja@0.5.13 @huggingface/tokenizers@0.2.0
