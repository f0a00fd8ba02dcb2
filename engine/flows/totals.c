#include "engine/flows/totals.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/hash.h"

#define ASK_FOR_LESS "narrow the filter or the time, or add them up with --by"

void flow_record_reverse(struct flow_record *record)
{
	struct flow_record before = *record;

	flow_tuple_reverse(&record->tuple);
	for (unsigned end = 0; end < 2; end++) {
		record->packets[end] = before.packets[!end];
		record->bytes[end] = before.bytes[!end];
	}
}

/* The slots alone say where each belongs, so no row is read. */
static bool grow_slots(struct flow_totals *totals)
{
	size_t count = MAX(2 * totals->slot_count, 1024);
	uint64_t *slots = calloc(count, sizeof(*slots));

	if (!slots)
		return false;
	for (size_t i = 0; i < totals->slot_count; i++) {
		size_t at = totals->slots[i] >> 32;

		if (!totals->slots[i])
			continue;
		while (slots[at & (count - 1)])
			at++;
		slots[at & (count - 1)] = totals->slots[i];
	}
	free(totals->slots);
	totals->slots = slots;
	totals->slot_count = count;
	totals->seed = totals->seed ?: clock_steady_ns();
	return true;
}

static void merge(struct flow_record *row, struct flow_record record)
{
	if (memcmp(&row->tuple, &record.tuple, sizeof(record.tuple)) != 0)
		flow_record_reverse(record.first_ns < row->first_ns ? row : &record);
	for (unsigned end = 0; end < 2; end++) {
		row->packets[end] += record.packets[end];
		row->bytes[end] += record.bytes[end];
	}
	row->first_ns = MIN(row->first_ns, record.first_ns);
	row->last_ns = MAX(row->last_ns, record.last_ns);
	row->tcp_flags |= record.tcp_flags;
}

static struct flow_tuple key_of(const struct flow_record *row)
{
	struct flow_tuple key = row->tuple;

	flow_tuple_sort(&key);
	return key;
}

static int add_row(struct flow_totals *totals, const struct flow_record *record, struct error *err)
{
	struct flow_tuple key = key_of(record), other;
	uint64_t hash, *slot;

	if (2 * totals->count >= totals->slot_count && totals->count < TOTALS_ROWS_MAX &&
	    !grow_slots(totals))
		return fail(err, ENOMEM, ASK_FOR_LESS, "cannot hold the flows");
	hash = hash_bytes(totals->seed, (const uint8_t *)&key, sizeof(key)) >> 32;
	for (size_t at = hash; *(slot = &totals->slots[at & (totals->slot_count - 1)]); at++) {
		struct flow_record *row = &totals->rows[(uint32_t)*slot - 1];

		if (*slot >> 32 != hash)
			continue;
		other = key_of(row);
		if (!memcmp(&key, &other, sizeof(key))) {
			merge(row, *record);
			return 0;
		}
	}
	if (totals->count == TOTALS_ROWS_MAX)
		return fail(err, 0, ASK_FOR_LESS, "more than %d rows", TOTALS_ROWS_MAX);
	if (!ARRAY_APPEND(totals->rows, totals->count, totals->capacity, *record))
		return fail(err, ENOMEM, ASK_FOR_LESS, "cannot hold the flows");
	*slot = hash << 32 | totals->count;
	return 0;
}

static struct flow_record row_of(enum flow_grouping by, const struct flow_record *record)
{
	const struct flow_tuple *tuple = &record->tuple;
	struct flow_record row = *record;

	if (by == BY_FLOW)
		return row;
	row.tuple = (struct flow_tuple){ .ip_version = tuple->ip_version };
	if (by != BY_PORT) {
		memcpy(row.tuple.addresses, tuple->addresses,
		       (by == BY_PAIR ? 2 : 1) * sizeof(*tuple->addresses));
	} else if (tuple->ip_version) {
		row.tuple.ip_version = 4; /* both versions share a row */
		row.tuple.protocol = tuple->protocol;
		if (protocol_has_ports(tuple->protocol))
			row.tuple.ports[FLOW_DST] = tuple->ports[FLOW_DST];
	}
	return row;
}

static int add_end(struct flow_totals *totals, const struct flow_record *record, bool is_reversed,
		   struct error *err)
{
	struct flow_record row = row_of(totals->by, record);

	if (add_row(totals, &row, err))
		return -1;
	if (!is_reversed) {
		totals->packets += flow_record_packets(record);
		totals->bytes += flow_record_bytes(record);
	}
	return 0;
}

int flow_totals_add(struct flow_totals *totals, const struct flow_record *record, struct error *err)
{
	struct flow_record reverse = *record;

	if (add_end(totals, record, false, err))
		return -1;
	if (totals->by != BY_HOST || !record->tuple.ip_version)
		return 0;
	flow_record_reverse(&reverse);
	return add_end(totals, &reverse, true, err);
}

int flow_totals_add_host(struct flow_totals *totals, const struct flow_record *sum,
			 bool is_reversed, struct error *err)
{
	return add_end(totals, sum, is_reversed, err);
}

static int compare_times(const void *left, const void *right)
{
	const struct flow_record *a = left, *b = right;

	return COMPARE(a->first_ns, b->first_ns) ?: memcmp(&a->tuple, &b->tuple, sizeof(a->tuple));
}

static int compare_sizes(const void *left, const void *right)
{
	return COMPARE(flow_record_bytes(right), flow_record_bytes(left))
		       ?: compare_times(left, right);
}

int flow_rows_compare(const struct flow_record *a, const struct flow_record *b,
		      enum flow_order order)
{
	return order == LARGEST_FIRST ? compare_sizes(a, b) : compare_times(a, b);
}

void flow_totals_sort(struct flow_totals *totals, enum flow_order order)
{
	free(totals->slots);
	totals->slots = NULL;
	if (totals->count)
		qsort(totals->rows, totals->count, sizeof(*totals->rows),
		      order == LARGEST_FIRST ? compare_sizes : compare_times);
}

/*
 * Drops the rows that `count` earlier ones beat, most of them after one comparison. No more than
 * twice `count` are left, or ever sorted at once.
 */
static void drop_small_rows(struct flow_totals *totals, size_t count)
{
	struct flow_record *rows = totals->rows;
	const struct flow_record *smallest = NULL;
	size_t kept = 0;

	for (size_t i = 0; i < totals->count; i++) {
		if (kept == 2 * count) {
			qsort(rows, kept, sizeof(*rows), compare_sizes);
			kept = count;
			smallest = &rows[count - 1];
		}
		if (!smallest || compare_sizes(&rows[i], smallest) < 0)
			rows[kept++] = rows[i];
	}
	totals->count = kept;
}

void flow_totals_cut(struct flow_totals *totals, uint64_t count)
{
	size_t before = totals->count;
	struct flow_record *rows;

	if (count < before)
		drop_small_rows(totals, count);
	flow_totals_sort(totals, LARGEST_FIRST);
	if (count >= before)
		return;
	totals->rows_cut += before - count;
	totals->count = count;
	if ((rows = realloc(totals->rows, count * sizeof(*rows)))) {
		totals->rows = rows;
		totals->capacity = count;
	}
}

void flow_totals_destroy(struct flow_totals *totals)
{
	free(totals->rows);
	free(totals->slots);
}
