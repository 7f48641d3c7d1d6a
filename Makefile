# `make help` lists the targets.

PREFIX ?= /usr/local
DESTDIR ?=
CARGO ?= cargo
PEER ?=
PYTEST_ARGS ?=
BENCH_ARGS ?=

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
LIBRARY := $(TARGET)/preload/libiolens.so
COMMAND := $(TARGET)/release/iolens
SOURCES := $(shell find Cargo.toml Cargo.lock $(dir $(wildcard */Cargo.toml)) -type f)
VENV := .venv/bin
DEMO := --manifest-path tests/demo/Cargo.toml
DEMO_BUILD := --locked $(DEMO) --target-dir '$(TARGET)/demo-build'
SUITE_ARGS := --library '$(LIBRARY)' --iolens '$(COMMAND)' --dir '$(TARGET)/suites'
FREESTANDING := -p iolens-preload --features freestanding

.PHONY: all install uninstall demo test test-suites lint bench clean help FORCE
# Cargo runs its own jobs, and the set-up script must not run twice at once.
.NOTPARALLEL:

all: $(LIBRARY) $(COMMAND) ## Build libiolens.so and iolens (needs Rust and a C compiler)

# Cargo knows best what is stale. Only `install` goes by time stamps, so that it runs under sudo,
# where there is no cargo.
ASK_CARGO := $(if $(filter-out install,$(or $(MAKECMDGOALS),all)),FORCE)

# A cargo run of its own: beside another package, feature unification would link Rust's std.
$(LIBRARY): $(SOURCES) $(ASK_CARGO)
	$(CARGO) build --locked $(FREESTANDING) --profile preload
	@touch '$@'

$(COMMAND): $(SOURCES) $(ASK_CARGO)
	$(CARGO) build --locked --release -p iolens
	@touch '$@'

# Running jobs have the old file mapped, and would crash if it changed under them.
define install-by-rename
mkdir -p '$(2)'
install -m 755 '$(1)' '$(2)/.$(notdir $(1)).new'
mv -f '$(2)/.$(notdir $(1)).new' '$(2)/$(notdir $(1))'
endef

install: $(LIBRARY) $(COMMAND) ## Install into DESTDIR/PREFIX/{bin,lib} (PREFIX is /usr/local)
	$(call install-by-rename,$(LIBRARY),$(DESTDIR)$(PREFIX)/lib)
	$(call install-by-rename,$(COMMAND),$(DESTDIR)$(PREFIX)/bin)

uninstall: ## Remove what install put there
	rm -f '$(DESTDIR)$(PREFIX)/bin/iolens' '$(DESTDIR)$(PREFIX)/lib/libiolens.so'

demo: all ## Profile a small MPI-IO job, print its summary and convert its log
	@scripts/setup.sh demo
	$(CARGO) build $(DEMO_BUILD)
	@scripts/demo.sh '$(COMMAND)' '$(TARGET)/demo-build/debug/iolens-demo' '$(TARGET)/demo'

test: all ## Run all tests (PYTEST_ARGS='-k stdio' picks among the end-to-end ones)
	@scripts/setup.sh test
	$(CARGO) test --locked --workspace
	$(VENV)/pytest $(PYTEST_ARGS)

test-suites: all ## Run CPython's own tests and DLIO under the preload (slow; needs micromamba)
	python3 tests/suites/cpython.py $(SUITE_ARGS)
	python3 tests/suites/dlio.py $(SUITE_ARGS)

lint: ## Check the format, lints and types of the Rust, Python and shell code
	@scripts/setup.sh lint
	$(CARGO) fmt --all --check
	$(CARGO) fmt $(DEMO) --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) clippy --locked $(FREESTANDING) -- -D warnings
	$(CARGO) clippy $(DEMO_BUILD) --all-targets -- -D warnings
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	shellcheck .ci/run scripts/*.sh

bench: all ## Measure the time added per call (PEER=path/to/lib.so compares another preload)
	@scripts/setup.sh bench
	python3 tests/bench/bench.py --iolens '$(COMMAND)' --dir '$(TARGET)/bench' \
		$(if $(PEER),--peer '$(PEER)') $(BENCH_ARGS)

clean: ## Remove what was built, and the Python environment
	$(CARGO) clean
	rm -rf .venv .pytest_cache .ruff_cache .mypy_cache

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile
