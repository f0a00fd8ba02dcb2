/*
 * Guesses what is wrong with a filter when libpcap says only "syntax error". There is no state, so
 * any thread may call.
 */
#ifndef RCAP_STEER_FILTER_SYNTAX_HINT_H
#define RCAP_STEER_FILTER_SYNTAX_HINT_H

#include "steer/filter/lexer.h"

struct syntax_hint {
	struct token word;  /* in the text; empty and at its start if no word stands out */
	char guess[48];	    /* "; did you mean 'WORD'?", or empty */
	const char *remedy; /* static text */
};

/* Only advice: it can point at a word of a valid filter, so ask libpcap first. */
struct syntax_hint syntax_hint_find(struct token text);

#endif
