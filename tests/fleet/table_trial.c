/*
 * Puts random records and files into a real database, and compares each kind of query with a loop
 * over them. test_tables.py runs it, as: table_trial ENGINE URL..., with a URL for each shard.
 * The engine is "old" or "current".
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>
#undef fail

#include "engine/flows/totals.h"
#include "fleet/clickhouse/load.h"
#include "fleet/clickhouse/recorders.h"
#include "fleet/clickhouse/records.h"
#include "fleet/http/http.h"
#include "format/flow/line.h"
#include "tests/unit/support/random.h"

#define DAY_NS (86400 * NS_PER_S)
#define START_NS (20000 * DAY_NS)
#define MUST(call) \
	do { \
		if (call) { \
			print_error("%s\n", err.what); \
			_fail(__FILE__, __LINE__); \
		} \
	} while (0)

/* Each recorder has a file for each of two days. In strcmp()'s order. */
static const char *const names[] = { "a", "b'\\\"\n\t%_?; --\xff", "c\xc3\xa9" };
enum { DAYS = 2, FILES = DAYS * ARRAY_SIZE(names), RECORDS = 300, QUERIES = 24 };

static struct clickhouse *shippers[ARRAY_SIZE(names)], *reader;
static struct flow_record records[FILES][RECORDS];
static struct shipped_file files[FILES];
static struct error err;

/* Few, so that they meet. Zeros at either end, and IPv6 that looks like mapped IPv4, are traps. */
static void pick_address(struct random *random, uint8_t address[16], unsigned ip_version)
{
	static const uint8_t bytes[] = { 0, 0, 1, 0x80, 0xff };
	uint8_t *last = address + (ip_version == 4 ? 0 : 12);

	memset(address, 0, 16);
	last[0] = RANDOM_PICK(random, bytes);
	last[3] = RANDOM_PICK(random, bytes);
	if (ip_version == 6)
		memset(address + (random_one_in(random, 2) ? 10 : 0), 0xff, 2);
}

static uint16_t pick_port(struct random *random)
{
	return RANDOM_PICK(random, ((uint16_t[]){ 0, 53, 443, UINT16_MAX }));
}

static void make_record(struct random *random, struct flow_record *record, uint64_t day_ns)
{
	struct flow_tuple *tuple = &record->tuple;

	memset(record, 0, sizeof(*record));
	tuple->ip_version = RANDOM_PICK(random, ((uint8_t[]){ 0, 4, 4, 4, 6, 6 }));
	tuple->ethertype = (uint16_t)(0x800 + random_below(random, 3));
	for (unsigned end = 0; end < 2; end++) {
		record->packets[end] = 1 + (random_next(random) >> 20);
		record->bytes[end] = random_next(random) >> 12;
		if (!tuple->ip_version)
			continue;
		pick_address(random, tuple->addresses[end], tuple->ip_version);
		tuple->ports[end] = pick_port(random);
		tuple->protocol = RANDOM_PICK(random, ((uint8_t[]){ 6, 17, 47 }));
		tuple->lacks_ports = random_one_in(random, 8);
	}
	for (unsigned i = 0; i < 2 && random_one_in(random, 4); i++)
		tuple->vlans[i] = (uint16_t)(4094 + i);
	while (tuple->tunnel_count < 2 && random_one_in(random, 4))
		tuple->tunnel_ids[tuple->tunnel_count++] = -random_below(random, 2);
	record->first_ns = day_ns + random_next(random) % (5 * FLOW_MINUTE_NS);
	record->last_ns = record->first_ns + random_below(random, 1000);
	record->tcp_flags = (uint8_t)(1 << random_below(random, 8));
}

static void load(struct clickhouse *db, struct shipped_file *file, const struct flow_record *all,
		 size_t count)
{
	char line[FLOW_LINE_MAX], path[32];
	struct flow_load job = { .path = path };
	FILE *out = tmpfile();

	assert_non_null(out);
	for (size_t i = 0; i < count; i++)
		fwrite(line, 1, (size_t)(flow_line_write(line, &all[i]) - line), out);
	fflush(out);
	sprintf(path, "/proc/self/fd/%d", fileno(out));
	MUST(clickhouse_load(db, &job, file, &err));
	fclose(out);
	assert_false(job.is_damaged);
	assert_int_equal(file->records, count);
	file->span = job.span;
}

