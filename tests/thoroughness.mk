# What the tests reach, and what they notice. Included by the Makefile.

PRODUCT = $(LAYERS) cli fleet

# Only the product is counted, so the model and the tools keep their speed.
ifdef COUNT_LINES
$(call objects,$(PRODUCT)): override CFLAGS += -Og --coverage -fprofile-update=atomic
override LDLIBS += --coverage -Wl,--wrap=_exit $B/obj/tests/coverage/exit.o
$B/librcap.a $B/obj/rcap-failing.o: | $B/obj/tests/coverage/exit.o
endif

coverage:
	@$(INSTALL_DEPS) build demo test coverage
	@echo "Building in $B/$@"
	@$(SUBMAKE) B=$B/$@ CC=gcc COUNT_LINES=yes all tools unit-tests
	@$(SUDO) $(PYTHON) -B -m tests.coverage --build $B/$@ $(ARGS) $(PRODUCT)

faults:
	@$(INSTALL_DEPS) build test fleet-demo
	@$(SUBMAKE) clickhouse minio
	@$(SUDO) env RCAP_BUILD=$(abspath $B) $(PYTHON) -B -m tests.faults $(ARGS)

# rcap's own objects, with each call of X sent to failing_X. Its libraries are left alone.
$B/obj/rcap-failing.o: $B/obj/tests/failing/calls.o $(call objects,$(LAYERS) cli)
	$(LD) -r -o $@ $(filter-out $<,$^)
	objcopy $$(nm $< | sed -n 's/.* T failing_\(.*\)/--redefine-sym \1=failing_\1/p') $@

$B/tests/rcap-failing: $B/obj/rcap-failing.o $B/obj/tests/failing/calls.o
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

tools: $B/tests/rcap-failing

.PHONY: coverage faults
