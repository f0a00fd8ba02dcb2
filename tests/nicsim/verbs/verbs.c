/* Unpacks an ioctl, runs its command, and logs it. */
#include "tests/nicsim/verbs/verbs.h"

#include <err.h>
#include <linux/capability.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <string.h>

enum { ATTRIBUTES_MAX = 32, COMMANDS_RECORDED_MAX = 1 << 20 };

/* MLX5_IB_METHOD_QUERY_PORT and its attributes, of Linux 5.14. */
enum { METHOD_QUERY_VPORT = 0x1000, ATTRIBUTE_VPORT_PORT = 0x1000, ATTRIBUTE_VPORT_REPLY };

struct command {
	uint32_t number;
	const char *name;
	int (*serve)(struct call *call);
	size_t in_bytes;
};

#define ROW(number, serve, in_bytes) \
	{ \
		number, #serve, serve, in_bytes \
	}
#define PLAIN(number, serve) \
	ROW(IB_USER_VERBS_CMD_##number, serve, sizeof(struct ib_uverbs_##serve))
#define EXTENDED(number, serve) \
	ROW(IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_##number, serve, 0)

/* The commands of the old write() interface, which libibverbs wraps in one ioctl method. */
static const struct command write_commands[] = {
	PLAIN(GET_CONTEXT, get_context),
	PLAIN(QUERY_DEVICE, query_device),
	PLAIN(QUERY_PORT, query_port),
	PLAIN(ALLOC_PD, alloc_pd),
	PLAIN(DEALLOC_PD, dealloc_pd),
	PLAIN(REG_MR, reg_mr),
	PLAIN(DEREG_MR, dereg_mr),
	PLAIN(CREATE_COMP_CHANNEL, create_comp_channel),
	PLAIN(CREATE_CQ, create_cq),
	PLAIN(DESTROY_CQ, destroy_cq),
	PLAIN(CREATE_QP, create_qp),
	PLAIN(MODIFY_QP, modify_qp),
	PLAIN(DESTROY_QP, destroy_qp),
	EXTENDED(QUERY_DEVICE, query_device),
	EXTENDED(CREATE_CQ, create_cq),
	EXTENDED(CREATE_QP, create_qp),
	EXTENDED(CREATE_WQ, create_wq),
	EXTENDED(MODIFY_WQ, modify_wq),
	EXTENDED(DESTROY_WQ, destroy_wq),
	EXTENDED(CREATE_RWQ_IND_TBL, create_rwq_ind_table),
	EXTENDED(DESTROY_RWQ_IND_TBL, destroy_rwq_ind_table),
	EXTENDED(CREATE_FLOW, create_flow),
	EXTENDED(DESTROY_FLOW, destroy_flow),
};

static const struct command counters_methods[] = {
	ROW(UVERBS_METHOD_COUNTERS_CREATE, create_counters, 0),
	ROW(UVERBS_METHOD_COUNTERS_READ, read_counters, 0),
	ROW(UVERBS_METHOD_COUNTERS_DESTROY, destroy_counters, 0),
};

int require_net_raw(struct call *call)
{
	if (!caller_is_capable(call->caller, CAP_NET_RAW))
		return refuse(call, EPERM, "the calling thread lacks CAP_NET_RAW");
	return 0;
}

int destroy_check(struct call *call, uint32_t handle, enum kind kind)
{
	const struct object *object = object_find(call->context, handle, kind);

	if (!object)
		return refuse(call, EINVAL, "no such object");
	return object->users ? refuse(call, EBUSY, "another object still uses it") : 0;
}

int destroy(struct call *call, uint32_t handle, enum kind kind)
{
	int result = destroy_check(call, handle, kind);

	if (!result)
		object_destroy(object_find(call->context, handle, kind));
	return result;
}

static const struct command *command_find(const struct command *commands, size_t count,
					  uint32_t number)
{
	for (size_t i = 0; i < count; i++)
		if (commands[i].number == number)
			return &commands[i];
	return NULL;
}

const char *verbs_find_name(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(write_commands); i++)
		if (!strcmp(write_commands[i].name, name))
			return write_commands[i].name;
	for (size_t i = 0; i < COUNT_OF(counters_methods); i++)
		if (!strcmp(counters_methods[i].name, name))
			return counters_methods[i].name;
	return NULL;
}

static void command_record(const struct command *command, const struct call *call, int result)
{
	struct journal *journal = &call->nic->commands;
	int pid = call->context->pid;

	if (call->refusal)
		warnx("refused %s of process %d: %s (%s)", command->name, pid, call->refusal,
		      strerror(-result));
	else if (call->nic->is_traced)
		warnx("%s of process %d: %s", command->name, pid, strerror(-result));
	if ((!result && command->serve == read_counters) || journal->count >= COMMANDS_RECORDED_MAX)
		return;
	fprintf(journal_next(journal), "{\"pid\":%d,\"name\":\"%s\"", pid, command->name);
	if (result)
		fprintf(journal->stream, ",\"errno\":%d,\"why\":\"%s\"", -result,
			call->refusal ?: "");
	fputc('}', journal->stream);
}

static int part_store(const struct call *call, const struct part *part)
{
	return memory_write(call->caller->tid, part->address, part->data, part->bytes);
}

static int command_admit(const struct command *command, struct call *call)
{
	bool destroys = !strncmp(command->name, "de", 2); /* destroy, dealloc and dereg */
	int ordered;

	if (call->context->is_disassociated)
		return refuse(call, EIO, "the device was removed");
	if (call->nic->device.has_failed && !destroys)
		return refuse(call, EIO, "the firmware has failed");
	if (call->out.bytes > PART_BYTES || call->driver_out.bytes > PART_BYTES)
		return refuse(call, EINVAL, "the reply buffer is too long for the model");
	if (call->context->async_fd < 0 && command->serve != get_context)
		return refuse(call, EINVAL, "the device has no context yet");
	ordered = faults_judge_command(&call->nic->faults, command->name,
				       command->serve != read_counters);
	return ordered ? refuse(call, ordered, "failed on demand") : 0;
}

static int command_run(const struct command *command, struct call *call)
{
	int result;

	if (call->in.bytes < command->in_bytes) /* how libibverbs probes for this transport */
		return -ENOSPC;
	if (command->serve == get_context && asks_for_devx(call))
		return -EINVAL; /* libmlx5 asks for it first, and then does without */
	result = command_admit(command, call);
	if (!result)
		result = command->serve(call);
	command_record(command, call, result);
	if (!result)
		result = part_store(call, &call->out);
	return result ? result : part_store(call, &call->driver_out);
}

/* Inputs of up to 8 bytes travel inside the attribute. */
static int part_load(const struct call *call, struct part *part,
		     const struct ib_uverbs_attr *attribute)
{
	part->bytes = attribute->len;
	if (part->bytes > PART_BYTES)
		return -EINVAL;
	if (part->bytes > sizeof(attribute->data))
		return memory_read(call->caller->tid, part->data, attribute->data, part->bytes);
	memcpy(part->data, &attribute->data, part->bytes);
	return 0;
}

static void part_aim(struct part *part, uint64_t address, size_t bytes)
{
	part->address = address;
	part->bytes = bytes;
}

static int write_serve(struct call *call, const struct ib_uverbs_attr *attributes, unsigned count)
{
	const struct command *command;
	uint32_t number = UINT32_MAX;
	int result = 0;

	for (const struct ib_uverbs_attr *at = attributes; at < attributes + count && !result;
	     at++) {
		if (at->attr_id == UVERBS_ATTR_WRITE_CMD)
			number = at->data;
		else if (at->attr_id == UVERBS_ATTR_CORE_IN)
			result = part_load(call, &call->in, at);
		else if (at->attr_id == UVERBS_ATTR_UHW_IN)
			result = part_load(call, &call->driver_in, at);
		else if (at->attr_id == UVERBS_ATTR_CORE_OUT)
			part_aim(&call->out, at->data, at->len);
		else if (at->attr_id == UVERBS_ATTR_UHW_OUT)
			part_aim(&call->driver_out, at->data, at->len);
	}
	if (result)
		return result;
	command = command_find(write_commands, COUNT_OF(write_commands), number);
	if (!command) {
		warnx("refused command %#x of process %d: not modelled", number,
		      call->context->pid);
		return -EOPNOTSUPP;
	}
	call->is_extended = number & IB_USER_VERBS_CMD_FLAG_EXTENDED;
	return command_run(command, call);
}

/* Where the caller keeps that attribute's data, which is how a new handle goes back. */
static uint64_t attribute_address(const struct call *call, size_t index)
{
	return call->caller->argument + sizeof(struct ib_uverbs_ioctl_hdr) +
	       index * sizeof(struct ib_uverbs_attr) + offsetof(struct ib_uverbs_attr, data);
}

/* Served as a method, because libmlx5's wrapped command would leave out the timestamp flag. */
static int cq_create_serve(struct call *call, const struct ib_uverbs_attr *attributes,
			   unsigned count)
{
	static const struct command command = ROW(UVERBS_METHOD_CQ_CREATE, create_cq, 0);
	VIEW(in, ib_uverbs_ex_create_cq, in);
	VIEW(out, ib_uverbs_ex_create_cq_resp, out);
	uint64_t handle_address = 0, size_address = 0;
	int result = 0;

	in->comp_channel = -1;
	for (const struct ib_uverbs_attr *at = attributes; at < attributes + count; at++) {
		if (at->attr_id == UVERBS_ATTR_CREATE_CQ_HANDLE)
			handle_address = attribute_address(call, at - attributes);
		else if (at->attr_id == UVERBS_ATTR_CREATE_CQ_RESP_CQE)
			size_address = at->data;
		else if (at->attr_id == UVERBS_ATTR_CREATE_CQ_CQE)
			in->cqe = at->data;
		else if (at->attr_id == UVERBS_ATTR_CREATE_CQ_USER_HANDLE)
			in->user_handle = at->data;
		else if (at->attr_id == UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL)
			in->comp_channel = (int)at->data;
		else if (at->attr_id == UVERBS_ATTR_CREATE_CQ_COMP_VECTOR)
			in->comp_vector = at->data;
		else if (at->attr_id == UVERBS_ATTR_CREATE_CQ_FLAGS)
			in->flags = at->data;
		else if (at->attr_id == UVERBS_ATTR_UHW_IN)
			result = part_load(call, &call->driver_in, at);
		else if (at->attr_id == UVERBS_ATTR_UHW_OUT)
			part_aim(&call->driver_out, at->data, at->len);
	}
	call->is_extended = true;
	if (!result)
		result = command_run(&command, call);
	if (!result)
		result = memory_write(call->caller->tid, size_address, &out->base.cqe,
				      sizeof(out->base.cqe));
	return result ? result
		      : memory_write(call->caller->tid, handle_address,
				     &(uint64_t){ out->base.cq_handle }, sizeof(uint64_t));
}

/* Served as a method, because only then does libibverbs pass relaxed ordering on to reg_mr. */
static int context_serve(struct call *call, const struct ib_uverbs_attr *attributes, unsigned count)
{
	static const struct command command = ROW(UVERBS_METHOD_GET_CONTEXT, get_context, 0);
	static const uint64_t support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
	VIEW(out, ib_uverbs_get_context_resp, out);
	uint64_t vectors_address = 0, support_address = 0;
	int result = 0;

	for (const struct ib_uverbs_attr *at = attributes; at < attributes + count; at++) {
		if (at->attr_id == UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS)
			vectors_address = at->data;
		else if (at->attr_id == UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT)
			support_address = at->data;
		else if (at->attr_id == UVERBS_ATTR_UHW_IN)
			result = part_load(call, &call->driver_in, at);
		else if (at->attr_id == UVERBS_ATTR_UHW_OUT)
			part_aim(&call->driver_out, at->data, at->len);
	}
	if (!result)
		result = command_run(&command, call);
	if (!result)
		result = memory_write(call->caller->tid, vectors_address, &out->num_comp_vectors,
				      sizeof(out->num_comp_vectors));
	return result ? result
		      : memory_write(call->caller->tid, support_address, &support, sizeof(support));
}

/* After that method, libibverbs asks apart for the descriptor that get_context() has made. */
static int async_fd_serve(const struct call *call)
{
	int64_t fd = call->context->clients_async_fd;

	if (call->context->async_fd < 0)
		return -EINVAL;
	return memory_write(call->caller->tid, attribute_address(call, 0), &fd, sizeof(fd));
}

static int counters_serve(struct call *call, unsigned method,
			  const struct ib_uverbs_attr *attributes, unsigned count)
{
	const struct command *command =
		command_find(counters_methods, COUNT_OF(counters_methods), method);

	if (!command)
		return -EPROTONOSUPPORT;
	for (unsigned i = 0; i < count; i++) {
		const struct ib_uverbs_attr *at = &attributes[i];

		/* Each method gives its handle the same attribute number. */
		if (at->attr_id == UVERBS_ATTR_READ_COUNTERS_BUFF)
			part_aim(&call->out, at->data, at->len);
		else if (at->attr_id != UVERBS_ATTR_READ_COUNTERS_HANDLE)
			continue;
		else if (method == UVERBS_METHOD_COUNTERS_CREATE)
			part_aim(&call->out, attribute_address(call, i), sizeof(at->data));
		else
			memcpy(call->in.data, &at->data, sizeof(at->data));
	}
	return command_run(command, call);
}

static int vport_serve(struct call *call, const struct ib_uverbs_attr *attributes, unsigned count)
{
	static const struct command command = ROW(METHOD_QUERY_VPORT, query_vport, 0);

	if (call->nic->switches[SW_NO_VPORT_QUERY])
		return -EPROTONOSUPPORT;
	for (const struct ib_uverbs_attr *at = attributes; at < attributes + count; at++) {
		if (at->attr_id == ATTRIBUTE_VPORT_PORT)
			memcpy(call->in.data, &at->data, sizeof(at->data));
		else if (at->attr_id == ATTRIBUTE_VPORT_REPLY)
			part_aim(&call->out, at->data, at->len);
	}
	return command_run(&command, call);
}

int verbs_serve(struct nic *nic, const struct caller *caller)
{
	struct call call = { .nic = nic, .context = context_get(nic, caller), .caller = caller };
	struct ib_uverbs_attr attributes[ATTRIBUTES_MAX];
	struct ib_uverbs_ioctl_hdr header;

	if (!call.context)
		return -ENOTTY;
	if (memory_read(caller->tid, &header, caller->argument, sizeof(header)))
		return -EFAULT;
	if (header.num_attrs > ATTRIBUTES_MAX)
		return -EINVAL;
	if (memory_read(caller->tid, attributes, caller->argument + sizeof(header),
			header.num_attrs * sizeof(*attributes)))
		return -EFAULT;
	if (header.object_id == UVERBS_OBJECT_DEVICE &&
	    header.method_id == UVERBS_METHOD_INVOKE_WRITE)
		return write_serve(&call, attributes, header.num_attrs);
	if (header.object_id == UVERBS_OBJECT_DEVICE && header.method_id == METHOD_QUERY_VPORT)
		return vport_serve(&call, attributes, header.num_attrs);
	if (header.object_id == UVERBS_OBJECT_DEVICE &&
	    header.method_id == UVERBS_METHOD_GET_CONTEXT)
		return context_serve(&call, attributes, header.num_attrs);
	if (header.object_id == UVERBS_OBJECT_ASYNC_EVENT)
		return async_fd_serve(&call);
	if (header.object_id == UVERBS_OBJECT_CQ && header.method_id == UVERBS_METHOD_CQ_CREATE)
		return cq_create_serve(&call, attributes, header.num_attrs);
	if (header.object_id == UVERBS_OBJECT_COUNTERS)
		return counters_serve(&call, header.method_id, attributes, header.num_attrs);
	/* libibverbs then sends the same request as a wrapped command, if there is one. */
	return -EPROTONOSUPPORT;
}
