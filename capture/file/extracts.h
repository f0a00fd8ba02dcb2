/*
 * Keeps the extracts (format/pcap/extract.h) up to date with what the inputs turn out to hold. The
 * file source owns it. The main thread adds extracts; from extracts_settle() on, only the reading
 * thread may call.
 */
#ifndef RCAP_CAPTURE_FILE_EXTRACTS_H
#define RCAP_CAPTURE_FILE_EXTRACTS_H

#include "capture/file/inventory.h"
#include "format/pcap/extract.h"

/* Starts as all zeroes but for the annotations, which it owns. */
struct extracts {
	struct extract *list;
	struct annotations *annotations;
	_Atomic uint32_t snaplen;
	unsigned links_seen;
	bool previewed, snaplen_is_final;
	bool withholds_secrets, told_of_secrets, told_of_loss;
};

/* Fails if the output is sure to get packets that it cannot hold. */
struct extract *extracts_add(struct extracts *extracts, struct inventory *inventory,
			     const struct extract_request *request, struct error *err);
/* No more will be added, so the readers keep only what these want. */
void extracts_settle(struct extracts *extracts, struct inventory *inventory);
/* After each read, before its packets go on. */
void extracts_follow(struct extracts *extracts, const struct inventory *inventory,
		     const struct reader *reader);
void extracts_destroy(struct extracts *extracts);

#endif
