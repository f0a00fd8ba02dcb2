/*
 * The sink of `output NAME flows`. It meters packet summaries, and hands the records, as lines, to
 * a sink of files. Its writer owns it (writer/sink.h).
 */
#ifndef RCAP_WRITER_FLOW_LINE_SINK_H
#define RCAP_WRITER_FLOW_LINE_SINK_H

#include "writer/flow/metering.h"

/*
 * Takes `files` over, even on failure. With their period as the meter's, no record has packets from
 * both sides of a rotation by time. Nor has one across a rotation on request.
 */
struct sink *line_sink_new(struct sink *files, struct flow_meter_config meter, struct error *err);

#endif
