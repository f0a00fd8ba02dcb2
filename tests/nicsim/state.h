/* The model's state as JSON. docs/nicsim.md lists the keys. */
#ifndef NICSIM_STATE_H
#define NICSIM_STATE_H

#include "tests/nicsim/card/nic.h"

void state_print(FILE *out, struct nic *nic);
void state_print_queue(FILE *out, struct rq *rq, bool is_live);

#endif
