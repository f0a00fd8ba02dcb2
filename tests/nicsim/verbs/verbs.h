/* The kernel's half: the commands of /dev/infiniband/uverbs0. */
#ifndef NICSIM_VERBS_VERBS_H
#define NICSIM_VERBS_VERBS_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include "tests/nicsim/card/nic.h"

enum { WQES_MAX = 1 << 15, CQES_MAX = 1 << 22, LOG_TABLE_MAX = 11, PART_BYTES = 8448 };
enum { LOG_STRIDE_BYTES_MAX = 13 };
enum { LOG_STRIDES_MIN = 9, LOG_STRIDES_MAX = 16 };

/* Starts zeroed, so the end of a short request reads as zero. */
struct part {
	_Alignas(8) uint8_t data[PART_BYTES];
	uint64_t address;
	size_t bytes;
};

struct call {
	struct nic *nic;
	struct context *context;
	const struct caller *caller;
	bool is_extended;
	struct part in, driver_in, out, driver_out;
	const char *refusal;
};

#define VIEW(name, type, part) struct type *name = (void *)call->part.data

/* Serves the caller's ioctl. Returns 0 or -errno. */
int verbs_serve(struct nic *nic, const struct caller *caller);

/* The lasting name of the command so called, or NULL. */
const char *verbs_find_name(const char *name);

/* Notes why, and returns -code. */
static inline int refuse(struct call *call, int code, const char *why)
{
	call->refusal = why;
	return -code;
}

/* The response_length for a reply of that size. */
static inline uint32_t part_fit(const struct part *part, size_t bytes)
{
	return bytes < part->bytes ? bytes : part->bytes;
}

int require_net_raw(struct call *call);

/* Refuses a handle that names nothing of the kind, or something still in use. */
int destroy_check(struct call *call, uint32_t handle, enum kind kind);
int destroy(struct call *call, uint32_t handle, enum kind kind);

/* Charges memory to the object, as ib_umem_get() does. On refusal, destroys the object. */
int pin(struct call *call, struct object *object, uint64_t address, uint64_t bytes, bool writable);
int pin_ring(struct call *call, struct object *object, uint64_t address, uint64_t bytes,
	     uint64_t doorbell);
uint64_t context_pinned_bytes(const struct context *context);

/* verbs_device.c */
bool asks_for_devx(const struct call *call);
int get_context(struct call *call);
int query_device(struct call *call);
int query_port(struct call *call);
int query_vport(struct call *call);

/* verbs_memory.c */
int alloc_pd(struct call *call);
int dealloc_pd(struct call *call);
int reg_mr(struct call *call);
int dereg_mr(struct call *call);

/* verbs_queue.c */
int create_comp_channel(struct call *call);
int create_cq(struct call *call);
int destroy_cq(struct call *call);
int create_wq(struct call *call);
int modify_wq(struct call *call);
int destroy_wq(struct call *call);
int create_rwq_ind_table(struct call *call);
int destroy_rwq_ind_table(struct call *call);
int create_qp(struct call *call);
int modify_qp(struct call *call);
int destroy_qp(struct call *call);

/* verbs_flow.c. The counters' handle is the first word of `in`, or of `out` on creation. */
int create_flow(struct call *call);
int destroy_flow(struct call *call);
int create_counters(struct call *call);
int read_counters(struct call *call);
int destroy_counters(struct call *call);

#endif
