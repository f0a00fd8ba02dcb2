/* The card's parser of tunnels, which goes one level deep. */
#ifndef NICSIM_CARD_TUNNELS_H
#define NICSIM_CARD_TUNNELS_H

#include "tests/nicsim/card/headers.h"
#include "tests/nicsim/card/switches.h"

/* Fills in the inner fields, if the frame is a tunnel that this card knows. */
void tunnels_parse(const int64_t switches[SWITCHES], struct headers *headers, const uint8_t *frame,
		   unsigned length);

#endif
