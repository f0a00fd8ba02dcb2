/* A first-in, first-out queue of frames, which grows as needed. Starts zeroed. */
#ifndef NICSIM_CARD_FRAMES_H
#define NICSIM_CARD_FRAMES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct frames {
	uint8_t *bytes;
	size_t head, tail, capacity;
};

struct frame {
	uint32_t length;
	uint8_t data[];
};

/* Room for the new frame's bytes. Earlier frames may move. */
uint8_t *frames_add(struct frames *frames, uint32_t length);

/* The oldest frame, or NULL. */
struct frame *frames_first(const struct frames *frames);

/* The frame stays readable until the next frames_add(). */
void frames_remove_first(struct frames *frames);

#endif
