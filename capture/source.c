#include "capture/source.h"

const char *tap_name(enum tap tap)
{
	static const char *const names[] = {
		[TAP_MIRROR] = "mirror", [TAP_SNIFF] = "sniff", [TAP_TAKE] = "take"
	};

	return names[tap];
}

void loss_add(uint64_t *total, uint64_t count)
{
	*total = *total == LOSS_UNKNOWN || count == LOSS_UNKNOWN ? LOSS_UNKNOWN : *total + count;
}

void losses_add(struct losses *total, const struct losses *more)
{
	loss_count_add(&total->adapter, more->adapter);
	total->adapter_gaps += more->adapter_gaps;
	loss_add(&total->kernel, more->kernel);
	loss_add(&total->discarded, more->discarded);
	loss_add(&total->out_of_buffer, more->out_of_buffer);
	loss_add(&total->offload_frames, more->offload_frames);
	loss_add(&total->misnumbered, more->misnumbered);
	loss_add(&total->compressed, more->compressed);
}
