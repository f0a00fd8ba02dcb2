#include "fleet/flows/search.h"

#include <errno.h>
#include <stdlib.h>

#include "base/array.h"

#define ASK_FOR_LESS "narrow the filter or the time, or give --by or --top"

enum {
	ROUND_RECORDS = 1 << 18,
	SPANS_MAX = 64, /* each is a test of every row */
};

struct file_place {
	struct searched_recorder *recorder;
	const struct stored_file *file;
};

struct search_round {
	struct fleet_search *fleet;
	const struct shipped_file **files;
	size_t file_count, file_capacity;
	struct minutes
		shared; /* of any recorder: their records are compared, so none is added up */
	bool has_foreign_files; /* `rcap run` did not name them, so a record may be of any length */

	/* Those that wait for the filter. */
	struct flow_record records[BATCH_MAX];
	const struct file_place *places[BATCH_MAX];
	unsigned count;
};

static int lack_memory(struct error *err)
{
	return fail(err, ENOMEM, "narrow the time window", "cannot list the files");
}

/* Only whole minutes can be compared between outputs. */
static struct time_span minutes_asked(const struct fleet_search *fleet)
{
	return time_span_rounded(time_span_of(fleet->window));
}

static bool begins_recorder(const struct shipped_files *list, size_t at)
{
	return !at || strcmp(list->files[at - 1].recorder, list->files[at].recorder) != 0;
}

/* A recorder ships one recording, though that may have several stripes. */
static int add_file(struct catalog *catalog, const struct shipped_file *file, size_t key,
		    struct error *err)
{
	struct stored_file stored = { .path = (char *)file->name,
				      .has_flows = file->has_flows,
				      .key = key,
				      .bytes = file->bytes,
				      .span = file->span,
				      .inode = 1,
				      .has_sidecar = file->has_sidecar,
				      .sidecar = file->sidecar };

	if (file->has_sidecar && !file->sidecar.packets && !file->records)
		stored.span = (struct time_span){ 0 }; /* as its sidecar says */
	return file->state == SHIPPED_LOST ? 0 : catalog_add_known(catalog, stored, err);
}

static int make_catalogs(struct fleet_search *fleet, struct error *err)
{
	const struct shipped_files *list = &fleet->files;
	size_t count = 0;

	for (size_t i = 0; i < list->count; i++)
		count += begins_recorder(list, i);
	if (!(fleet->recorders = calloc(count + 1, sizeof(*fleet->recorders))) ||
	    !(fleet->places = calloc(list->count + 1, sizeof(*fleet->places))))
		return lack_memory(err);
	for (size_t i = 0; i < list->count; i++) {
		if (begins_recorder(list, i))
			fleet->recorders[fleet->count++] = (struct searched_recorder){
				.name = list->files[i].recorder,
				.search = { .window = fleet->window,
					    .filter = fleet->filter,
					    .totals.by = fleet->by },
			};
		if (add_file(&fleet->recorders[fleet->count - 1].search.catalog, &list->files[i], i,
			     err))
			return -1;
	}
	for (struct searched_recorder *it = fleet->recorders; it < fleet->recorders + count; it++) {
		struct catalog *catalog = &it->search.catalog;

		catalog_sort(catalog);
		for (size_t i = 0; i < catalog->count; i++)
			fleet->places[catalog->files[i].key] =
				(struct file_place){ it, &catalog->files[i] };
	}
	return 0;
}

int fleet_search_list(struct fleet_search *fleet, struct error *err)
{
	struct time_span minutes = minutes_asked(fleet);
	struct shipped_query query = { .window = { minutes.first_ns, minutes.last_ns + 1 },
				       .states = SHIPPED_PRESENT | SHIPPED_LOST };

	if (flow_boxes_derive(&fleet->boxes, &fleet->filter, err) ||
	    clickhouse_recorders(fleet->db, NULL, false, &fleet->statuses, err) ||
	    clickhouse_files(fleet->db, &query, &fleet->files, err))
		return -1;
	return make_catalogs(fleet, err);
}

static void count_rows(struct fleet_search *fleet, struct searched_recorder *recorder)
{
	fleet->rows_held += recorder->search.totals.count - recorder->rows_counted;
	recorder->rows_counted = recorder->search.totals.count;
}

