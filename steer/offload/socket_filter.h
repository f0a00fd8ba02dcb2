/*
 * Turns a cover into the classic BPF program of a packet socket.
 *
 * libpcap's own program cannot serve. The kernel moves the outer VLAN tag into metadata, so the
 * offsets differ; a rules file has many programs, and a socket takes one; and the kernel limits its
 * size. There is no state, so any thread may call.
 */
#ifndef RCAP_STEER_OFFLOAD_SOCKET_FILTER_H
#define RCAP_STEER_OFFLOAD_SOCKET_FILTER_H

#include <linux/filter.h>

#include "base/net/layout.h"
#include "base/net/packet.h"
#include "steer/analysis/cover.h"

/* Which received frames pass, of those in the cover. Each value includes those before it. */
enum received {
	RECEIVED_NONE,
	RECEIVED_ODD,	    /* with a 0x9100 tag or over two tags, or malformed IP headers */
	RECEIVED_FRAGMENTS, /* fragments, and TCP and UDP cut inside their header */
	RECEIVED_ALL,
};

struct socket_filter_options {
	/* With MAC addresses the socket is SOCK_RAW. Without, SOCK_DGRAM, and all or none of the
	 * received frames pass. */
	struct layout layout;
	enum received received;
	bool sent, sent_on_loopback;
	const struct cover *fragments; /* of what this holds, the fragments pass too */
	uint32_t keep_bytes;	       /* of a frame; odd ones and fragments are kept whole */
	size_t memory_bytes;	       /* what the kernel may charge; the cover is widened to fit */
};

/* The caller frees program->filter. Returns 0, -ENOMEM, or -ENOSPC if nothing fits the memory. */
int socket_filter_build(struct sock_fprog *program, const struct cover *cover,
			const struct socket_filter_options *options);

#endif
