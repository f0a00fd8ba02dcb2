# The fuzz targets. With LIBFUZZER they fuzz; without, they only replay the files that they are given.

FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 600
FUZZ_PROGRAMS = $(addprefix $B/tests/fuzz/fuzz_,$(FUZZERS))

fuzz:
	@$(INSTALL_DEPS) build fuzz
	@echo "Building in $B/fuzz"
	@$(SUBMAKE) B=$B/fuzz CC=clang SANITIZE=address,undefined LIBFUZZER=1 fuzzers
	@PYTHON=$(PYTHON) tests/fuzz/run.sh $B/fuzz $(FUZZ_SECONDS) $(FUZZERS)

fuzzers: $(FUZZ_PROGRAMS)

ifdef LIBFUZZER
# Only the product's coverage guides it.
$(call objects,$(LAYERS) cli fleet): override CFLAGS += -fsanitize=fuzzer-no-link
# These compare cubes and flow rules in pairs. Tracing that takes most of the time, and tells nothing.
$(filter-out $B/obj/steer/rules%,$(call objects,steer)) $B/obj/base/net/match.o: \
	override CFLAGS += -fno-sanitize-coverage=trace-cmp
FUZZ_MAIN = -fsanitize=fuzzer
else
$(FUZZ_PROGRAMS): $B/obj/tests/fuzz/replay.o
endif

$B/tests/fuzz/fuzz_rules: FUZZ_WRAPS = -Wl,--wrap=text_file_read
$B/tests/fuzz/fuzz_decode: FUZZ_WRAPS = -Wl,--wrap=calloc,--wrap=free,--wrap=memory_populate
$B/tests/fuzz/fuzz_decode: $(filter-out %/main.o,$(call objects,cli))
$(filter $B/tests/fuzz/fuzz_fleet%,$(FUZZ_PROGRAMS)): $B/libfleet.a

$(FUZZ_PROGRAMS): $B/%: $B/obj/%.o $(call objects,tests/fuzz/support tests/unit/support) $B/librcap.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) $(FUZZ_MAIN) $(FUZZ_WRAPS) -o $@ $(filter %.o,$^) \
		$(LIBRARIES) -lcmocka

.PHONY: fuzz fuzzers
