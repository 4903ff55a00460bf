# A thin front for CMake and the scripts. `make help` lists the targets.
BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
CTEST_FLAGS ?=

export VERBATIM_BUILD := $(abspath $(BUILD))
MAKEFLAGS += --no-print-directory

.PHONY: all demo test test-apps interop bench fuzz lint install package clean help

all: ## build, optimised; leaves build/bin/verbatim
	@scripts/packages build
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(JOBS)

demo: all ## stock rping and perftest on each device
	@scripts/packages demo
	@$(BUILD)/lib/verbatim/demo

test: all ## unit tests, and stock programs on each device
	@scripts/packages test
	@ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure -LE 'apps|interop' $(CTEST_FLAGS)

lint: ## format, static analysis, shell scripts and layering
	@scripts/packages build lint
	@scripts/lint

clean: ## remove the build folder
	rm -rf $(BUILD)

help: ## this list
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' Makefile
