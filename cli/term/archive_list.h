/* The table of `rcap index --list`: what each output's directory holds. For one thread. */
#ifndef RCAP_CLI_TERM_ARCHIVE_LIST_H
#define RCAP_CLI_TERM_ARCHIVE_LIST_H

#include "format/pcap/reader.h"

/* Starts as all zeroes. */
struct archive_list {
	struct archive_entry *files;
	size_t count, capacity;
};

/* Takes a newly opened reader. Reads only what the file's sidecar and its index do not tell. */
int archive_list_add(struct archive_list *list, struct reader *reader, struct error *err);
/* The same for a flow file, which is listed with the packets that its records stand for. */
int archive_list_add_flows(struct archive_list *list, const char *path, struct error *err);
void archive_list_print(struct archive_list *list);
void archive_list_free(struct archive_list *list);

#endif
