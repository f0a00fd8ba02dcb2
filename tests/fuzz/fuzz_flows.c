/*
 * A flow file gives the same records whole or in parts, and a search for needles
 * finds no more than those. Each record reads back as it is written.
 * Once it is mended, any file can be read, and has the packets that its sidecar says.
 */
#include <string.h>

#include "base/hash.h"
#include "engine/flows/record_filter.h"
#include "format/flow/line.h"
#include "tests/fuzz/support/mending.h"
#include "tests/fuzz/support/packing.h"

struct found {
	uint64_t count, sum; /* of hashes, so that the order does not matter */
	uint64_t matched, packets;
	const struct record_filter *filter;
};

static bool note(void *context, const struct flow_record *record)
{
	struct found *found = context;
	char line[FLOW_LINE_MAX], again[FLOW_LINE_MAX];
	size_t bytes = (size_t)(flow_line_write(line, record) - line);
	struct flow_record copy;

	require(flow_line_read(line, line + bytes - 1, &copy));
	require(flow_line_write(again, &copy) == again + bytes && !memcmp(line, again, bytes));
	found->count++;
	found->packets += flow_record_packets(record);
	found->sum += hash_bytes(0, (const uint8_t *)line, bytes);
	found->matched += record_filter_apply(found->filter, &copy, 1);
	return true;
}

static bool read_part(struct flow_reading *reading, const char *path, uint64_t start, uint64_t end)
{
	struct error err = { 0 };

	if (!flow_file_read(&(struct flow_file_part){ path, start, end, false }, reading, &err))
		return true;
	require(is_explained(&err));
	return false;
}

static void check_mending(const char *path, bool compressed, const struct record_filter *filter)
{
	struct salvage_hint hint = { .compressed = compressed, .flows = true };
	struct mended mended = mend_scratch(path, hint);
	struct found found = { .filter = filter };
	struct flow_reading reading = { .visit = note, .context = &found };

	if (!mended.sidecar.packets)
		return;
	require(read_part(&reading, path, 0, UINT64_MAX));
	require(found.packets == mended.sidecar.packets);
}

void fuzz_one(struct bytes input)
{
	static const struct flow_ids none;
	static struct record_filter filter;
	uint64_t middle = 1 + take_number(&input, 2);
	struct found whole = { .filter = &filter }, parts = whole, searched = whole;
	struct flow_reading reading = { .visit = note, .context = &whole };
	char path[PATH_MAX];
	struct error err;
	bool is_sound, parts_are_sound;

	if (!filter.ids)
		require(!record_filter_open(&filter, "host 1.2.3.4 or src net 2001:db8::/32", &none,
					    &err));
	scratch_write(scratch_path(path, "flows"), input);
	is_flow_file(path);
	is_sound = read_part(&reading, path, 0, UINT64_MAX);

	reading.context = &parts;
	parts_are_sound = read_part(&reading, path, 0, middle);
	parts_are_sound &= read_part(&reading, path, middle, UINT64_MAX);
	require(parts_are_sound == is_sound);
	require(!is_sound || (parts.count == whole.count && parts.sum == whole.sum));

	reading.context = &searched;
	record_filter_needles(&filter, &reading);
	require(read_part(&reading, path, 0, UINT64_MAX) || !is_sound);
	require(searched.count <= whole.count && searched.matched <= whole.matched);

	scratch_write_packed(path, input, middle % 2 ? PACKING_NONE : PACKING_ZSTD_FRAMES,
			     1 + input.count / 32 + middle % 256);
	check_mending(path, !(middle % 2), &filter);
}
