/*
 * The sink that lists packets on standard output, and tcpdump's flags that shape the listing. The
 * sink runs on its output's writer thread, so a slow terminal never holds up a worker.
 */
#ifndef RCAP_CLI_TERM_PRINTER_H
#define RCAP_CLI_TERM_PRINTER_H

#include <net/if.h>

#include "writer/file/capture_file.h"

/* All zero is the default. The numbers say how often a flag was given. */
struct listing_options {
	unsigned time_style;	/* -t */
	unsigned verbosity;	/* -v */
	unsigned hex;		/* -x */
	unsigned hex_and_text;	/* -X */
	unsigned text;		/* -A */
	bool link_header;	/* -e */
	bool absolute_sequence; /* -S */
	bool quiet;		/* -q */
	bool numbered;		/* -# */
	bool trusts_checksums;	/* -K */

	/* Names the interface with this index, as a live link knows it; false if none has it. */
	bool (*name_index)(void *context, unsigned link, unsigned index, char name[IF_NAMESIZE]);
	void *context;
};

/* Takes -A -e -f -K -n -N -q -S -t -v -x -X and -#. False for any other flag. */
bool listing_take_flag(struct listing_options *options, int flag);

/*
 * For output_config.open_sink, with a pcapng encoding. The context is a struct listing_options,
 * which it copies, or NULL for the default. It borrows the format's links.
 */
struct sink *printer_open(void *context, const struct file_format *format, struct error *err);

#endif
