#include "capture/packet/socket_program.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int allocate(struct sock_fprog *program, unsigned length, struct error *err)
{
	program->len = (unsigned short)length;
	program->filter = calloc(length, sizeof(*program->filter));
	return program->filter ? 0 : fail(err, errno, NULL, "cannot allocate a socket filter");
}

int socket_program_copy(struct sock_fprog *copy, const struct sock_fprog *program,
			struct error *err)
{
	if (allocate(copy, program->len, err))
		return -1;
	memcpy(copy->filter, program->filter, program->len * sizeof(*program->filter));
	return 0;
}

int socket_program_join(struct sock_fprog *both, const struct sock_fprog *first,
			const struct sock_fprog *second, struct error *err)
{
	if (allocate(both, first->len + second->len, err))
		return -1;
	/* Wherever the first would refuse a frame, it jumps to the second instead. */
	for (unsigned at = 0; at < first->len; at++) {
		struct sock_filter go_on = BPF_STMT(BPF_JMP | BPF_JA, first->len - at - 1);
		const struct sock_filter *insn = &first->filter[at];

		both->filter[at] = insn->code == (BPF_RET | BPF_K) && !insn->k ? go_on : *insn;
	}
	memcpy(both->filter + first->len, second->filter, second->len * sizeof(*second->filter));
	return 0;
}
