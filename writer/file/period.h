/* The clock of time rotation: back-to-back periods of one length, which never drift. */
#ifndef RCAP_WRITER_FILE_PERIOD_H
#define RCAP_WRITER_FILE_PERIOD_H

#include <stdint.h>

enum alignment {
	ALIGN_NONE,  /* periods count from the start of the capture */
	ALIGN_LOCAL, /* on the boundaries of the local clock */
	ALIGN_UTC,
};

struct period {
	uint64_t length_ns; /* 0: one period without end */
	enum alignment alignment;
	uint64_t start_ns, end_ns;
};

/* Starts the first period at or around a time. */
void period_begin(struct period *period, uint64_t time_ns);
/* Moves to the period that holds a time, forward or back. */
void period_move_to(struct period *period, uint64_t time_ns);

#endif
