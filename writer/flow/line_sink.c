#include "writer/flow/line_sink.h"

#include "format/flow/line.h"

enum { TEXT_BYTES = 256 * 1024 };

struct line_sink {
	struct sink sink;
	struct flow_meter *meter;
	enum sink_state state; /* of the files */
	struct error error;
	struct span lines; /* in `text` */
	char text[TEXT_BYTES];
};

static struct line_sink *lines_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct line_sink, sink);
}

static void write_lines(struct line_sink *self)
{
	struct sink *files = self->sink.behind;

	if (self->state == SINK_OPEN && self->lines.packets)
		self->state = files->ops->write(files, &self->lines, &self->error);
	counter_add(&files->lost, self->lines.packets);
	self->lines = (struct span){ .data = (uint8_t *)self->text };
}

static void add_line(void *context, const struct flow_record *record)
{
	struct line_sink *self = context;
	struct span *lines = &self->lines;

	lines->bytes = (size_t)(flow_line_write(self->text + lines->bytes, record) - self->text);
	lines->packets += flow_record_packets(record);
	lines->newest_ns = MAX(lines->newest_ns, record->last_ns);
	if (lines->bytes > TEXT_BYTES - FLOW_LINE_MAX)
		write_lines(self);
}

static enum sink_state state_of(const struct line_sink *self, struct error *err)
{
	if (self->state == SINK_FAILED)
		*err = self->error;
	return self->state;
}

static enum sink_state lines_write(struct sink *sink, struct span *span, struct error *err)
{
	meter_span(lines_of(sink)->meter, span);
	return state_of(lines_of(sink), err);
}

static enum sink_state lines_tick(struct sink *sink, uint64_t complete_ns, struct error *err)
{
	struct line_sink *self = lines_of(sink);
	struct sink *files = sink->behind;

	meter_tick(self->meter, complete_ns);
	if (atomic_load(&files->rotate_requested))
		flow_meter_flush(self->meter);
	write_lines(self);
	if (self->state == SINK_OPEN)
		self->state = files->ops->tick(files, complete_ns, &self->error);
	return state_of(self, err);
}

static enum sink_state lines_finish(struct sink *sink, struct error *err)
{
	struct line_sink *self = lines_of(sink);
	enum sink_state state;

	flow_meter_flush(self->meter);
	write_lines(self);
	state = sink->behind->ops->finish(sink->behind, err);
	return self->state == SINK_FAILED ? state_of(self, err) : state;
}

static void lines_free(struct sink *sink)
{
	sink->behind->ops->free(sink->behind);
	flow_meter_free(lines_of(sink)->meter);
	free(lines_of(sink));
}

static int lines_start(struct sink *sink, struct error *err)
{
	return sink->behind->ops->start(sink->behind, err);
}

static const struct sink_ops line_sink_ops = { lines_write, lines_tick, lines_finish, lines_free,
					       lines_start };

struct sink *line_sink_new(struct sink *files, struct flow_meter_config meter, struct error *err)
{
	struct line_sink *self = output_calloc(sizeof(*self), err);

	meter.emit = add_line;
	meter.context = self;
	if (!self || !(self->meter = meter_open(&meter, err))) {
		files->ops->free(files);
		free(self);
		return NULL;
	}
	self->sink.ops = &line_sink_ops;
	self->sink.behind = files;
	self->lines.data = (uint8_t *)self->text;
	return &self->sink;
}
