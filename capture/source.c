#include "capture/source.h"

const char *tap_name(enum tap tap)
{
	static const char *const names[] = {
		[TAP_MIRROR] = "mirror", [TAP_SNIFF] = "sniff", [TAP_TAKE] = "take"
	};

	return names[tap];
}

static void add_count(uint64_t *total, uint64_t count)
{
	*total = *total == LOSS_UNKNOWN || count == LOSS_UNKNOWN ? LOSS_UNKNOWN : *total + count;
}

void losses_add(struct losses *total, const struct losses *more)
{
	add_count(&total->adapter, more->adapter);
	add_count(&total->kernel, more->kernel);
	add_count(&total->discarded, more->discarded);
	add_count(&total->out_of_buffer, more->out_of_buffer);
}
