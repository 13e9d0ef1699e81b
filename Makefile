PYTHON ?= python3
BIN := .venv/bin
# Two stamps, so that the demo does not wait for the development tools.
PRODUCT := .venv/installed
TOOLS := .venv/installed-dev
# RELEASE=newest runs `test-clients` with today's releases, and not the pinned ones.
RELEASE ?= pinned
CLIENTS_pinned := tests/clients/node_modules
CLIENTS_newest := build/newest-clients/node_modules
CLIENTS := $(or $(CLIENTS_$(RELEASE)),$(error RELEASE is pinned or newest))
SERVERS := tests/servers/node_modules/installed
# Without their install scripts, so that none of their code runs outside the test.
NPM_INSTALL := npm install --ignore-scripts --no-package-lock --no-audit --no-fund
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check \
	--constraint constraints.txt

.PHONY: demo test test-slow test-postgres test-clients test-windows plugins bundle gate docs lint \
	bench bench-peers constraints $(CLIENTS_newest)/installed

demo: $(PRODUCT)
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: $(TOOLS)
	$(BIN)/pytest -n 3 --dist worksteal -m "not slow"

# Kills, races, purges, simulations, full disks, servers and the browser.
test-slow: $(TOOLS) $(if $(shell command -v npm),$(SERVERS))
	$(BIN)/pytest -n 3 --dist worksteal -m slow

# The hub's tests again, on a scratch PostgreSQL server.
test-postgres: $(TOOLS)
	sh tests/with_postgres.sh $(BIN)/pytest -n 2 tests/hub

