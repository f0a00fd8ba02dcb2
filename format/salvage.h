/* Keeps the whole part of a file that rcap was writing when it, or the power, went. */
#ifndef RCAP_FORMAT_SALVAGE_H
#define RCAP_FORMAT_SALVAGE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct salvage {
	uint64_t bytes, packets;
	uint64_t first_ns, last_ns; /* the stamps of the first packet and the latest */
};

/* Whether it starts as rcap's files do, or with nothing, or with the zeros of a power cut. */
bool salvage_recognises(int fd);

/* Cuts off the rest. Returns 0 or -errno, and -ECANCELED, with no change, soon after *stop. */
int salvage_trim(int fd, const atomic_bool *stop, struct salvage *whole);

#endif