/* Each file is loaded in part, then whole and listed, and then again by one who never lists it. */
static void test_files_are_loaded(void **state)
{
	struct random random = random_seeded(1);

	(void)state;
	for (unsigned i = 0; i < FILES; i++) {
		struct clickhouse *db = shippers[i / DAYS];
		struct recorder_report report = { .heard_ns = i + 1, .last_error = "\\N\n" };
		struct shipped_file unlisted;

		for (unsigned j = 0; j < RECORDS; j++)
			make_record(&random, &records[i][j], START_NS + i % DAYS * DAY_NS);
		files[i] = (struct shipped_file){
			.recorder = names[i / DAYS],
			.name = names[i % DAYS],
			.series = names[1],
			.sequence = DAYS - i % DAYS,
			.identity = UINT64_MAX - i,
			.state = SHIPPED_WHOLE,
			.has_flows = true,
			.sidecar = { .lost = i % DAYS ? LOSS_UNKNOWN : 7, .scope.decap = true },
		};
		MUST(clickhouse_report(db, files[i].recorder, &report, &err));
		load(db, &files[i], records[i], RECORDS / 2);
		load(db, &files[i], records[i], RECORDS);
		MUST(clickhouse_files_put(db, &files[i], 1, &err));
		MUST(clickhouse_files_put(db, &files[i], 1, &err));
		unlisted = files[i];
		load(db, &unlisted, records[i], RECORDS);
	}
}

/* `which` has the files' numbers as digits, in order. */
static void expect_files(struct shipped_query query, const char *which)
{
	struct shipped_files list = { 0 };

	MUST(clickhouse_files(reader, &query, &list, &err));
	assert_int_equal(list.count, strlen(which));
	for (size_t i = 0; i < list.count; i++) {
		const struct shipped_file *wanted = &files[which[i] - '0'];

		assert_string_equal(list.files[i].recorder, wanted->recorder);
		assert_string_equal(list.files[i].name, wanted->name);
		assert_string_equal(list.files[i].url, "");
		assert_int_equal(list.files[i].identity, wanted->identity);
		assert_int_equal(list.files[i].load, wanted->load);
		assert_int_equal(list.files[i].state, wanted->state);
		assert_int_equal(list.files[i].sidecar.lost, wanted->sidecar.lost);
		assert_true(list.files[i].sidecar.scope.decap);
	}
	shipped_files_free(&list);
}

static void test_files_are_found(void **state)
{
	(void)state;
	expect_files((struct shipped_query){ 0 }, "012345");
	expect_files((struct shipped_query){ .recorder = names[1], .series = names[1] }, "23");
	expect_files((struct shipped_query){ .window.to_ns = START_NS + DAY_NS }, "024");
	expect_files((struct shipped_query){ .window.from_ns = START_NS + DAY_NS }, "135");
	expect_files((struct shipped_query){ .ends_before_ns = START_NS + DAY_NS }, "024");
	expect_files((struct shipped_query){ .names = names + 1, .name_count = 2 }, "135");
	expect_files((struct shipped_query){ .names = names, .name_count = 1 }, "024");
	expect_files((struct shipped_query){ .name_from = names[1], .name_to = names[1] }, "135");
	expect_files((struct shipped_query){ .sequence_below = 2, .only_flows = true }, "135");
	expect_files((struct shipped_query){ .by_sequence = true, .last_first = true, .limit = 3 },
		     "452");
	expect_files((struct shipped_query){ .only_captures = true }, "");
	expect_files((struct shipped_query){ .states = SHIPPED_LOST }, "");
}

