/* The table of `rcap index --list`: what each directory of captures holds. */
#ifndef RCAP_CLI_TERM_HOLDINGS_H
#define RCAP_CLI_TERM_HOLDINGS_H

#include "format/pcap/reader.h"

/* Starts as all zeroes. */
struct holdings {
	struct holding *files;
	size_t count, capacity;
};

/* Takes a newly opened reader. Reads only what the file's record and its index do not tell. */
int holdings_add(struct holdings *holdings, struct reader *reader, struct error *err);
void holdings_print(struct holdings *holdings);
void holdings_free(struct holdings *holdings);

#endif
