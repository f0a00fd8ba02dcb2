/* What the parts of the RDMA report's page write with. The caller checks the stream for errors. */
#ifndef RCAP_CLI_RDMA_HTML_MARKUP_H
#define RCAP_CLI_RDMA_HTML_MARKUP_H

#include "cli/rdma/report.h"

enum { ADDRESS_KEY_MAX = RDMA_ADDRESS_TEXT_MAX + 2 };

/* Any text, so that it stays text in an element or between an attribute's quotes. */
void html_text(FILE *out, const char *text);
/* The same, between two pieces of markup. */
void html_between(FILE *out, const char *before, const char *text, const char *after);
/* With its thousands set apart: "1,000". Returns `text`. */
const char *html_count(double count, char text[CELL_MAX]);
/* Keys sort as text in the order of their addresses, so that 10.0.0.9 precedes 10.0.0.10. */
const char *html_address_key(const char *address, char key[ADDRESS_KEY_MAX]);

#endif