# Linux only. The clients get no network but loopback, so the model is fetched first, and so are the
# dependencies: once as a plugin asks for them, and once as the bundle does.
test-clients: $(TOOLS) $(CLIENTS)/installed $(BIN)/uv
	grep -m1 '"version"' $(CLIENTS)/@*/*/package.json $(CLIENTS)/opencode-ai/package.json \
		| grep -E 'claude|cline|copilot|gemini|codex|opencode'
	-command -v pwsh || [ -e $(CLIENTS)/.cache/powershell ] || micromamba create --quiet --yes \
		--prefix "$(CURDIR)/$(CLIENTS)/.cache/powershell" --channel conda-forge powershell
	$(BIN)/pytest --quiet --setup-only tests/clients/real_clients.py >/dev/null
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && cp -RL plugins "$$scratch" && \
	UV_TOOL_DIR="$$scratch/tools" UV_TOOL_BIN_DIR="$$scratch/bin" $(BIN)/uv tool install --quiet \
		--cache-dir $(CLIENTS)/.cache/uv --python $(BIN)/python "$$scratch/plugins" && \
	$(BIN)/uv sync --quiet --cache-dir $(CLIENTS)/.cache/uv \
		--python $(BIN)/python --project "$$scratch/plugins"
	CLIENT_PACKAGES="$(CURDIR)/$(CLIENTS)" unshare --map-root-user --net sh -c \
		'ip link set lo up && $(BIN)/pytest tests/clients/real_*.py'

# Run it after changing a hook, a tool, the skill or the version.
plugins: $(PRODUCT)
	$(BIN)/python scripts/plugins.py

# For Claude Desktop, and with it the entry for the MCP registry.
bundle: plugins
	mkdir -p dist
	npx --yes @anthropic-ai/mcpb@2.1.2 pack plugins dist/carnet.mcpb
	$(BIN)/python scripts/plugins.py dist/carnet.mcpb

# Debian only: Windows' Python and git under Wine. docs/systems.md says what it needs and covers.
test-windows: $(TOOLS)
	$(BIN)/pytest --quiet --setup-only tests/system/test_files.py >/dev/null
	sh tests/wine/run.sh tests/system

# Ranking, abstention and corrections, on the project's own sets.
gate: $(TOOLS)
	$(BIN)/python benchmarks/gate.py

# The manual as a site, in build/site. A broken link or anchor fails it.
docs: $(TOOLS)
	$(BIN)/mkdocs build

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

# WORK is where the large homes are kept between runs, and APIS is a folder of OpenAPI files.
# CLONES, GITBUGS, RESTBENCH, BEAM, SWE and SDE are repositories.
bench: $(TOOLS) $(SERVERS)
	$(if $(DATA),,$(error Name the folder of data sets: make bench DATA=FOLDER))
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/quality.py "$(DATA)"
	$(if $(GITBUGS),$(BIN)/python benchmarks/developer_text.py --gitbugs "$(GITBUGS)")
	$(if $(CLONES),$(BIN)/python benchmarks/developer_text.py --notes $(CLONES))
	$(BIN)/python benchmarks/lifecycle.py "$(DATA)"
	$(if $(CLONES),$(BIN)/python benchmarks/corrections.py $(CLONES))
	$(BIN)/python benchmarks/languages.py
	$(BIN)/python benchmarks/speed.py $(if $(WORK),--work "$(WORK)")
	$(BIN)/python benchmarks/floors.py $(if $(WORK),--work "$(WORK)")
	$(BIN)/python benchmarks/sync.py $(if $(WORK),--work "$(WORK)")
	$(BIN)/python benchmarks/daemon.py $(if $(WORK),--work "$(WORK)")
	$(BIN)/python benchmarks/hooks.py "$(DATA)"
	$(if $(CLONES),$(BIN)/python benchmarks/delivery.py $(CLONES) --held-out)
	$(foreach clone,$(filter %/pivot %/thala,$(CLONES)),$(BIN)/python benchmarks/right_rule.py \
		"$(DATA)/tasks/$(notdir $(clone)).json" $(clone) &&) true
	$(if $(BEAM),$(BIN)/python benchmarks/conversations.py "$(DATA)" "$(BEAM)")
	$(if $(BEAM),$(BIN)/python benchmarks/archive.py "$(BEAM)" $(if $(WORK),--work "$(WORK)"))
	$(if $(SWE)$(SDE),$(BIN)/python benchmarks/past_work.py "$(DATA)" $(if $(SWE),--swe "$(SWE)") \
		$(if $(SDE),--sde "$(SDE)"))
	$(if $(SWE),$(BIN)/python benchmarks/past_work_speed.py "$(SWE)")
	$(BIN)/python benchmarks/pages.py $(if $(WORK),--work "$(WORK)")
	$(BIN)/python benchmarks/invoke.py
	$(BIN)/python benchmarks/hub.py $(if $(WORK),--work "$(WORK)")
	$(BIN)/python benchmarks/planning.py
	$(if $(APIS),$(BIN)/python benchmarks/api_planning.py --apis "$(APIS)")
	$(if $(RESTBENCH),$(BIN)/python benchmarks/api_planning.py --restbench "$(RESTBENCH)")
	$(if $(APIS),$(BIN)/python benchmarks/openapi_requests.py "$(APIS)"/*.json)
	$(MAKE) bench-peers

# Linux only. PEER_PYTHON names a Python 3.12 for the peers' own environments.
bench-peers: $(TOOLS)
	$(if $(DATA),,$(error Name the folder of data sets: make bench-peers DATA=FOLDER))
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/peers.py "$(DATA)" $(if $(WORK),--work "$(WORK)/peers") \
		$(if $(PEER_PYTHON),--python "$(PEER_PYTHON)")

# Pins the newest versions that pyproject.toml allows. Run it with the oldest supported Python.
constraints:
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	$(PYTHON) -m venv "$$scratch" && \
	"$$scratch/bin/pip" install --quiet --no-compile --editable '.[dev,browser]' && \
	"$$scratch/bin/pip" freeze --exclude-editable > "$$scratch/pins" && \
	{ grep '^#' constraints.txt; sed 's/$$/; python_version == "3.11"/' "$$scratch/pins"; } \
		> "$$scratch/constraints.txt" && \
	cp "$$scratch/constraints.txt" constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else \
	"Carnet needs Python 3.11 to 3.14. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(PRODUCT): pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(TOOLS): pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(PRODUCT)

$(BIN)/uv: | $(BIN)/python
	$(INSTALL) uv

tests/%/node_modules/installed: tests/%/package.json
	$(NPM_INSTALL) --prefix tests/$*
	@touch $@

$(CLIENTS_newest)/installed:
	rm -rf $(CLIENTS_newest) && mkdir -p $(CLIENTS_newest)
	sed -E 's/": "[0-9][^"]*"/": "latest"/' tests/clients/package.json \
		> $(dir $(CLIENTS_newest))package.json
	$(NPM_INSTALL) --prefix $(dir $(CLIENTS_newest)) --prefer-online
