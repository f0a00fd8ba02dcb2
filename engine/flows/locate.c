#include "engine/flows/locate.h"

#include "engine/flows/plan.h"
#include "engine/flows/scan.h"
#include "format/index/index.h"
#include "format/input.h"

struct flow_locator {
	struct catalog *catalog;
	struct flow_ids *ids;
	struct tunnel_set tunnels;
	struct flow_plan plan;
	struct unread unread;
	bool lacks_memory;
};

static bool learn_tuple(void *ids, const struct stored_file *file, const struct flow_record *record)
{
	(void)file;
	flow_ids_meet(ids, &record->tuple);
	return !flow_ids_are_known(ids);
}

static bool may_be_tunnel(const struct tunnel_set *set, const struct flow_tuple *tuple)
{
	if (tuple->protocol != IPPROTO_UDP)
		return tunnel_set_uses_protocol(set, tuple->protocol);
	return tuple->lacks_ports ||
	       tunnel_set_kind_at(set, tuple->ports[FLOW_SRC]) != TUNNEL_KINDS ||
	       tunnel_set_kind_at(set, tuple->ports[FLOW_DST]) != TUNNEL_KINDS;
}

/*
 * A tunnel's record does not say which flows it carried. A fragment's may have no ports, if it came
 * in the minute before the first of its datagram.
 */
static bool note_times(void *context, const struct stored_file *file,
		       const struct flow_record *record)
{
	struct flow_locator *locator = context;
	struct catalog *catalog = locator->catalog;
	struct time_span span = { record->first_ns, record->last_ns };

	(void)file;
	if (may_be_tunnel(&locator->tunnels, &record->tuple))
		locator->lacks_memory = !minutes_add(&locator->plan.from_packets, span);
	else if (flow_ids_share_addresses(locator->ids, &record->tuple) &&
		 (record->tuple.lacks_ports || flow_ids_find(locator->ids, &record->tuple) >= 0))
		for (size_t i = catalog->flow_count; i < catalog->count; i++)
			catalog->files[i].is_wanted |=
				!time_span_is_empty(time_span_within(catalog->files[i].span, span));
	return !locator->lacks_memory;
}

static bool all_are_indexed(const struct catalog *catalog, struct time_span span)
{
	char path[PATH_MAX];
	struct stat status;

	for (size_t i = catalog->flow_count; i < catalog->count; i++)
		if (!time_span_is_empty(time_span_within(catalog->files[i].span, span)) &&
		    (!index_path(path, catalog->files[i].path) || input_stat(path, &status)))
			return false;
	return true;
}

static bool leaves_out(const void *catalog, const char *path)
{
	const struct stored_file *capture = catalog_capture(catalog, path);

	return capture && !capture->is_wanted;
}

/* It parses every record, which an index makes needless. Returns whether the marks can be used. */
static bool mark_captures(struct flow_locator *locator, struct time_span span)
{
	static const struct flow_ids any;
	struct time_window window = { span.first_ns, span.last_ns + 1 };
	struct catalog *catalog = locator->catalog;

	if (flow_plan_make(&locator->plan, catalog, window, &locator->unread.first))
		return false;
	flow_scan_run(&(struct flow_scan){ catalog, &(struct record_filter){ .ids = &any },
					   note_times, locator, &locator->unread });
	/* A capture cannot start with no file at all. */
	if (!flow_plan_choose_captures(&locator->plan, catalog))
		catalog->files[catalog->count - 1].is_wanted = true;
	return !locator->lacks_memory && !locator->unread.count;
}

struct file_choice flows_locate(struct catalog *catalog, const char *const *paths, unsigned count,
				struct time_window window, struct tunnel_set decap,
				struct flow_ids *ids)
{
	struct flow_locator locator = { .catalog = catalog, .ids = ids, .tunnels = decap };
	struct file_choice choice = { 0 };
	struct time_span span;

	if (catalog_fill(catalog, paths, count, &locator.unread.first) || !catalog->flow_count)
		return choice;
	span = time_span_within(catalog_packet_span(catalog), time_span_of(window));
	for (size_t i = 0; i < catalog->flow_count; i++)
		catalog->files[i].is_wanted =
			!time_span_is_empty(time_span_within(catalog->files[i].span, span));
	flow_scan_run(&(struct flow_scan){ catalog, &(struct record_filter){ .ids = ids },
					   learn_tuple, ids, &locator.unread });
	tunnel_set_merge(&locator.tunnels, &tunnel_set_all);
	if (!all_are_indexed(catalog, span) && mark_captures(&locator, span))
		choice = (struct file_choice){ .leaves_out = leaves_out, .context = catalog };
	flow_plan_destroy(&locator.plan);
	return choice;
}
