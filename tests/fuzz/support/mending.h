/* Mends a scratch file as recovery would. That must succeed, whatever the file holds. */
#ifndef RCAP_TESTS_MENDING_H
#define RCAP_TESTS_MENDING_H

#include "writer/archive/mend.h"

struct mended mend_scratch(const char *path, struct salvage_hint hint);

#endif
