/*
 * Copies and joins socket filters, which are classic BPF. The caller frees the result's `filter`.
 */
#ifndef RCAP_CAPTURE_PACKET_SOCKET_PROGRAM_H
#define RCAP_CAPTURE_PACKET_SOCKET_PROGRAM_H

#include <linux/filter.h>

#include "base/error.h"

int socket_program_copy(struct sock_fprog *copy, const struct sock_fprog *program,
			struct error *err);

/* Passes what either passes. `first` must refuse a frame only by returning the constant 0. */
int socket_program_join(struct sock_fprog *both, const struct sock_fprog *first,
			const struct sock_fprog *second, struct error *err);

#endif
