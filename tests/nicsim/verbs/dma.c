/* Reads and writes the memory of client processes, as a card would by DMA. */
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/nicsim/verbs/context.h"

enum { TOUCH_PAGES = 512 };

static struct iovec remote(uint64_t address, size_t bytes)
{
	union {
		uintptr_t number;
		void *pointer; /* never followed in this process */
	} base = { address };

	return (struct iovec){ base.pointer, bytes };
}

static int copy_result(ssize_t copied, size_t bytes)
{
	if (copied < 0)
		return -errno;
	return (size_t)copied == bytes ? 0 : -EFAULT;
}

int memory_read(int pid, void *to, uint64_t address, size_t bytes)
{
	struct iovec here = { to, bytes }, there = remote(address, bytes);

	return copy_result(process_vm_readv(pid, &here, 1, &there, 1, 0), bytes);
}

int memory_write(int pid, uint64_t address, const void *from, size_t bytes)
{
	struct iovec here = { (void *)from, bytes }, there = remote(address, bytes);

	return copy_result(process_vm_writev(pid, &here, 1, &there, 1, 0), bytes);
}

int memory_touch(int pid, uint64_t address, uint64_t bytes, bool for_writing)
{
	uint64_t end = address + bytes, page_bytes = getpagesize();
	struct iovec there[TOUCH_PAGES];
	uint8_t samples[TOUCH_PAGES];
	int result = 0;

	while (address < end && !result) {
		struct iovec here = { samples, 0 };
		size_t count = 0;

		for (; count < TOUCH_PAGES && address < end; count++) {
			there[count] = remote(address, 1);
			address += page_bytes - address % page_bytes;
		}
		here.iov_len = count;
		result = copy_result(process_vm_readv(pid, &here, 1, there, count, 0), count);
		if (!result && for_writing)
			result = copy_result(process_vm_writev(pid, &here, 1, there, count, 0),
					     count);
	}
	return result;
}

static bool dma_check(struct context *context, int result, uint64_t address, const char *what)
{
	if (result == -ESRCH)
		context->owner_is_gone = true;
	else if (result)
		violation(context, "memory_freed",
			  "%s at %#" PRIx64 " was unmapped while the card could still use it", what,
			  address);
	return !result;
}

bool dma_read(struct context *context, void *to, uint64_t address, size_t bytes, const char *what)
{
	return !context->owner_is_gone &&
	       dma_check(context, memory_read(context->pid, to, address, bytes), address, what);
}

bool dma_write(struct context *context, uint64_t address, const void *from, size_t bytes,
	       const char *what)
{
	return !context->owner_is_gone &&
	       dma_check(context, memory_write(context->pid, address, from, bytes), address, what);
}

/* The kernel may copy a byte at a time, so read until two copies agree. */
bool dma_read_doorbell(struct context *context, uint64_t address, uint32_t *value)
{
	uint32_t words[2];
	struct iovec here = { words, sizeof(words) };
	struct iovec there[] = { remote(address, sizeof(*words)), remote(address, sizeof(*words)) };

	if (context->owner_is_gone)
		return false;
	do {
		ssize_t copied = process_vm_readv(context->pid, &here, 1, there, 2, 0);

		if (!dma_check(context, copy_result(copied, sizeof(words)), address, "a doorbell"))
			return false;
	} while (words[0] != words[1]);
	*value = be32toh(words[0]);
	return true;
}
