/* Losses as JSON, so that sidecars and the statistics use the same keys. Any thread may call. */
#ifndef RCAP_WRITER_FILE_LOSS_JSON_H
#define RCAP_WRITER_FILE_LOSS_JSON_H

#include <jansson.h>

#include "base/net/loss.h"

/* The most that loss_json_set_detail() adds to an object's text. */
enum { LOSS_JSON_BYTES_MAX = 448 };

/* Null for LOSS_UNKNOWN. */
json_t *count_json(uint64_t count);

/* These set keys of the object, and return -1 for want of memory. */

/* "lost_at_least" and "lost_shared". */
int loss_json_set_marks(json_t *object, struct loss_count lost);
/* "interface_dropped" and its causes, the outages and "roce_unseen". */
int loss_json_set_missed(json_t *object, const struct missed *missed);
/* "lost", which may be LOSS_UNKNOWN, and all of the above. */
int loss_json_set_detail(json_t *object, uint64_t lost, const struct loss_detail *detail);

#endif
