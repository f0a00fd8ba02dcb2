# docs/development.md describes the targets and their variables.

VERSION = 0.2.0

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
MANDIR ?= $(PREFIX)/share/man
CFLAGS ?= -O2 -g
# libnl keeps its headers off the compiler's search path.
LIBNL_INCLUDE ?= /usr/include/libnl3
# The build directory.
B ?= build
# Where the test guest's kernel is kept.
VM_CACHE ?= $B/vm
# The distribution's Python, which has its pytest; another may be first on PATH.
PYTHON = /usr/bin/$(shell $(INSTALL_DEPS) --python)

WARNINGS = -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2
override CPPFLAGS += -I. -isystem $(LIBNL_INCLUDE) -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 \
	-DRCAP_VERSION='"$(VERSION)"'
override CFLAGS += -std=gnu11 -pthread $(WARNINGS)
ifdef SANITIZE
override CFLAGS += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
endif
LDLIBS = -lpcap -lmlx5 -libverbs -lnl-3 -lcap-ng -ljansson -licuuc -lzstd -lz -lsystemd -lgcrypt
# rcap-fleet alone links these, so that the capturing process holds no HTTP or TLS code.
FLEET_LDLIBS = -lcurl -lexpat
LIBRARY_HEADERS = pcap/pcap.h infiniband/mlx5dv.h netlink/netlink.h cap-ng.h jansson.h \
	unicode/ucnv.h zstd.h zlib.h systemd/sd-daemon.h gcrypt.h curl/curl.h expat.h

LAYERS = base steer format capture writer decode engine diagnose
# Of all the C files under some folders.
objects = $(patsubst %.c,$B/obj/%.o,$(sort $(shell find $1 -name '*.c')))
programs = $(patsubst %.c,$B/%,$(wildcard $1))

# What a test links: the fleet's code and libraries too, if libfleet.a is among its prerequisites.
LIBRARIES = $(filter %/libfleet.a,$^) $B/librcap.a $(LDLIBS) \
	$(if $(filter %/libfleet.a,$^),$(FLEET_LDLIBS))

UNIT_TESTS = $(call programs,tests/unit/*/test_*.c)
TEST_TOOLS = $(call programs,tests/tools/*.c tests/nicsim/clients/*.c)
# These need a server, so a test in tests/fleet runs them.
FLEET_TRIALS = $(call programs,tests/fleet/*.c)
BENCH_PROGRAMS = $(patsubst %/main.c,$B/%,$(wildcard tests/bench/*/main.c))

INSTALL_DEPS = packaging/install-deps.sh
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
# A second make, so that packages are installed before anything compiles, even under -j.
SUBMAKE = $(MAKE) --no-print-directory --silent --output-sync=target -j$(shell nproc)

# Building

all: $B/rcap $B/rcap-fleet $B/nicsim

$B/obj/libraries-found:
	@mkdir -p $(@D)
	@for header in stdio.h $(LIBRARY_HEADERS); do \
		$(CC) $(CPPFLAGS) $(CFLAGS) -E -include $$header -x c /dev/null >/dev/null || { \
			echo "$(CC) cannot include <$$header>: run '$(INSTALL_DEPS) build'" >&2; \
			exit 1; \
		}; \
	done
	@touch $@

$B/obj/%.o: %.c | $B/obj/libraries-found
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

# For VERSION.
$(call objects,cli fleet engine/stats format/pcap): Makefile
# The assembler reads these, so the compiler does not list them.
$B/obj/cli/rdma/html/page.o: cli/rdma/html/page.css cli/rdma/html/page.js

$B/librcap.a: $(call objects,$(LAYERS))
# All that rcap-fleet has besides librcap.a and its main().
$B/libfleet.a: $(filter-out %cli/main.o,$(call objects,fleet cli))
$B/librcap.a $B/libfleet.a:
	rm -f $@
	$(AR) rcs $@ $^

$B/rcap: $(call objects,cli) $B/librcap.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$B/rcap-fleet: $B/obj/fleet/cli/main.o $B/libfleet.a $B/librcap.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS) $(FLEET_LDLIBS)

$B/nicsim: $(filter-out $B/obj/tests/nicsim/clients/%,$(call objects,tests/nicsim))
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^

$(UNIT_TESTS) $(FLEET_TRIALS): $B/%: $B/obj/%.o $(call objects,tests/unit/support) $B/librcap.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(LIBRARIES) -lcmocka
$(filter $B/tests/unit/fleet/%,$(UNIT_TESTS)) $(FLEET_TRIALS): $B/libfleet.a

$(TEST_TOOLS): $B/%: $B/obj/%.o $(call objects,tests/tools/support)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lpcap -lmlx5 -libverbs
$B/tests/tools/allreduce: $(call objects,tests/tools/ring)

$(BENCH_PROGRAMS): $B/%: $B/obj/%/main.o \
	$(filter-out %/main.o,$(call objects,tests/bench tests/tools/support)) $B/librcap.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

-include $(shell find $B/obj -name '*.d' 2>/dev/null)

