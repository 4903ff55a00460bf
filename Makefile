# A thin front for CMake and the scripts. `make help` lists the targets.
BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
CTEST_FLAGS ?=
FUZZ_SECONDS ?= 180
export SOAK_SECONDS ?= 60

AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)
# Tests spend most of their time waiting, so more of them run at once than there are cores.
TEST_JOBS ?= $(shell echo $$((2 * $(JOBS))))
CTEST = cd $(BUILD) && ctest --parallel $(TEST_JOBS) --output-on-failure --no-tests=error $(CTEST_FLAGS)
export VERBATIM_BUILD := $(abspath $(BUILD))
MAKEFLAGS += --no-print-directory

.PHONY: all demo test test-apps test-install test-cross interop soak bench fuzz lint install package clean help

all: ## build, optimised; leaves build/bin/verbatim
	@scripts/packages build
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS)

demo: all ## stock rping and perftest on each device
	@scripts/packages demo
	@$(BUILD)/lib/verbatim/demo

test: all ## unit tests, and stock programs on each device
	@scripts/packages test
	@$(CTEST) -LE 'apps|interop|install|soak'

test-apps: all ## rdma-core's suite, UCX, libfabric, Open MPI, fio and more
	@scripts/packages test apps
	@scripts/conda-env $(BUILD)/conda
	@$(CTEST) -L apps

test-install: package ## the packages, and a build from a clone; needs root
	@scripts/packages demo install
	@$(AS_ROOT) sh -c '$(CTEST) -L install'

test-cross: ## the unit tests on aarch64, under qemu-user
	@scripts/cross-test $(CTEST_FLAGS)

interop: all ## against Linux's own rxe and siw, in QEMU; needs root
	@scripts/packages test
	@$(AS_ROOT) scripts/kernel-peer setup
	@$(AS_ROOT) sh -c '$(CTEST) -L interop --parallel 1'

soak: all ## kills, stops and packet loss under load, for SOAK_SECONDS on each device
	@scripts/packages test
	@$(CTEST) -L soak --parallel 1

bench: all ## speed beside TCP, UDP, UCX and libfabric; ROWS="..." picks rows
	@scripts/packages bench
	@bench/run $(ROWS)

fuzz: ## each fuzz target for FUZZ_SECONDS
	@scripts/packages build fuzz
	@scripts/fuzz --seconds $(FUZZ_SECONDS)

install: all ## into DESTDIR and PREFIX
	@DESTDIR='$(DESTDIR)' cmake --install $(BUILD) --prefix '$(PREFIX)'

package: all ## a .deb and a relocatable tarball, in the build folder
	@scripts/packages package
	@cd $(BUILD) && cpack

lint: ## format, static analysis, shell scripts and layering
	@scripts/packages build lint
	@scripts/lint

clean: ## remove the build folder
	rm -rf $(BUILD)

help: ## this list
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile
