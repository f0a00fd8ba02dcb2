/* A set is compiled once for each different test that uses it, so the two counts multiply. */
#ifndef RCAP_STEER_CLASSIFY_WORKLOAD_H
#define RCAP_STEER_CLASSIFY_WORKLOAD_H

#include "steer/classify/translate.h"

enum { TESTED_MEMBERS_MAX = 4 * RULES_MEMBERS_MAX };

/* Compiles no member. Returns 0, -ENOMEM, or -E2BIG after reporting the rule that is too much. */
int workload_check(struct translator *translator);

#endif
