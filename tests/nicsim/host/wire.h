/* The cable: packet sockets on an existing interface, which the host's own stack must not use. */
#ifndef NICSIM_HOST_WIRE_H
#define NICSIM_HOST_WIRE_H

#include <net/if.h>

#include "tests/nicsim/card/frames.h"

enum { WIRE_SYSCTLS = 2 };

struct wire {
	int receive_fd, send_fd;
	uint8_t *buffers;
	uint64_t lost; /* by the model itself, in either direction */
	struct ifreq old_flags, old_mtu;
	char old_sysctls[WIRE_SYSCTLS];
};

void wire_open(struct wire *wire, const char *name);

/* Changes the interface's settings for its role, and puts them back. */
void wire_claim(struct wire *wire);
void wire_restore(struct wire *wire);

/* Adds some of the frames that wait, if any do. */
void wire_receive(struct wire *wire, struct frames *out);

/* Sends and removes all of them. */
void wire_send(struct wire *wire, struct frames *frames);

uint64_t wire_count_lost(struct wire *wire);

#endif
