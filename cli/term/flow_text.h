/* Flow rules in words, on standard output. */
#ifndef RCAP_CLI_TERM_FLOW_TEXT_H
#define RCAP_CLI_TERM_FLOW_TEXT_H

#include "base/net/match.h"

/* An indented line for each of the first `shown`, and one for the number left out. */
void print_flow_rules(const struct match *rules, size_t count, size_t shown);

#endif