include packaging/packaging.mk
include tests/suites.mk tests/packaging/cross.mk tests/thoroughness.mk tests/fuzz/fuzz.mk

clean:
	rm -rf $B

# Running

demo:
	@$(INSTALL_DEPS) build demo
	@echo "Building in $B"
	@$(SUBMAKE) all
	@mkdir -p $B/demo
	@$(SUDO) tests/demo.sh $B $B/demo

fleet-demo:
	@$(INSTALL_DEPS) build fleet-demo
	@echo "Building in $B, and fetching ClickHouse and MinIO into it"
	@$(SUBMAKE) all clickhouse minio
	@mkdir -p $B/fleet-demo
	@$(SUDO) env RCAP_BUILD=$(abspath $B) $(PYTHON) -B tests/fleet/demo.py $B/fleet-demo

BASELINE_TREE = $B/baseline/$(shell git rev-parse $(BASELINE))
bench:
	@$(INSTALL_DEPS) build bench
	@$(SUBMAKE) all tools duckdb clickhouse minio
ifdef BASELINE
	@mkdir -p $(BASELINE_TREE) && git archive $(BASELINE) | tar -xC $(BASELINE_TREE)
	@$(SUBMAKE) -C $(BASELINE_TREE) B=build all tools
endif
	@$(SUDO) $(PYTHON) -B -m tests.bench --build $B \
		$(if $(BASELINE),--baseline $(BASELINE_TREE)/build) $(ARGS)

SEED = 1
SOAK_SECONDS = 600
soak:
	@$(INSTALL_DEPS) build demo test
	@$(SUBMAKE) all tools clickhouse minio
	@$(SUDO) env RCAP_BUILD=$(abspath $B) RCAP_SOAK_SEED=$(SEED) RCAP_SOAK_SECONDS=$(SOAK_SECONDS) \
		$(PYTHON) -B -m pytest --quiet -rfEsP --show-capture=stdout \
		$$($(PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses=4) \
		--tb=short -o faulthandler_timeout=0 tests/soak

tools: $(TEST_TOOLS) $(BENCH_PROGRAMS) $(FLEET_TRIALS)
unit-tests: $(UNIT_TESTS)

# A sanitizer build holds an instrumented rcap, and borrows the plain model and tools.
asan tsan: %: instrument-% $B/nicsim tools
	@mkdir -p $B/$@/tests
	@ln -sfn ../nicsim $B/$@/nicsim
	@ln -sfn ../fetched $B/$@/fetched
	@ln -sfn ../../tests/tools $B/$@/tests/tools
	@ln -sfn ../../tests/nicsim $B/$@/tests/nicsim
instrument-asan:
	$(MAKE) B=$B/asan SANITIZE=address,undefined $B/asan/rcap $B/asan/rcap-fleet unit-tests fuzzers
instrument-tsan:
	$(MAKE) B=$B/tsan SANITIZE=thread $B/tsan/rcap $B/tsan/rcap-fleet

# Linting

FILES = $(wildcard .ci $(LAYERS) cli fleet etc packaging tests)
lint_files = $(sort $(filter $1,$(shell find $(FILES) -type f)))
LINT_FLAGS = $(CPPFLAGS) -std=gnu11 -pthread -O2 $(WARNINGS) -Werror
if_any = $(if $2,$1 $2)

lint:
	@$(INSTALL_DEPS) build lint
	@ls -d $(FILES) >/dev/null
	@$(SUBMAKE) --keep-going lint-all
	@echo "lint: no findings"

lint-all: lint-format lint-layers lint-shell lint-python \
	$(foreach tool,gcc clang tidy,$(addprefix lint-$(tool)/,$(call lint_files,%.c)))

# flake8 is packaged for the default Python alone.
lint-layers lint-python: PYTHON = /usr/bin/python3
lint-format:
	$(call if_any,clang-format --dry-run --Werror,$(call lint_files,%.c %.h))
lint-layers:
	$(call if_any,$(PYTHON) -B -m tests.layers,$(call lint_files,%.c %.h %.py))
lint-shell:
	$(call if_any,shellcheck,$(call lint_files,%.sh %.bash .ci/%))
lint-python:
	$(call if_any,$(PYTHON) -m flake8,$(call lint_files,%.py))
# gcc finds some faults only while it optimises, so it compiles in full.
lint-gcc/%:
	gcc $(LINT_FLAGS) -S -o /dev/null $*
lint-clang/%:
	clang $(LINT_FLAGS) -fsyntax-only $*
# -fno-caret-diagnostics silences the count of warnings hidden in system headers.
# At its default of 225,000 steps a function, the analyser alone takes a fifth of CI's time.
TIDY_NODES ?= 40000
lint-tidy/%:
	clang-tidy --quiet $* -- $(LINT_FLAGS) -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES)

.DELETE_ON_ERROR:
.PHONY: all clean demo fleet-demo bench soak tools unit-tests
.PHONY: asan tsan instrument-asan instrument-tsan
.PHONY: lint lint-all lint-format lint-layers lint-shell lint-python
