/* One opening of the device: its objects, its mapped pages, and the way to its owner's memory. */
#ifndef NICSIM_VERBS_CONTEXT_H
#define NICSIM_VERBS_CONTEXT_H

#include <sys/uio.h>

#include "tests/nicsim/card/clock.h"
#include "tests/nicsim/host/intercept.h"
#include "tests/nicsim/support.h"

struct nic;

/* An object uses only later kinds, so this is also an order in which all can be destroyed. */
enum kind { FLOW, QP, TABLE, WQ, CQ, COUNTERS, MR, PD, CHANNEL, KINDS };

/* The first member of every object. */
struct object {
	struct context *context;
	enum kind kind;
	uint32_t handle;
	unsigned users;
	struct object **uses;
	size_t use_count, use_capacity;
	uint64_t pinned_bytes, doorbell;
	void (*release)(struct object *object); /* optional */
};

struct mr {
	struct object object;
	const struct object *pd;
	uint64_t start, iova, bytes;
	uint32_t key;
	bool is_writable, is_relaxed;
};

struct context {
	TAILQ_ENTRY(context) link;
	struct nic *nic;
	int pid;
	bool owner_is_gone;
	bool is_idle;	       /* of the sibling's device, which has no cable */
	bool is_disassociated; /* its device was removed */
	int fd;		       /* our own opening of the file that the owner maps */
	struct stat status;
	uint8_t *pages;
	struct clock_pages clock_pages;
	int async_fd;	      /* -1 until GET_CONTEXT */
	int clients_async_fd; /* the number of its other end, in the client */
	struct object **objects;
	size_t capacity, first_free;
};

/* The context behind the caller's descriptor, made on first use. NULL if that is no device. */
struct context *context_get(struct nic *nic, const struct caller *caller);

/* What the device's removal does: no objects, no events and a dummy register page are left. */
void context_disassociate(struct context *context);

/* Destroys the contexts that were closed for the last time, and all that they held. */
void contexts_reap(struct nic *nic);

/* The last CQ doorbell written to the context's UAR, in host order. */
uint64_t context_read_uar(const struct context *context);

/*
 * The owner's memory. All return false on failure: a violation, unless the owner has ended or
 * closed the device. `what` names the memory for the report.
 */
bool dma_read(struct context *context, void *to, uint64_t address, size_t bytes, const char *what);
bool dma_write(struct context *context, uint64_t address, const void *from, size_t bytes,
	       const char *what);
bool dma_read_doorbell(struct context *context, uint64_t address, uint32_t *value);

/* Any process's memory: 0 or -errno. */
int memory_read(int pid, void *to, uint64_t address, size_t bytes);
int memory_write(int pid, uint64_t address, const void *from, size_t bytes);

/* Faults every page in, as pinning does. */
int memory_touch(int pid, uint64_t address, uint64_t bytes, bool for_writing);

void *object_new(struct context *context, enum kind kind, size_t bytes);
void *object_find(const struct context *context, uint32_t handle, enum kind kind);

/* The next object of a kind after `after`, which is NULL at first. */
void *object_next(const struct context *context, enum kind kind, const void *after);

/* Keeps `used` from being destroyed while `user` exists. */
void object_use(struct object *user, struct object *used);
void object_destroy(struct object *object);

/* The MR that a WQE's key names, or NULL. */
struct mr *mr_find(const struct context *context, uint32_t key);

/* Reports, on standard error and in the state, something that would go wrong on a card. */
void violation(struct context *context, const char *kind, const char *format, ...) PRINTF(3);

#endif
