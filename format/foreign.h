/*
 * Recognises files that rcap does not read, such as archives and other capture formats, so that the
 * error can say what to do with them. Any thread may call.
 */
#ifndef RCAP_FORMAT_FOREIGN_H
#define RCAP_FORMAT_FOREIGN_H

#include "format/input.h"

/*
 * Sets `err` to why the input is not read, with a command that does read it if there is one. The
 * window must be at the start. Returns true if the file may hold packets, and when in doubt.
 */
bool foreign_explain(const struct input *input, struct error *err);

/* By its name alone, for a file whose content cannot be seen. */
bool is_named_like_text(const char *path);
/* Whether an output names its flow files so, or what it keeps beside them. */
bool is_named_like_flow_file(const char *path);

#endif
