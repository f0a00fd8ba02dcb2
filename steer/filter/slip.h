/* Guesses what is wrong with a filter, where libpcap says only "syntax error". */
#ifndef RCAP_STEER_FILTER_SLIP_H
#define RCAP_STEER_FILTER_SLIP_H

#include "steer/filter/wording.h"

struct slip {
	struct token word;  /* in the text; empty and at its start if no word stands out */
	char guess[48];	    /* "; did you mean 'WORD'?", or empty */
	const char *remedy; /* static text */
};

/* Only advice: it can point at a word of a valid filter, so ask libpcap first. */
struct slip slip_find(struct token text);

#endif