static void test_recorders_have_their_last_report_and_sums(void **state)
{
	struct recorder_list list = { 0 };

	(void)state;
	MUST(clickhouse_recorders(reader, NULL, true, &list, &err));
	assert_int_equal(list.count, ARRAY_SIZE(names));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_string_equal(list.all[i].name, names[i]);
		assert_string_equal(list.all[i].report.last_error, "\\N\n");
		assert_int_equal(list.all[i].report.heard_ns, DAYS * (i + 1));
		assert_int_equal(list.all[i].flows.records, DAYS * RECORDS);
		assert_int_equal(list.all[i].flows.lost_packets, 7);
		assert_int_equal(list.all[i].flows.first_ns, files[DAYS * i].span.first_ns);
		assert_int_equal(list.all[i].captures.files, 0);
	}
	MUST(clickhouse_recorders(reader, names[1], true, &list, &err));
	assert_int_equal(list.count, 1);
	assert_string_equal(list.all[0].name, names[1]);
	free(list.all);
	assert_null(clickhouse_lacking_shard(reader, 0));
}

static struct flow_box make_box(struct random *random)
{
	struct flow_box box = { .ip_version = RANDOM_PICK(random, ((uint8_t[]){ 0, 4, 4, 6 })),
				.only_lacks_ports = random_one_in(random, 9),
				.has_protocols = random_one_in(random, 4),
				.last_protocol = 17,
				.has_ethertypes = random_one_in(random, 4),
				.last_ethertype = 0x801 };

	box.only_not_ip = !box.ip_version && random_one_in(random, 2);
	for (struct flow_box_end *end = box.ends; end < box.ends + 2; end++) {
		end->has_ports = random_one_in(random, 3);
		end->first_port = pick_port(random);
		end->last_port = end->first_port | (random_one_in(random, 2) ? 511 : 0);
		end->has_addresses =
			box.ip_version && (end == box.ends || random_one_in(random, 4));
		pick_address(random, end->first_address, box.ip_version);
		memcpy(end->last_address, end->first_address, 16);
		if (random_one_in(random, 2))
			pick_address(random, end->last_address, box.ip_version);
	}
	return box;
}

static bool end_holds(const struct flow_box_end *end, const struct flow_tuple *tuple, unsigned at)
{
	return (!end->has_ports ||
		(end->first_port <= tuple->ports[at] && tuple->ports[at] <= end->last_port)) &&
	       (!end->has_addresses || (memcmp(end->first_address, tuple->addresses[at], 16) <= 0 &&
					memcmp(tuple->addresses[at], end->last_address, 16) <= 0));
}

static bool box_holds(const struct flow_box *box, const struct flow_tuple *tuple)
{
	if (((box->ip_version || box->only_not_ip) && box->ip_version != tuple->ip_version) ||
	    (box->only_lacks_ports && !tuple->lacks_ports) ||
	    (box->has_protocols && tuple->protocol > box->last_protocol) ||
	    (box->has_ethertypes && tuple->ethertype > box->last_ethertype))
		return false;
	return (end_holds(&box->ends[0], tuple, 0) && end_holds(&box->ends[1], tuple, 1)) ||
	       (end_holds(&box->ends[0], tuple, 1) && end_holds(&box->ends[1], tuple, 0));
}

static bool selects(const struct record_query *query, const struct flow_record *record)
{
	bool in_box = !query->box_count, in_span = !query->span_count;

	for (size_t i = 0; i < query->box_count; i++)
		in_box |= box_holds(&query->boxes[i], &record->tuple);
	for (size_t i = 0; i < query->span_count; i++)
		in_span |= query->spans[i].first_ns <= record->first_ns &&
			   record->first_ns <= query->spans[i].last_ns;
	return in_box && in_span && (!query->ids || flow_ids_find(query->ids, &record->tuple) >= 0);
}

/* Sums by their keys, in the order of memcmp(). */
struct tally {
	enum record_sum sum;
	struct tally_row {
		struct {
			struct flow_tuple tuple;
			uint64_t source, time, is_reversed;
		} key;
		uint64_t first_ns, last_ns, packets[2], bytes[2], tcp_flags;
	} rows[2 * FILES * RECORDS];
	size_t count;
};

static int tally_add(void *context, const struct found_record *found, struct error *ignored)
{
	const struct flow_record *record = &found->record;
	struct tally *tally = context;
	bool by_file = tally->sum == SUM_NOTHING || tally->sum == SUM_BY_FILE_MINUTE;
	struct tally_row new = { .first_ns = TIME_NEVER }, *row = tally->rows;

	(void)ignored;
	new.key.tuple = record->tuple;
	new.key.source = by_file ? found->file->identity : (uint64_t)*found->file->recorder;
	new.key.time = by_file ? record->first_ns / (tally->sum ? FLOW_MINUTE_NS : 1) : 0;
	new.key.is_reversed = found->is_reversed;
	while (row < tally->rows + tally->count && memcmp(row, &new, sizeof(new.key)) < 0)
		row++;
	if (row == tally->rows + tally->count || memcmp(row, &new, sizeof(new.key)) != 0) {
		assert_true(tally->count < ARRAY_SIZE(tally->rows));
		memmove(row + 1, row, (size_t)(tally->rows + tally->count++ - row) * sizeof(*row));
		*row = new;
	}
	row->first_ns = MIN(row->first_ns, record->first_ns);
	row->last_ns = MAX(row->last_ns, record->last_ns);
	row->tcp_flags |= record->tcp_flags;
	for (unsigned end = 0; end < 2; end++) {
		row->packets[end] += record->packets[end];
		row->bytes[end] += record->bytes[end];
	}
	return 0;
}

static void expect_record(struct tally *tally, struct found_record found)
{
	struct flow_tuple *tuple = &found.record.tuple, whole = *tuple;

	if (tally->sum > SUM_BY_TUPLE)
		*tuple = (struct flow_tuple){ 0 };
	if (tally->sum != SUM_BY_FILE_MINUTE)
		tuple->ip_version = whole.ip_version;
	if (tally->sum == SUM_BY_PAIR || tally->sum == SUM_BY_HOST)
		memcpy(tuple->addresses, whole.addresses, tally->sum == SUM_BY_PAIR ? 32 : 16);
	if (tally->sum == SUM_BY_PORT) {
		tuple->protocol = whole.protocol;
		tuple->ports[FLOW_DST] = whole.ports[FLOW_DST];
	}
	tally_add(tally, &found, NULL);
}

/* Returns how many sums there were. */
static size_t compare_query(struct record_query query)
{
	static struct tally got, wanted;

	got.sum = wanted.sum = query.sum;
	got.count = wanted.count = 0;
	query.visit = tally_add;
	query.context = &got;
	MUST(clickhouse_records(reader, &query, &err));
	for (size_t i = 0; i < query.file_count; i++) {
		size_t number = UINT64_MAX - query.files[i]->identity;

		for (unsigned j = 0; number < FILES && j < RECORDS; j++) {
			struct found_record found = { query.files[i], records[number][j], false };

			if (!selects(&query, &found.record))
				continue;
			expect_record(&wanted, found);
			flow_record_reverse(&found.record);
			found.is_reversed = true;
			if (query.sum == SUM_BY_HOST && found.record.tuple.ip_version)
				expect_record(&wanted, found);
		}
	}
	assert_int_equal(got.count, wanted.count);
	assert_memory_equal(got.rows, wanted.rows, got.count * sizeof(*got.rows));
	return got.count;
}

static void test_searches_find_what_a_loop_does(void **state)
{
	struct random random = random_seeded(2);
	size_t useful = 0;

	(void)state;
	for (unsigned round = 0; round < QUERIES; round++) {
		const struct shipped_file *chosen[FILES];
		struct flow_box boxes[] = { make_box(&random), make_box(&random),
					    make_box(&random) };
		struct time_span spans[] = { { 0, records[0][round].first_ns },
					     { records[1][round].first_ns, TIME_NEVER } };
		struct record_query query = { .files = chosen,
					      .boxes = boxes,
					      .box_count = round / 6 % 4,
					      .spans = spans,
					      .span_count = random_below(&random, 3),
					      .sum = round % 6 };
		struct flow_ids ids = { 0 };

		for (unsigned i = 0; i < FILES; i++)
			if (!random_one_in(&random, 4))
				chosen[query.file_count++] = &files[i];
		for (unsigned i = 0; round % 5 == 4 && i < 20; i++)
			if (flow_has_community_id(&records[2][i].tuple))
				community_id_format(&records[2][i].tuple, ids.texts[ids.count++]);
		query.ids = ids.count ? &ids : NULL;
		useful += !!compare_query(query);
	}
	assert_true(useful > QUERIES / 2);
}

