#include "tests/nicsim/verbs/context.h"

#include <endian.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/nicsim/card/nic.h"

enum { PAGES_PER_COMMAND = 256, UAR_CQ_DOORBELL = 0x20, VIOLATIONS_MAX = 100 };

/* Where the pages of an mmap command start in the device file. */
static size_t command_offset(enum mlx5_ib_mmap_cmd command)
{
	return (size_t)command * PAGES_PER_COMMAND * getpagesize();
}

static size_t file_bytes(void)
{
	return command_offset(MLX5_IB_MMAP_CLOCK_INFO) + getpagesize();
}

/*
 * Puts a memory file in place of the caller's descriptor, so that its mmap calls need no help.
 * The lock lasts as long as any copy or mapping of that opening does, like a real context.
 * Appending to a file that cannot grow makes write() fail, as that transport is not modelled.
 */
static bool file_substitute(int fd, const struct caller *caller)
{
	char path[32];
	int theirs, result;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	theirs = (int)must(open(path, O_RDWR | O_APPEND | O_CLOEXEC), "cannot reopen a context");
	must(flock(theirs, LOCK_SH), "cannot lock a context");
	result = caller_give_fd(caller, theirs, caller->fd);
	close(theirs);
	return result >= 0;
}

static struct context *context_new(struct nic *nic, const struct caller *caller, bool is_idle)
{
	int fd =
		(int)must(memfd_create("uverbs0", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
	struct context *context;

	must(ftruncate(fd, (off_t)file_bytes()), "cannot size a context");
	must(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK), "cannot seal a context");
	if (!file_substitute(fd, caller)) {
		close(fd);
		return NULL;
	}
	context = allocate(sizeof(*context));
	context->nic = nic;
	context->pid = (int)proc_number(caller->tid, "status", "Tgid:");
	context->is_idle = is_idle;
	context->fd = fd;
	context->async_fd = -1;
	fstat(fd, &context->status);
	context->pages = mmap(NULL, file_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	must(context->pages == MAP_FAILED ? -1 : 0, "cannot map a context");
	context->clock_pages.core_clock =
		(void *)(context->pages + command_offset(MLX5_IB_MMAP_CORE_CLOCK));
	context->clock_pages.info =
		(void *)(context->pages + command_offset(MLX5_IB_MMAP_CLOCK_INFO));
	clock_add_pages(&nic->clock, &context->clock_pages);
	TAILQ_INSERT_TAIL(&nic->contexts, context, link);
	if (!nic->device.has_rdma)
		context_disassociate(context);
	return context;
}

struct context *context_get(struct nic *nic, const struct caller *caller)
{
	struct context *context;
	struct stat status;

	if (!caller_stat_fd(caller, caller->fd, &status))
		return NULL;
	if (S_ISCHR(status.st_mode) &&
	    (status.st_rdev == NODE_NUMBER || status.st_rdev == IDLE_NODE_NUMBER))
		return context_new(nic, caller, status.st_rdev == IDLE_NODE_NUMBER);
	TAILQ_FOREACH(context, &nic->contexts, link)
		if (context->status.st_ino == status.st_ino &&
		    context->status.st_dev == status.st_dev)
			return context;
	return NULL;
}

static bool context_is_closed(const struct context *context)
{
	return !flock(context->fd, LOCK_EX | LOCK_NB);
}

/* Returns how many there were. */
static unsigned objects_destroy(struct context *context)
{
	unsigned left = 0;

	for (enum kind kind = 0; kind < KINDS; kind++) {
		for (size_t i = 0; i < context->capacity; i++) {
			struct object *object = object_find(context, i, kind);

			if (!object)
				continue;
			left += kind != CHANNEL; /* those end by close(), with no command */
			object_destroy(object);
			context->objects[i] =
				NULL; /* again, where the static analyser can see it */
		}
	}
	return left;
}

void context_disassociate(struct context *context)
{
	if (context->is_disassociated)
		return;
	context->is_disassociated = true;
	objects_destroy(context);
	clock_remove_pages(&context->nic->clock, &context->clock_pages);
	__atomic_store_n(context->clock_pages.core_clock, 0, __ATOMIC_RELAXED);
	if (context->async_fd >= 0)
		close(context->async_fd);
	context->async_fd = -1;
}

static void context_destroy(struct context *context)
{
	struct nic *nic = context->nic;

	fprintf(journal_next(&nic->commands), "{\"pid\":%d,\"name\":\"close\",\"left\":%u}",
		context->pid, objects_destroy(context));
	context_disassociate(context);
	TAILQ_REMOVE(&nic->contexts, context, link);
	munmap(context->pages, file_bytes());
	close(context->fd);
	free(context->objects);
	free(context);
}

void contexts_reap(struct nic *nic)
{
	for (struct context *next, *context = TAILQ_FIRST(&nic->contexts); context;
	     context = next) {
		next = TAILQ_NEXT(context, link);
		if (context_is_closed(context))
			context_destroy(context);
		else if (kill(context->pid, 0) && errno == ESRCH)
			context->owner_is_gone = true; /* a child has the file; the pid is free */
	}
}

uint64_t context_read_uar(const struct context *context)
{
	/* Which of these libmlx5 maps depends on its version and its environment. */
	static const enum mlx5_ib_mmap_cmd commands[] = { MLX5_IB_MMAP_REGULAR_PAGE,
							  MLX5_IB_MMAP_WC_PAGE,
							  MLX5_IB_MMAP_NC_PAGE };
	uint64_t word = 0;

	for (size_t i = 0; i < COUNT_OF(commands) && !word; i++) {
		void *at = context->pages + command_offset(commands[i]) + UAR_CQ_DOORBELL;

		word = __atomic_load_n((uint64_t *)at, __ATOMIC_ACQUIRE);
	}
	return be64toh(word);
}

void violation(struct context *context, const char *kind, const char *format, ...)
{
	struct journal *violations = &context->nic->violations;
	va_list arguments;
	char text[256];

	/* The card would have stopped at the close, which the model learns of a little later. */
	if (violations->count == VIOLATIONS_MAX || context_is_closed(context))
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	warnx("violation by process %d: %s", context->pid, text);
	fprintf(journal_next(violations), "{\"pid\":%d,\"kind\":\"%s\",\"text\":\"%s\"}",
		context->pid, kind, text);
}

void *object_new(struct context *context, enum kind kind, size_t bytes)
{
	struct object *object = allocate(bytes);
	size_t handle = context->first_free;

	while (handle < context->capacity && context->objects[handle])
		handle++;
	context->objects = grow(context->objects, &context->capacity, handle + 1, sizeof(void *));
	context->objects[handle] = object;
	context->first_free = handle + 1;
	*object = (struct object){ .context = context, .kind = kind, .handle = handle };
	return object;
}

void *object_find(const struct context *context, uint32_t handle, enum kind kind)
{
	struct object *object = handle < context->capacity ? context->objects[handle] : NULL;

	return object && object->kind == kind ? object : NULL;
}

void *object_next(const struct context *context, enum kind kind, const void *after)
{
	size_t handle = after ? ((const struct object *)after)->handle + 1 : 0;

	for (; handle < context->capacity; handle++)
		if (object_find(context, handle, kind))
			return context->objects[handle];
	return NULL;
}

void object_use(struct object *user, struct object *used)
{
	user->uses = grow(user->uses, &user->use_capacity, user->use_count + 1, sizeof(void *));
	user->uses[user->use_count++] = used;
	used->users++;
}

void object_destroy(struct object *object)
{
	struct context *context = object->context;

	if (object->release)
		object->release(object);
	for (size_t i = 0; i < object->use_count; i++)
		object->uses[i]->users--;
	context->objects[object->handle] = NULL;
	context->first_free = MIN(context->first_free, object->handle);
	free(object->uses);
	free(object);
}

struct mr *mr_find(const struct context *context, uint32_t key)
{
	struct mr *mr = object_find(context, key >> 8, MR);

	return mr && mr->key == key ? mr : NULL;
}
