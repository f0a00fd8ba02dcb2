/* Protection domains, memory regions, and the limit on pinned memory. */
#include <linux/capability.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/nicsim/verbs/verbs.h"

enum { DOORBELL_BYTES = 8 };

static bool doorbell_page_is_shared(const struct context *context, size_t handle)
{
	uint64_t page = context->objects[handle]->doorbell / getpagesize();

	while (handle--)
		if (context->objects[handle] &&
		    context->objects[handle]->doorbell / getpagesize() == page)
			return true;
	return false;
}

uint64_t context_pinned_bytes(const struct context *context)
{
	uint64_t bytes = 0;

	for (size_t handle = 0; handle < context->capacity; handle++) {
		const struct object *object = context->objects[handle];

		if (!object)
			continue;
		bytes += object->pinned_bytes;
		if (object->doorbell && !doorbell_page_is_shared(context, handle))
			bytes += getpagesize();
	}
	return bytes;
}

static int limit_check(struct call *call)
{
	uint64_t limit = proc_number(call->caller->tid, "limits", "Max locked memory"), bytes = 0;
	const struct context *context;

	if (caller_is_capable(call->caller, CAP_IPC_LOCK))
		return 0;
	if (!limit)
		return refuse(call, EPERM, "RLIMIT_MEMLOCK is 0 and the thread lacks CAP_IPC_LOCK");
	TAILQ_FOREACH(context, &call->nic->contexts, link)
		if (context->pid == call->context->pid)
			bytes += context_pinned_bytes(context);
	if (bytes > limit)
		return refuse(call, ENOMEM,
			      "it would pass RLIMIT_MEMLOCK and the thread lacks CAP_IPC_LOCK");
	return 0;
}

int pin(struct call *call, struct object *object, uint64_t address, uint64_t bytes, bool writable)
{
	uint64_t page_bytes = getpagesize();
	int result;

	object->pinned_bytes = roundup(address % page_bytes + bytes, page_bytes);
	if (!bytes || address + bytes < address)
		result = refuse(call, EINVAL, "the memory range is empty or wraps");
	else
		result = limit_check(call);
	if (!result && memory_touch(call->caller->tid, address, bytes, writable))
		result = refuse(call, EFAULT, "the memory is not mapped with that access");
	if (result)
		object_destroy(object);
	return result;
}

int pin_ring(struct call *call, struct object *object, uint64_t address, uint64_t bytes,
	     uint64_t doorbell)
{
	object->doorbell = doorbell;
	if (memory_touch(call->caller->tid, doorbell, DOORBELL_BYTES, true)) {
		object_destroy(object);
		return refuse(call, EFAULT, "the doorbell record is not mapped");
	}
	return pin(call, object, address, bytes, true);
}

int alloc_pd(struct call *call)
{
	VIEW(out, ib_uverbs_alloc_pd_resp, out);
	VIEW(driver, mlx5_ib_alloc_pd_resp, driver_out);
	const struct object *pd = object_new(call->context, PD, sizeof(*pd));

	out->pd_handle = pd->handle;
	driver->pdn = ++call->nic->last_number;
	return 0;
}

int dealloc_pd(struct call *call)
{
	VIEW(in, ib_uverbs_dealloc_pd, in);

	return destroy(call, in->pd_handle, PD);
}

int reg_mr(struct call *call)
{
	VIEW(in, ib_uverbs_reg_mr, in);
	VIEW(out, ib_uverbs_reg_mr_resp, out);
	struct object *pd = object_find(call->context, in->pd_handle, PD);
	bool writable = in->access_flags & IBV_ACCESS_LOCAL_WRITE;
	struct mr *mr;
	int result;

	if (!pd)
		return refuse(call, EINVAL, "no such PD");
	if (!writable && in->access_flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
		return refuse(call, EINVAL, "remote writing needs local writing");
	if (in->access_flags & IBV_ACCESS_ON_DEMAND)
		return refuse(call, EOPNOTSUPP, "on-demand paging is not modelled");
	mr = object_new(call->context, MR, sizeof(*mr));
	result = pin(call, &mr->object, in->start, in->length, writable);
	if (result)
		return result;
	object_use(&mr->object, pd);
	mr->pd = pd;
	mr->start = in->start;
	mr->iova = in->hca_va;
	mr->bytes = in->length;
	mr->is_writable = writable;
	mr->is_relaxed = in->access_flags & IBV_ACCESS_RELAXED_ORDERING;
	/* The low byte varies, so that the key of a dead MR does not name its successor. */
	mr->key = mr->object.handle << 8 | (++call->nic->last_number % 255 + 1);
	out->mr_handle = mr->object.handle;
	out->lkey = out->rkey = mr->key;
	return 0;
}

int dereg_mr(struct call *call)
{
	VIEW(in, ib_uverbs_dereg_mr, in);
	const struct mr *mr = object_find(call->context, in->mr_handle, MR);
	struct rq *rq;

	TAILQ_FOREACH(rq, &call->nic->rqs, link)
		if (mr && rq->context == call->context &&
		    steering_find_feeder(&call->nic->steering, rq))
			rq_check_buffers(rq, mr);
	return destroy(call, in->mr_handle, MR);
}
