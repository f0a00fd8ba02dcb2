/*
 * Finds the intact packets of a file that rcap was writing when it was killed or the power failed.
 * A hole is a stretch that is not understood: zeros, garbage, and any packet that they may have
 * touched. When in doubt, a packet counts as part of the hole.
 *
 * It only reads; writer/archive/mend.c acts on the result. Any thread may call.
 */
#ifndef RCAP_FORMAT_PCAP_SALVAGE_H
#define RCAP_FORMAT_PCAP_SALVAGE_H

#include <stdatomic.h>

#include "format/pcap/salvage_result.h"

/* Whether it is empty, starts as rcap's files do or with zeros, or soon has packets as theirs. */
bool salvage_recognises(int fd, bool flows);

/*
 * Reads the file, changes nothing, and gives each intact item to the visitor, which may be NULL.
 * Returns 0 or -errno, and -ECANCELED soon after *stop. Free the result either way.
 */
int salvage_survey(int fd, struct salvage_hint hint, const struct salvage_visitor *visitor,
		   const atomic_bool *stop, struct salvage *found);
void salvage_free(struct salvage *found);

#endif
