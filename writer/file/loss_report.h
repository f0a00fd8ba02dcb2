/* The packets lost while one file was open, and the pcapng blocks that say so. For one thread. */
#ifndef RCAP_WRITER_FILE_LOSS_REPORT_H
#define RCAP_WRITER_FILE_LOSS_REPORT_H

#include "writer/file/capture_file.h"

struct loss_report {
	uint64_t since_ns;
	uint64_t rested_ns; /* when its waits for fresh losses will have been made up for */
	uint64_t buffers_reported;
	unsigned link_count;	      /* the live ones */
	struct link_losses *reported; /* of each */
	struct loss_detail detail;    /* goes with the number that was last given out */
};

int loss_report_init(struct loss_report *report, const struct link_table *links, struct error *err);
void loss_report_destroy(struct loss_report *report);

/* The most that loss_report_close() adds to a file. */
size_t loss_report_bytes(const struct loss_report *report, const struct file_format *format);

/*
 * Sets *lost to the losses since the last call, and records them in the file if it is pcapng and
 * `writable`. It waits briefly for fresh counts, or else marks a lower bound. Returns 0 or -errno.
 */
int loss_report_close(struct loss_report *report, struct capture_file *file, bool writable,
		      uint64_t *lost);
/* The same with no file open: returns the losses. */
uint64_t loss_report_take(struct loss_report *report, const struct link_table *links,
			  const struct sink *sink);

#endif
