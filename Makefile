# A thin front for CMake and the scripts. `make help` lists the targets.
BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
CTEST_FLAGS ?=
FUZZ_SECONDS ?= 180
export SOAK_SECONDS ?= 60

AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)
# Under sudo, the caller's checkout is built as the caller, who could not replace root's files later.
AS_OWNER = $(if $(filter 0:$(SUDO_UID),$(shell id -u):$(shell stat -c %u .)),runuser -u '$(SUDO_USER)' --)
# Tests spend most of their time waiting, so more of them run at once than there are cores.
TEST_JOBS ?= $(shell echo $$((2 * $(JOBS))))
# After a run as root, the trap gives ctest's logs back to the build's owner.
CTEST = cd $(BUILD) && trap 'chown -Rf --reference=. Testing || true' EXIT && \
	ctest --parallel $(TEST_JOBS) --output-on-failure --no-tests=error $(CTEST_FLAGS)
export VERBATIM_BUILD := $(abspath $(BUILD))
MAKEFLAGS += --no-print-directory

INSTALLED = bin/verbatim lib/verbatim include/verbatim lib/pkgconfig/verbatim.pc lib/cmake/verbatim \
	share/doc/verbatim share/man/man1/verbatim.1.gz share/bash-completion/completions/verbatim

.PHONY: all product demo test test-apps test-gpu test-install test-cross interop soak bench fuzz lint \
	install uninstall package clean help

all: product ## build, optimised; leaves build/bin/verbatim
	@$(AS_OWNER) cmake --build $(BUILD) --parallel $(JOBS)

product: ## the same without the tests, examples and benchmarks
	@scripts/packages build
	@$(AS_OWNER) cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@$(AS_OWNER) cmake --build $(BUILD) --parallel $(JOBS) --target product

demo: product ## stock rping and perftest on each device
	@scripts/packages demo
	@$(BUILD)/lib/verbatim/demo

test: all ## unit tests, and stock programs on each device
	@scripts/packages test
	@$(CTEST) -LE 'apps|interop|install|soak|gpu'

test-apps: all ## rdma-core's suite, UCX, libfabric, Open MPI, fio and more
	@scripts/packages test apps
	@scripts/conda-env $(BUILD)/conda rdma-core ucx libfabric
	@$(CTEST) -L apps

test-gpu: all ## GPU memory and NCCL, on an NVIDIA GPU; PYTHON names one that has PyTorch
	@if nvidia-smi --list-gpus >/dev/null 2>&1; then \
		($(CTEST) -L gpu --parallel 1 --verbose) && scripts/packages bench && bench/run 'gpu-*'; \
	else echo "There is no NVIDIA GPU here, so nothing was tested."; fi

test-install: package ## the packages, and a build from a clone; needs root
	@scripts/packages demo install
	@$(AS_ROOT) sh -c "$(CTEST) -L install"

test-cross: ## the unit tests on aarch64, under qemu-user
	@scripts/cross-test $(CTEST_FLAGS)

interop: all ## against Linux's own rxe and siw, in QEMU; needs root
	@scripts/packages test
	@$(AS_ROOT) scripts/kernel-peer setup
	@$(AS_ROOT) sh -c "$(CTEST) -L interop --parallel 1"

soak: all ## kills, stops and packet loss under load, for SOAK_SECONDS on each device
	@scripts/packages test
	@$(CTEST) -L soak --parallel 3

bench: all ## speed beside TCP, UDP, UCX and libfabric; ROWS="..." picks rows
	@scripts/packages bench
	@bench/run $(ROWS)

fuzz: ## each fuzz target for FUZZ_SECONDS
	@scripts/packages build fuzz
	@scripts/fuzz --seconds $(FUZZ_SECONDS)

install: product ## into DESTDIR and PREFIX
	@umask 022 && DESTDIR='$(DESTDIR)' cmake --install $(BUILD) --prefix '$(PREFIX)'
	@rm -f $(BUILD)/install_manifest.txt

uninstall: ## remove it from there
	@cd '$(DESTDIR)$(PREFIX)/' && rm -rfv $(INSTALLED)

package: all ## a .deb and a relocatable tarball, in the build folder
	@scripts/packages package
	@cd $(BUILD) && umask 022 && $(AS_OWNER) cpack

lint: ## format, static analysis, scripts and layering
	@scripts/packages build lint
	@command -v ruff >/dev/null || scripts/conda-env $(BUILD)/conda-lint ruff
	@scripts/lint

clean: ## remove the build folder
	rm -rf $(BUILD)

help: ## this list
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile
