# `make help` lists the targets.

PREFIX ?= /usr/local
DESTDIR ?=
CARGO ?= cargo
SYSROOT ?=
PEER ?=
PYTEST_ARGS ?=
WORKERS ?= 3
BENCH_ARGS ?=
SCALE_ARGS ?=
EXAMPLES_ARGS ?=
TRAINING_ARGS ?=
APPLICATIONS_ARGS ?=
MINUTES ?= 30
SEED ?= 1
REST ?= 1
PREEMPTIONS ?= 3
INSTALLED ?=
PYTHON ?= python3

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
LIBRARY := $(TARGET)/preload/libiolens.so
COMMAND := $(TARGET)/release/iolens
SOURCES := $(shell find Cargo.toml Cargo.lock $(dir $(wildcard */Cargo.toml $(addsuffix /*/Cargo.toml,formats runtime tools))) -type f)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
DIST := $(TARGET)/dist
OLD_GLIBC := $(or $(SYSROOT),.venv/conda/glibc217/$(shell uname -m)-conda-linux-gnu/sysroot)
VENV := .venv/bin
DEMO := --manifest-path tests/demo/Cargo.toml
DEMO_BUILD := --locked $(DEMO) --target-dir '$(TARGET)/demo-build'
SUITE_ARGS := --library '$(LIBRARY)' --iolens '$(COMMAND)' --dir '$(TARGET)/suites'
RUST_TESTS := test --locked --release --config tests/cargo.toml --workspace --exclude iolens-preload
# With the whole workspace, so that they share its compiled dependencies.
MODELS := --features iolens-recorder/models --test models
FREESTANDING := -p iolens-preload --features freestanding

.PHONY: all install uninstall dist demo examples test test-models test-release test-frameworks test-spark test-training test-applications test-suites test-gpu endurance lint bench bench-gpu bench-service scale clean help FORCE
# Cargo runs its own jobs, and the set-up script must not run twice at once.
.NOTPARALLEL:

all: $(LIBRARY) $(COMMAND) ## Build libiolens.so and iolens (needs Rust and a C compiler)

# Cargo knows best what is stale. Only `install` goes by time stamps, so that it runs under sudo,
# where there is no cargo.
ASK_CARGO := $(if $(filter-out install,$(or $(MAKECMDGOALS),all)),FORCE)

# A cargo run of its own: beside another package, feature unification would link Rust's std.
$(LIBRARY): $(SOURCES) $(ASK_CARGO)
	$(CARGO) build --locked $(FREESTANDING) --profile preload || scripts/compilers.sh $(CARGO)
	@touch '$@'

$(COMMAND): $(SOURCES) $(ASK_CARGO)
	$(CARGO) build --locked --release -p iolens
	@touch '$@'

# Running jobs have the old file mapped, and would crash if it changed under them.
define install-by-rename
install -m 755 '$(1)' '$(2)/.$(notdir $(1)).new'
mv -f '$(2)/.$(notdir $(1)).new' '$(2)/$(notdir $(1))'
endef

BASH_COMPLETION := share/bash-completion/completions/iolens
ZSH_COMPLETION := share/zsh/site-functions/_iolens
FISH_COMPLETION := share/fish/vendor_completions.d/iolens.fish
MODULEFILE := share/modulefiles/iolens/$(VERSION)
HEADER := include/iolens.h
SHARED := $(HEADER) $(BASH_COMPLETION) $(ZSH_COMPLETION) $(FISH_COMPLETION) $(MODULEFILE)

# All users must be able to read it, whatever the administrator's umask.
define install-into
umask 022 && mkdir -p $(foreach folder,bin lib $(dir $(SHARED)),'$(1)/$(folder)')
$(call install-by-rename,$(LIBRARY),$(1)/lib)
$(call install-by-rename,$(COMMAND),$(1)/bin)
install -m 644 $(HEADER) '$(1)/$(HEADER)'
install -m 644 packaging/modulefile '$(1)/$(MODULEFILE)'
umask 022 && '$(COMMAND)' completions bash >'$(1)/$(BASH_COMPLETION)'
umask 022 && '$(COMMAND)' completions zsh >'$(1)/$(ZSH_COMPLETION)'
umask 022 && '$(COMMAND)' completions fish >'$(1)/$(FISH_COMPLETION)'
umask 022 && '$(COMMAND)' man-pages '$(1)/share/man/man1'
endef

install: $(LIBRARY) $(COMMAND) ## Install into DESTDIR/PREFIX/{bin,include,lib,share} (PREFIX is /usr/local)
	$(call install-into,$(DESTDIR)$(PREFIX))

uninstall: ## Remove what install put there
	rm -f $(foreach file,bin/iolens lib/libiolens.so $(SHARED),'$(DESTDIR)$(PREFIX)/$(file)') \
		'$(DESTDIR)$(PREFIX)'/share/man/man1/iolens.1 '$(DESTDIR)$(PREFIX)'/share/man/man1/iolens-*.1

dist: all ## Pack a relocatable tarball and a wheel for glibc 2.17 into target/dist
	$(if $(SYSROOT),,@scripts/setup.sh dist)
	rm -rf '$(DIST)/iolens-$(VERSION)'
	$(call install-into,$(DIST)/iolens-$(VERSION))
	packaging/dist.sh '$(DIST)/iolens-$(VERSION)' '$(dir $(COMMAND))' '$(abspath $(OLD_GLIBC))'

# What is missing is told before the build, which takes minutes.
setup-%: FORCE
	@scripts/setup.sh $*

demo: setup-demo all ## Profile a small MPI-IO job, print its summary and convert its log
	$(CARGO) build $(DEMO_BUILD)
	@scripts/demo.sh '$(COMMAND)' '$(TARGET)/demo-build/debug/iolens-demo' '$(TARGET)/demo'

examples: setup-examples all ## Diagnose and time the slow and the fast form of each example (EXAMPLES_ARGS=loader picks one)
	@env $$(grep '^[A-Z]' tests/support/mpi.env) \
		python3 examples/run.py --iolens '$(COMMAND)' --dir '$(TARGET)/examples' $(EXAMPLES_ARGS)

test: setup-test all ## Run all tests (PYTEST_ARGS='-k stdio' picks among the end-to-end ones)
	$(CARGO) $(RUST_TESTS)
	$(CARGO) $(RUST_TESTS) $(MODELS)
	@# That has put its own build of the command in the optimised one's place.
	$(CARGO) build --locked --release -p iolens
	$(VENV)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

test-models: ## Model-check the lock-free tables further than `make test` does (PREEMPTIONS=3)
	LOOM_MAX_PREEMPTIONS=$(PREEMPTIONS) $(CARGO) $(RUST_TESTS) $(MODELS) -- --include-ignored

test-release: all ## Test cold installs, aarch64, 120 steps on NFS, 20,000 simulated deliveries and a million files' report (slow; needs micromamba)
	@scripts/setup.sh test release
	$(CARGO) test --locked --release -p iolens --test report
	$(CARGO) test --locked --release -p iolens-delivery --lib log_folder::simulation -- --ignored
	$(VENV)/pytest -m release $(PYTEST_ARGS)

test-frameworks: all ## Test on real PyTorch, JAX, TensorFlow and Hugging Face (slow; needs micromamba)
	@scripts/setup.sh test frameworks
	$(VENV)/pytest -m frameworks $(PYTEST_ARGS)

test-spark: all ## Set the queries of contrib/spark under real PySpark beside `iolens site` (slow; needs Java)
	@scripts/setup.sh test spark
	$(VENV)/pytest -m spark $(PYTEST_ARGS)

test-training: all ## Set the first warning beside the own timers of seven PyTorch loops (TRAINING_ARGS='--device cuda')
	@scripts/setup.sh test frameworks
	$(VENV)/python tests/suites/training.py $(SUITE_ARGS) \
		--python '$(or $(FRAMEWORKS_PYTHON),.venv/conda/frameworks/bin/python)' $(TRAINING_ARGS)

test-applications: all ## Set the seconds at stake beside what a fix saves in real applications (APPLICATIONS_ARGS=ncks picks one)
	@scripts/setup.sh applications
	$(VENV)/python tests/suites/applications.py $(SUITE_ARGS) $(APPLICATIONS_ARGS)

test-suites: all ## Run CPython's own tests and DLIO under the preload (slow; needs micromamba)
	python3 tests/suites/cpython.py $(SUITE_ARGS)
	python3 tests/suites/dlio.py $(SUITE_ARGS)

endurance: all ## Run threads, forks, signals and kills under the preload (MINUTES=30 SEED=1; REST=20 eases it)
	@scripts/setup.sh endurance
	$(VENV)/python tests/endurance.py --minutes $(MINUTES) --seed $(SEED) --rest $(REST) --dir '$(TARGET)/endurance'

# A GPU node may have no Rust and no network, so these two install nothing.
test-gpu: $(if $(INSTALLED),,all) ## Test on a real GPU with PYTHON's pytest (INSTALLED=PREFIX tests that iolens)
	INSTALLED='$(INSTALLED)' $(PYTHON) -m pytest tests/gpu/test_real_gpu*.py $(PYTEST_ARGS)

bench-gpu: $(if $(INSTALLED),,all) ## Measure the time added to copies and to training on a real GPU
	$(PYTHON) tests/bench/real_gpu.py --iolens '$(if $(INSTALLED),$(INSTALLED)/bin/iolens,$(COMMAND))' $(BENCH_ARGS)

lint: ## Check the format, lints and types of the Rust, Python and shell code
	@scripts/setup.sh lint
	$(CARGO) fmt --all --check
	$(CARGO) fmt $(DEMO) --check
	$(CARGO) clippy --locked --release --workspace --all-targets -- -D warnings
	$(CARGO) clippy --locked --release --workspace $(MODELS) -- -D warnings
	$(CARGO) clippy --locked --profile preload $(FREESTANDING) -- -D warnings
	$(CARGO) clippy $(DEMO_BUILD) --all-targets -- -D warnings
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	shellcheck .ci/run scripts/*.sh contrib/*.sh packaging/*.sh tests/systems/*/cc

bench: all ## Measure the time added per call, and the readers (PEER=path/to/lib.so compares another preload)
	@scripts/setup.sh bench
	python3 tests/bench/bench.py --iolens '$(COMMAND)' --dir '$(TARGET)/bench' \
		$(if $(PEER),--peer '$(PEER)') $(BENCH_ARGS)

bench-service: all ## As root: measure the service, and what --ebpf adds to each call
	python3 tests/bench/service.py '$(COMMAND)' '$(LIBRARY)'

scale: all ## Measure many files, many ranks, long jobs and a million logs (slow; SCALE_ARGS=--only=NAME picks one)
	@scripts/setup.sh bench endurance
	$(CARGO) build --locked --release -p iolens -p iolens-delivery --example scale
	python3 tests/bench/scale.py --iolens '$(COMMAND)' --dir '$(TARGET)/scale' \
		$(if $(PEER),--peer '$(PEER)') $(SCALE_ARGS)

clean: ## Remove what was built, and the Python environment
	$(CARGO) clean
	rm -rf .venv .pytest_cache .ruff_cache .mypy_cache

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile
