/* The sink that lists packets on standard output, one line each. */
#ifndef RCAP_CLI_PRINTER_H
#define RCAP_CLI_PRINTER_H

#include "writer/capture_file.h"

/* For output_config.open_sink, with a pcapng encoding. It borrows the format's links. */
struct sink *printer_open(void *context, const struct file_format *format, struct error *err);

#endif
