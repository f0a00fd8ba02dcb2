#include "format/pcap/extract.h"

enum { BLOCK_TAIL = 8 }; /* the end of options, and the size */

int extract_admit(struct extract *extract, unsigned link, struct error *err)
{
	const struct link *links = extract->links->links;
	int first = atomic_load(&extract->link);

	if (first == EXTRACT_NO_LINK)
		atomic_store(&extract->link, (int)link);
	else if (!extract->request.pcapng && links[first].linktype != links[link].linktype)
		return fail(err, 0, extract->request.use_pcapng,
			    "one pcap file cannot hold link types %u and %u", links[first].linktype,
			    links[link].linktype);
	return 0;
}

bool extract_awaits_packet(const struct extract *extract)
{
	return extract && extract->link == EXTRACT_NO_LINK;
}

unsigned extract_link(const struct extract *extract)
{
	return !extract || extract_awaits_packet(extract) ? 0 : (unsigned)extract->link;
}

uint32_t extract_snaplen(const struct extract *extract, uint32_t most, bool file_is_written)
{
	if (!extract || extract->request.cuts || !(file_is_written || extract->snaplen_is_final))
		return most;
	return *extract->snaplen;
}

/*
 * Appends options to a finished block, as far as they fit, and returns its new size. Only a comment
 * may appear twice, so any other option that rcap has already written there is skipped.
 */
static size_t add_options(uint8_t block[PCAPNG_BLOCK_MAX], size_t bytes, size_t own_at,
			  const uint8_t *options, size_t options_bytes)
{
	size_t own_bytes = bytes - BLOCK_TAIL - own_at;

	for (size_t at = 0, size; at < options_bytes; at += size) {
		uint16_t code = load16(options + at);

		size = option_size(options + at);
		if (bytes + size > PCAPNG_BLOCK_MAX ||
		    (code != OPTION_COMMENT && option_find(block + own_at, own_bytes, code)))
			continue;
		memcpy(block + bytes - BLOCK_TAIL, options + at, size);
		bytes += size;
	}
	store32(block + 4, (uint32_t)bytes);
	store32_pair(block + bytes - BLOCK_TAIL, 0, (uint32_t)bytes);
	return bytes;
}

size_t extract_annotate_section(const struct extract *extract, uint8_t block[PCAPNG_BLOCK_MAX],
				size_t bytes)
{
	if (!extract || !extract->annotations)
		return bytes;
	return add_options(block, bytes, SECTION_OPTIONS_AT, extract->annotations->section,
			   extract->annotations->section_bytes);
}

size_t extract_closing_section(const struct extract *extract, uint8_t block[PCAPNG_BLOCK_MAX])
{
	const struct annotations *annotations = extract ? extract->annotations : NULL;

	if (!annotations || !annotations->later_bytes)
		return 0;
	return add_options(block, pcapng_section(block), SECTION_OPTIONS_AT,
			   annotations->section + annotations->section_bytes,
			   annotations->later_bytes);
}

size_t extract_annotate_interface(const struct extract *extract, unsigned link,
				  uint8_t block[PCAPNG_BLOCK_MAX], size_t bytes)
{
	const struct annotation *options =
		extract && extract->annotations ? extract->annotations->interfaces[link] : NULL;
	const uint8_t *fcs;

	if (!options)
		return bytes;
	bytes = add_options(block, bytes, INTERFACE_OPTIONS_AT, options->data, options->bytes);
	fcs = option_find(block + INTERFACE_OPTIONS_AT, bytes - BLOCK_TAIL - INTERFACE_OPTIONS_AT,
			  IF_FCSLEN);
	if (fcs && !extract_keeps_fcs(extract))
		memset(block + (fcs - block) + OPTION_HEAD, 0, load16(fcs + 2));
	return bytes;
}

const struct annotation *extract_next_block(const struct extract *extract,
					    const struct annotation *previous)
{
	if (!extract || !extract->annotations || !extract->complete)
		return NULL;
	return annotation_list_next(&extract->annotations->blocks, previous);
}

size_t extract_next_statistics(const struct extract *extract, const struct annotation **last,
			       unsigned links, uint64_t tick_ns, uint8_t block[PCAPNG_BLOCK_MAX])
{
	const struct annotation *next = NULL;

	if (extract && extract->annotations && !extract->request.budgeted)
		next = annotation_list_next(&extract->annotations->statistics, *last);
	if (!next || load32(next->data + STATISTICS_LINK_AT) >= links)
		return 0;
	*last = next;
	memcpy(block, next->data, next->bytes);
	store_ticks(block + STATISTICS_TIME_AT, load_ticks(block + STATISTICS_TIME_AT) / tick_ns);
	for (uint8_t *at = block + STATISTICS_OPTIONS_AT; load16(at); at += option_size(at))
		if (option_is(at, ISB_STARTTIME, 8) || option_is(at, ISB_ENDTIME, 8))
			store_ticks(at + OPTION_HEAD, load_ticks(at + OPTION_HEAD) / tick_ns);
	return next->bytes;
}
