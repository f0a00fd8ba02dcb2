/* What a card that breaks an assumption does to a frame's headers and bytes. */
#ifndef NICSIM_CARD_QUIRKS_H
#define NICSIM_CARD_QUIRKS_H

#include "tests/nicsim/card/frames.h"
#include "tests/nicsim/card/headers.h"
#include "tests/nicsim/card/switches.h"

/* Turns the true fields into those that the flow tables see. */
void quirks_misread(const int64_t switches[SWITCHES], const struct frame *frame,
		    struct headers *headers);

/* The frame as queues get it: itself, or a copy in `scratch` that lasts until the next call. */
const struct frame *quirks_alter(const int64_t switches[SWITCHES], const struct frame *frame,
				 const struct headers *headers, struct frames *scratch);

#endif
