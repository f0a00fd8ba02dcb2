# Builds for other hosts. Included by the Makefile.

FETCH = tests/packaging/fetch.sh
FETCHED = $(abspath $B)/fetched
unless_skipped = test -e $(FETCHED)/$@.why-not ||

# Warnings that need the optimiser are lint's to find.
CROSS_CFLAGS = -O0 -Werror

el8:
	$(FETCH) $@ $(FETCHED)
	rm -f $B/$@/rcap $B/$@/rcap-fleet
	$(unless_skipped) $(MAKE) B=$B/$@ CC=$(FETCHED)/$@/bin/x86_64-conda-linux-gnu-gcc \
		CFLAGS='$(CROSS_CFLAGS)' CPPFLAGS='-isystem $(FETCHED)/$@/include' \
		LIBNL_INCLUDE=$(FETCHED)/$@/include/libnl3 \
		LDFLAGS='-L$(FETCHED)/$@/lib -Wl,-rpath,$(FETCHED)/$@/lib' all

# Unoptimised, the tests would take longer under emulation than optimising does.
aarch64:
	$(FETCH) $@ $(FETCHED)
	$(unless_skipped) $(MAKE) B=$B/$@ CC='aarch64-linux-gnu-gcc --sysroot=$(FETCHED)/$@' \
		LIBNL_INCLUDE=$(FETCHED)/$@/usr/include/libnl3 \
		CFLAGS='$(CROSS_CFLAGS) -O1' CPPFLAGS= LDFLAGS= $B/$@/rcap $B/$@/rcap-fleet unit-tests

minio seaweedfs clickhouse chdb duckdb kubernetes:
	$(FETCH) $@ $(FETCHED)

.PHONY: el8 aarch64 minio seaweedfs clickhouse chdb duckdb kubernetes
