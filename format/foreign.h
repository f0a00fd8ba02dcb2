/* Tells what a file is that does not begin as pcap or pcapng does. Any thread may call. */
#ifndef RCAP_FORMAT_FOREIGN_H
#define RCAP_FORMAT_FOREIGN_H

#include "format/input.h"

/*
 * Words why the input, whose window is at its start, is not read, with a command that does read it
 * where there is one. Returns whether it may hold packets; where in doubt, it may.
 */
bool foreign_explain(const struct input *input, struct error *err);

/* By its name alone, for a file whose content cannot be seen. */
bool is_named_like_text(const char *path);

#endif