static void test_a_search_may_have_many_files_and_boxes(void **state)
{
	enum { MANY = 13000 };
	static struct shipped_file others[MANY];
	static const struct shipped_file *chosen[MANY];
	static struct flow_box boxes[FLOW_BOXES_MAX];
	struct record_query query = { .files = chosen, .file_count = MANY, .boxes = boxes };
	struct random random = random_seeded(3);

	(void)state;
	for (unsigned i = 0; i < MANY; i++) {
		others[i] = files[i % FILES];
		others[i].identity = 0;
		others[i].load = random_next(&random);
		chosen[i] = i < FILES ? &files[i] : &others[i];
	}
	while (query.box_count < FLOW_BOXES_MAX)
		query.box_count +=
			(boxes[query.box_count] = make_box(&random)).ends[0].has_addresses;
	assert_true(compare_query(query));
	query.sum = SUM_BY_HOST;
	query.box_count = 2;
	query.boxes = (struct flow_box[]){ { .ip_version = 4 }, { .only_not_ip = true } };
	assert_true(compare_query(query));
}

static int count_record(void *count, const struct found_record *found, struct error *ignored)
{
	(void)found;
	(void)ignored;
	++*(size_t *)count;
	return 0;
}

static size_t records_of(const struct shipped_file *file)
{
	size_t count = 0;
	struct record_query query = {
		.files = &file, .file_count = 1, .visit = count_record, .context = &count
	};

	MUST(clickhouse_records(reader, &query, &err));
	return count;
}

static void test_pruning_takes_only_that_recorders_unlisted_days(void **state)
{
	(void)state;
	MUST(clickhouse_prune(shippers[0], names[0], TIME_NEVER, &err));
	assert_int_equal(records_of(&files[0]), RECORDS);
	files[0].state = files[1].state = SHIPPED_PRUNED;
	MUST(clickhouse_files_put(shippers[0], files, 2, &err));
	expect_files((struct shipped_query){ .states = SHIPPED_PRESENT }, "2345");
	MUST(clickhouse_prune(shippers[0], names[0], START_NS + 2 * DAY_NS - 1, &err));
	expect_files((struct shipped_query){ 0 }, "12345");
	for (unsigned i = 0; i < FILES; i++)
		assert_int_equal(records_of(&files[i]), i ? RECORDS : 0);
}

static void test_a_file_may_span_more_days_than_an_insert(void **state)
{
	enum { LONG = 110 };
	struct shipped_file file = { .recorder = "long" };
	struct random random = random_seeded(4);
	struct flow_record all[LONG];

	(void)state;
	for (unsigned i = 0; i < LONG; i++)
		make_record(&random, &all[i], i * DAY_NS);
	load(shippers[0], &file, all, LONG);
	assert_int_equal(records_of(&file), LONG);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_files_are_loaded),
		cmocka_unit_test(test_files_are_found),
		cmocka_unit_test(test_recorders_have_their_last_report_and_sums),
		cmocka_unit_test(test_searches_find_what_a_loop_does),
		cmocka_unit_test(test_a_search_may_have_many_files_and_boxes),
		cmocka_unit_test(test_pruning_takes_only_that_recorders_unlisted_days),
	};
	/* The old one has no such limit, and is slow to make so many parts. */
	const struct CMUnitTest of_current[] = {
		cmocka_unit_test(test_a_file_may_span_more_days_than_an_insert),
	};
	int failed;

	if (argc < 3 || http_start(&err) ||
	    !(reader = clickhouse_open(argv[2], CLICKHOUSE_READER, &err)))
		return 2;
	for (int i = 0; i < (int)ARRAY_SIZE(shippers); i++)
		if (!(shippers[i] =
			      clickhouse_open(argv[2 + i % (argc - 2)], CLICKHOUSE_SHIPPER, &err)))
			return 2;
	failed = cmocka_run_group_tests(tests, NULL, NULL);
	if (!strcmp(argv[1], "current"))
		failed += cmocka_run_group_tests(of_current, NULL, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(shippers); i++)
		clickhouse_close(shippers[i]);
	clickhouse_close(reader);
	http_stop();
	return failed;
}