static int check_rows(const struct fleet_search *fleet, struct error *err)
{
	if (fleet->rows_held > TOTALS_ROWS_MAX)
		return fail(err, 0, ASK_FOR_LESS, "more than %d rows", TOTALS_ROWS_MAX);
	return 0;
}

static int take_waiting(struct search_round *round, struct error *err)
{
	struct fleet_search *fleet = round->fleet;
	uint64_t left = record_filter_select(&fleet->filter, round->records, round->count);

	for (round->count = 0; left; left &= left - 1) {
		const struct file_place *place = round->places[__builtin_ctzll(left)];
		struct flow_search *search = &place->recorder->search;

		if (!flow_search_take(search, place->file,
				      &round->records[__builtin_ctzll(left)])) {
			*err = search->failure;
			return -1;
		}
		count_rows(fleet, place->recorder);
	}
	return check_rows(fleet, err);
}

static const struct file_place *place_of(const struct fleet_search *fleet,
					 const struct found_record *found)
{
	return &fleet->places[found->file - fleet->files.files];
}

static int take_record(void *context, const struct found_record *found, struct error *err)
{
	struct search_round *round = context;

	round->places[round->count] = place_of(round->fleet, found);
	round->records[round->count++] = found->record;
	return round->count == BATCH_MAX ? take_waiting(round, err) : 0;
}

static int take_sum(void *context, const struct found_record *found, struct error *err)
{
	struct fleet_search *fleet = ((struct search_round *)context)->fleet;
	struct searched_recorder *recorder = place_of(fleet, found)->recorder;
	struct flow_totals *totals = &recorder->search.totals;

	if (fleet->by == BY_HOST
		    ? flow_totals_add_host(totals, &found->record, found->is_reversed, err)
		    : flow_totals_add(totals, &found->record, err))
		return -1;
	count_rows(fleet, recorder);
	return check_rows(fleet, err);
}

static int ask(struct search_round *round, const struct time_span *spans, size_t span_count,
	       enum record_sum sum, struct error *err)
{
	struct fleet_search *fleet = round->fleet;
	struct record_query query = { .files = round->files,
				      .file_count = round->file_count,
				      .spans = spans,
				      .span_count = span_count,
				      .boxes = fleet->boxes.all,
				      .box_count = fleet->boxes.count,
				      .ids = fleet->filter.ids->count ? fleet->filter.ids : NULL,
				      .sum = sum,
				      .visit = sum == SUM_NOTHING ? take_record : take_sum,
				      .context = round };

	return clickhouse_records(fleet->db, &query, err) ?: take_waiting(round, err);
}

/* A filter judges each direction of each record, which a sum no longer tells apart. */
static enum record_sum choose_sum(const struct fleet_search *fleet)
{
	static const enum record_sum sums[] = { [BY_FLOW] = SUM_NOTHING,
						[BY_HOST] = SUM_BY_HOST,
						[BY_PAIR] = SUM_BY_PAIR,
						[BY_PORT] = SUM_BY_PORT };

	return fleet->filter.filter || fleet->filter.ids->count ? SUM_NOTHING : sums[fleet->by];
}

/* Divides the minutes that were asked for. Returns false if that gives too many spans. */
static bool divide_minutes(const struct search_round *round, struct minutes *shared,
			   struct minutes *others)
{
	struct time_span left = minutes_asked(round->fleet);

	for (const struct time_span *found; (found = minutes_find(&round->shared, left));) {
		struct time_span span = time_span_within(*found, left);

		if (shared->count == SPANS_MAX)
			return false;
		if (span.first_ns > left.first_ns)
			others->spans[others->count++] =
				(struct time_span){ left.first_ns, span.first_ns - 1 };
		if (shared->count && span.first_ns == left.first_ns)
			shared->spans[shared->count - 1].last_ns = span.last_ns;
		else
			shared->spans[shared->count++] = span;
		if (span.last_ns == left.last_ns)
			return true;
		left.first_ns = span.last_ns + 1;
	}
	others->spans[others->count++] = left;
	return true;
}

