#include "tests/nicsim/card/frames.h"

#include <sys/param.h>

#include "tests/nicsim/support.h"

static size_t frame_room(uint32_t length)
{
	return sizeof(struct frame) + roundup(length, sizeof(struct frame));
}

uint8_t *frames_add(struct frames *frames, uint32_t length)
{
	size_t at = frames->tail;
	struct frame *frame;

	frames->tail += frame_room(length);
	frames->bytes = grow(frames->bytes, &frames->capacity, frames->tail, 1);
	frame = (struct frame *)(frames->bytes + at);
	frame->length = length;
	return frame->data;
}

struct frame *frames_first(const struct frames *frames)
{
	return frames->head < frames->tail ? (struct frame *)(frames->bytes + frames->head) : NULL;
}

void frames_remove_first(struct frames *frames)
{
	frames->head += frame_room(((struct frame *)(frames->bytes + frames->head))->length);
	if (frames->head == frames->tail)
		frames->head = frames->tail = 0;
}
