PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
# The build directory.
B ?= build

override CPPFLAGS += -I. -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DRCAP_VERSION='"0.1.0"'
override CFLAGS += -std=gnu11 -pthread -Wall -Wextra -Wshadow -Wstrict-prototypes \
	-Wmissing-prototypes -Wformat=2
LDLIBS = -lpcap -lmlx5 -libverbs -lcap-ng -ljansson -lzstd -lz

LAYERS = base steer format capture capture/mlx5 writer decode engine
objects = $(patsubst %.c,$B/obj/%.o,$(wildcard $(addsuffix /*.c,$1)))
programs = $(patsubst %.c,$B/%,$(wildcard $1))

UNIT_TESTS = $(call programs,tests/unit/test_*.c)
TEST_TOOLS = $(call programs,tests/tools/*.c tests/nicsim/clients/*.c)

all: $B/rcap $B/nicsim

$B/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$B/librcap.a: $(call objects,$(LAYERS))
	rm -f $@
	$(AR) rcs $@ $^

$B/rcap: $(call objects,cli) $B/librcap.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$B/nicsim: $(call objects,tests/nicsim)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^

$(UNIT_TESTS): $B/%: $B/obj/%.o $(call objects,tests/unit/support) $B/librcap.a
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS) -lcmocka

$(TEST_TOOLS): $B/%: $B/obj/%.o $(call objects,tests/tools/support)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lpcap -lmlx5 -libverbs

clean:
	rm -rf $B

-include $(shell find $B/obj -name '*.d' 2>/dev/null)

.PHONY: all clean
