# The API servers' version: a minor version that local-setup pins, or a full one. Empty is the newest pinned.
KUBERNETES_VERSION ?=
export KUBERNETES_VERSION
# A folder with Gateway API's own CRDs. Empty is the small ones of local-setup. Tests run in another directory.
override GATEWAY_API_CRDS := $(abspath $(GATEWAY_API_CRDS))
export GATEWAY_API_CRDS

# Always the whole workspace: one package alone would rebuild dependencies with other features.
CARGO_FLAGS := --workspace --locked
BIN := $(or $(CARGO_TARGET_DIR),target)/debug
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
DEMO := $(or $(CARGO_TARGET_DIR),target)/demo
HUB := $(BIN)/fleetgate
LOCAL_SETUP := $(BIN)/local-setup
SCRIPTS = .ci/run $(shell git ls-files '*.sh')

.DEFAULT_GOAL := help
.PHONY: help bench build check demo demo-build playground test test-image lint generate verify-generated

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-18s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build the hub, the agent and local-setup
	cargo build $(CARGO_FLAGS)

# Only what the demo runs: no agent, and no AWS SDK.
demo-build:
	cargo build $(CARGO_FLAGS) --profile demo --no-default-features --bin fleetgate --bin local-setup

demo: demo-build ## Show the main job on three local clusters (no Docker, no root)
	@$(DEMO)/local-setup demo --hub $(DEMO)/fleetgate

playground: demo-build ## Leave the demo's fleet running, with commands to try
	@$(DEMO)/local-setup playground --hub $(DEMO)/fleetgate

# End-to-end tests mostly wait, so more of them run at once than a small machine has cores.
# A failed test prints long logs, so the panics are repeated at the end. The image is built with the CPU that they leave.
test: SHELL := bash
test: build ## Run every test; TEST=word runs those with that word in their name
	cargo test $(CARGO_FLAGS) --no-run
	set -o pipefail; nice -n 19 $(if $(TEST),true,$(MAKE) --assume-old=build test-image) > $(BIN)/image.log 2>&1 & image=$$!; \
	  cargo test $(CARGO_FLAGS) --no-fail-fast -- --test-threads=3 $(TEST) | tee $(BIN)/test.log; tests=$$?; \
	  wait $$image; image=$$?; tail -n 40 $(BIN)/image.log; \
	  grep -A 2 'panicked at' $(BIN)/test.log | cut -c 1-900; (( tests == 0 && image == 0 ))

.PHONY: last-release test-upgrade fixtures
LAST_RELEASE := fe425d8
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
export LAST_RELEASE_DIR := $(TARGET)/release-$(LAST_RELEASE)

$(LAST_RELEASE_DIR)/source:
	rm -rf $@.partial && mkdir -p $@.partial
	git archive --output $@.tar $(LAST_RELEASE)
	tar -xf $@.tar -C $@.partial && rm $@.tar && mv $@.partial $@

# With a target directory in common, cargo would take one tree's build for the other's.
last-release: $(LAST_RELEASE_DIR)/source
	cd $< && cargo build $(CARGO_FLAGS) --target-dir $(LAST_RELEASE_DIR)/target

test-upgrade: build last-release ## Build the last release from git, make a fleet with it, and upgrade that
	cargo test $(CARGO_FLAGS) --test upgrade -- --test-threads=2 --skip recording:: $(TEST)

fixtures: last-release ## Record what the last release stores, in hub/tests/fixtures
	FIXTURES=$(CURDIR)/hub/tests/fixtures/$(LAST_RELEASE) cargo test $(CARGO_FLAGS) --test upgrade -- recording::

.PHONY: chaos fuzz
chaos: SEED ?= $(shell date +%s)
chaos: ROUNDS ?= 10
chaos: build ## Random changes under random faults, for ROUNDS (10) of up to a minute; SEED repeats a script
	CHAOS_SEED=$(SEED) CHAOS_ROUNDS=$(ROUNDS) cargo test $(CARGO_FLAGS) --test e2e -- --nocapture chaos::the_fleet

fuzz: ## Fuzz each parser for FUZZ_SECONDS (60), or those in TARGETS (needs cargo-fuzz)
	hub/fuzz/run.sh $(TARGETS)

test-image: build ## Build a static binary, assemble the image without Docker, and run it
	crane=$$($(LOCAL_SETUP) tool crane) && CRANE="$$crane" manifests/image/check.sh

# local-setup is optimised too: a slow client would pad every baseline.
bench: ## Measure the release build; MEASURES="create dns" runs only those
	cargo build $(CARGO_FLAGS) --release --bin fleetgate --bin local-setup --bin stand-in
	@$(RELEASE)/local-setup bench --hub $(RELEASE)/fleetgate $(MEASURES)

check: ## Run rustfmt, clippy and the tests that need no cluster
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	cargo test $(CARGO_FLAGS) --lib --bins --test pure --test layers

lint: build lint-workflows ## Run rustfmt, cargo check, clippy, shellcheck, actionlint and cargo deny
	cargo fmt --all --check
	cargo check $(CARGO_FLAGS)
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	shellcheck=$$($(LOCAL_SETUP) tool shellcheck) && "$$shellcheck" $(SCRIPTS)
	deny=$$($(LOCAL_SETUP) tool cargo-deny) && "$$deny" $(CARGO_FLAGS) check bans licenses sources

generate: build ## Rewrite the generated files
	rm -rf manifests/crds && mkdir -p manifests/crds
	$(HUB) crds --out manifests/crds
	hub/reference.sh $(BIN) > docs/cli.md
	helm=$$($(LOCAL_SETUP) tool helm) && HELM="$$helm" manifests/generate.sh

verify-generated: build ## Fail if `make generate` would change a file
	hub/reference.sh $(BIN) | diff -u docs/cli.md -
	fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && \
	  cp -R manifests/. "$$fresh" && rm -r "$$fresh/crds" && $(HUB) crds --out "$$fresh/crds" && \
	  helm=$$($(LOCAL_SETUP) tool helm) && HELM="$$helm" "$$fresh/generate.sh" && diff -ru manifests "$$fresh"

include local-setup/containers.mk local-setup/gitops.mk manifests/release/release.mk