/* The minutes that the window cuts are among the shared ones, so a sum lies wholly inside it. */
static int read_records(struct search_round *round, struct error *err)
{
	struct time_span asked = minutes_asked(round->fleet), spans[2][SPANS_MAX + 1];
	struct minutes shared = { .spans = spans[0] }, others = { .spans = spans[1] };
	enum record_sum sum = choose_sum(round->fleet);

	if (!round->file_count)
		return 0;
	if (round->has_foreign_files)
		return ask(round, NULL, 0, SUM_NOTHING, err);
	if (sum == SUM_NOTHING || !divide_minutes(round, &shared, &others))
		return ask(round, &asked, 1, SUM_NOTHING, err);
	if (shared.count && ask(round, shared.spans, shared.count, SUM_NOTHING, err))
		return -1;
	return others.count ? ask(round, others.spans, others.count, sum, err) : 0;
}

/* Adds to `*records` how many its wanted files have. */
static int plan_recorder(struct search_round *round, struct searched_recorder *recorder,
			 uint64_t *records, struct error *err)
{
	struct flow_search *search = &recorder->search;
	const struct minutes *shared = &search->plan.shared;

	if (flow_search_plan(search, err))
		return -1;
	recorder->only_to_divide = !flow_plan_choose_captures(&search->plan, &search->catalog);
	for (size_t i = 0; i < search->catalog.flow_count; i++) {
		const struct stored_file *stored = &search->catalog.files[i];
		const struct shipped_file *file = fleet_search_file(round->fleet, stored);

		if (!stored->is_wanted || !file->records)
			continue;
		if (!ARRAY_APPEND(round->files, round->file_count, round->file_capacity, file))
			return lack_memory(err);
		round->has_foreign_files |= !stored->output_length;
		*records += file->records;
	}
	for (size_t i = 0; search->files_read && i < shared->count; i++)
		if (!minutes_add(&round->shared, shared->spans[i]))
			return lack_memory(err);
	return 0;
}

static int choose_captures(struct searched_recorder *recorder, struct error *err)
{
	struct flow_search *search = &recorder->search;
	struct catalog *catalog = &search->catalog;
	int result;

	if (recorder->need_for_packets) {
		for (size_t i = catalog->flow_count; i < catalog->count; i++)
			recorder->wants_captures |= catalog->files[i].is_wanted =
				window_meets(search->window, catalog->files[i].span.first_ns,
					     catalog->files[i].span.last_ns);
		return 0;
	}
	if ((result = flow_search_choose_captures(search, err)) < 0)
		return -1;
	recorder->wants_captures = result;
	return 0;
}

int fleet_search_read_round(struct fleet_search *fleet, size_t first, size_t *end,
			    struct error *err)
{
	bool is_narrow = fleet->filter.ids->count || flow_boxes_name_hosts(&fleet->boxes);
	struct search_round round = { .fleet = fleet };
	uint64_t records = 0;
	int result = 0;

	for (*end = first; !result && *end < fleet->count && (is_narrow || records < ROUND_RECORDS);
	     ++*end)
		if (!fleet->recorders[*end].need_for_packets)
			result = plan_recorder(&round, &fleet->recorders[*end], &records, err);
	result = result ?: read_records(&round, err);
	for (size_t i = first; !result && i < *end; i++)
		result = choose_captures(&fleet->recorders[i], err);
	free(round.files);
	free(round.shared.spans);
	return result;
}

int fleet_search_settle(struct fleet_search *fleet, struct searched_recorder *recorder,
			struct error *err)
{
	if (flow_search_settle(&recorder->search, err))
		return -1;
	if (fleet->top)
		flow_totals_cut(&recorder->search.totals, MIN(fleet->top, TOTALS_ROWS_MAX));
	count_rows(fleet, recorder);
	return check_rows(fleet, err);
}

static int compare_with_status(const void *name, const void *status)
{
	return strcmp(name, ((const struct recorder_status *)status)->name);
}

const struct recorder_status *fleet_search_status(const struct fleet_search *fleet,
						  const struct searched_recorder *recorder)
{
	const struct recorder_list *list = &fleet->statuses;

	return list->count ? bsearch(recorder->name, list->all, list->count, sizeof(*list->all),
				     compare_with_status)
			   : NULL;
}

void fleet_search_destroy(struct fleet_search *fleet)
{
	for (size_t i = 0; i < fleet->count; i++) {
		fleet->recorders[i].search.filter =
			(struct record_filter){ 0 }; /* they share one */
		flow_search_destroy(&fleet->recorders[i].search);
	}
	free(fleet->recorders);
	free(fleet->places);
	free(fleet->statuses.all);
	shipped_files_free(&fleet->files);
	record_filter_close(&fleet->filter);
}
