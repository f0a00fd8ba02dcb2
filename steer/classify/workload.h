/*
 * Refuses rules that would take too long to compile. A set is compiled once for each different test
 * that uses it, so the two counts multiply. It runs before any rule is translated, on that thread.
 */
#ifndef RCAP_STEER_CLASSIFY_WORKLOAD_H
#define RCAP_STEER_CLASSIFY_WORKLOAD_H

#include "steer/classify/translate.h"

enum { TESTED_MEMBERS_MAX = 4 * RULES_MEMBERS_MAX };

/* Compiles no member. Returns 0, -ENOMEM, or -E2BIG after reporting the rule that is too much. */
int workload_check(struct translator *translator);

#endif
