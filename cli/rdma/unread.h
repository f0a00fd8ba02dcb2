/* What the RDMA report says of its input: copies that it removed, and packets it could not read. */
#ifndef RCAP_CLI_RDMA_UNREAD_H
#define RCAP_CLI_RDMA_UNREAD_H

#include <stdio.h>

#include "decode/rdma/findings.h"

/* Lines of plain text. */
void rdma_word_unread(FILE *out, const struct rdma_totals *totals);
/* Members of the JSON totals, each after a comma. */
void rdma_write_unread(FILE *out, const struct rdma_totals *totals);

#endif
