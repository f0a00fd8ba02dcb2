/*
 * Lets a writer that closes a file have the links' losses read afresh by the control thread. One
 * reading answers all who asked before it began. No worker takes part.
 */
#ifndef RCAP_WRITER_LOSS_REFRESH_H
#define RCAP_WRITER_LOSS_REFRESH_H

#include <stdbool.h>
#include <stdint.h>

/* The answer after which the losses no longer change. */
#define LOSS_REFRESH_FINAL UINT64_MAX

/* Starts zeroed, but for the descriptor. */
struct loss_refresh {
	int event_fd; /* wakes the control thread; borrowed */
	_Atomic uint64_t asked, answered;
	_Atomic uint32_t readings; /* writers sleep on it */
};

/* For a writer. False if no reading has come by this time of the steady clock. */
bool loss_refresh_ask(struct loss_refresh *refresh, uint64_t until_ns);

/* For the control thread, with what `asked` was before its reading. */
void loss_refresh_answer(struct loss_refresh *refresh, uint64_t asked);

#endif
