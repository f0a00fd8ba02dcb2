/*
 * rcap's own filter words, `roce`, `roce qp N`, `roce opcode NAME|N` and `pfc`. They are macros:
 * each is replaced by text that libpcap compiles. Any thread may call.
 */
#ifndef RCAP_STEER_FILTER_RDMA_WORDS_H
#define RCAP_STEER_FILTER_RDMA_WORDS_H

#include "base/error.h"
#include "base/net/layout.h"
#include "steer/filter/lexer.h"

/*
 * Sets *expanded to the filter with those words written out, for the caller to free; or to NULL
 * if it has none. The rest of the text is not checked.
 */
int rdma_words_expand(const char *text, const struct layout *layout, char **expanded,
		      struct error *err);

/* Whether these are `roce qp` or `roce opcode`, which a bare value inherits. */
bool rdma_words_qualify(struct token first, struct token second);

#endif
