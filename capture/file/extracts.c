#include "capture/file/extracts.h"

#include <errno.h>
#include <stdlib.h>

static void raise_snaplen(struct extracts *extracts, uint32_t snaplen)
{
	if (snaplen > atomic_load(&extracts->snaplen))
		atomic_store(&extracts->snaplen, snaplen);
}

static void follow_links(struct extracts *extracts, const struct link_table *links)
{
	while (extracts->links_seen < links->count)
		raise_snaplen(extracts, links->links[extracts->links_seen++].snaplen);
}

static bool has_one_linktype(const struct link_table *links)
{
	for (unsigned i = 1; i < links->count; i++)
		if (links->links[i].linktype != links->links[0].linktype)
			return false;
	return true;
}

/*
 * A pcap header that went to a pipe cannot be corrected later. If the only input is small, looking
 * through it first gives the right link type and snapshot length.
 */
static void preview_only_file(struct extracts *extracts, struct inventory *inventory)
{
	struct open_file *open = inventory->file_count == 1 ? inventory->files[0].open : NULL;
	struct preview preview;

	if (!open || extracts->previewed ||
	    (extracts->snaplen == SNAPLEN_MAX && has_one_linktype(inventory->links)))
		return;
	reader_preview(&open->reader, &preview);
	extracts->previewed = true;
	extracts->snaplen_is_final = preview.complete;
	raise_snaplen(extracts, preview.snaplen);
	memcpy(inventory->has_packets, preview.has_packets, sizeof(inventory->has_packets));
	for (unsigned i = inventory->links->count; i--;)
		if (preview.has_packets[i])
			inventory->paths[0].first_link = (uint16_t)i;
}

static int prepare_pcap(struct extracts *extracts, struct inventory *inventory,
			struct extract *extract, struct error *err)
{
	bool gets_all = extract->request.unfiltered && !extract->request.limited &&
			!window_is_set(inventory->window);

	preview_only_file(extracts, inventory);
	extract->snaplen_is_final = extracts->snaplen_is_final;
	if (inventory->has_pcapng || !has_one_linktype(inventory->links))
		extract->link = EXTRACT_NO_LINK;
	for (unsigned i = 0; gets_all && i < inventory->links->count; i++)
		if (inventory->has_packets[i] && extract_admit(extract, i, err))
			return -1;
	return 0;
}

struct extract *extracts_add(struct extracts *extracts, struct inventory *inventory,
			     const struct extract_request *request, struct error *err)
{
	struct extract *extract = malloc(sizeof(*extract));

	if (!extract) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	*extract = (struct extract){
		.request = *request,
		.links = inventory->links,
		.snaplen = &extracts->snaplen,
		.annotations =
			request->pcapng && !request->headers_only ? extracts->annotations : NULL,
		.complete = request->pcapng && request->unfiltered && !request->cuts &&
			    !request->headers_only && !request->limited &&
			    !window_is_set(inventory->window),
		.next = extracts->list,
	};
	extracts->list = extract;
	extracts->withholds_secrets |= !extract->complete;
	follow_links(extracts, inventory->links);
	return !request->pcapng && prepare_pcap(extracts, inventory, extract, err) ? NULL : extract;
}

void extracts_settle(struct extracts *extracts, struct inventory *inventory)
{
	struct annotations *annotations = extracts->annotations;

	annotations->settled = true;
	annotations->wants_blocks = false;
	annotations->wants_later = true;
	inventory->annotations = NULL;
	for (const struct extract *extract = extracts->list; extract; extract = extract->next) {
		annotations->wants_blocks |= extract->complete;
		annotations->wants_later &= !extract->annotations || !extract->request.budgeted;
		if (extract->annotations)
			inventory->annotations = annotations;
	}
	for (unsigned i = 0; i < inventory->file_count; i++) {
		struct reader *reader =
			inventory->files[i].open ? &inventory->files[i].open->reader : NULL;

		if (reader && !reader->skipped)
			reader->annotations = inventory->annotations;
	}
}

void extracts_follow(struct extracts *extracts, const struct inventory *inventory,
		     const struct reader *reader)
{
	follow_links(extracts, inventory->links);
	if (reader->has_overlong)
		raise_snaplen(extracts, SNAPLEN_MAX);
	if (reader->has_secrets && extracts->withholds_secrets)
		NOTIFY_ONCE(inventory, extracts->told_of_secrets,
			    "the decryption secrets in %s were left out: they go only to a pcapng "
			    "output that takes every packet, uncut",
			    reader->input.name);
	if (reader->lost_annotations && inventory->annotations)
		NOTIFY_ONCE(
			inventory, extracts->told_of_loss,
			"warning: some comments or other annotations in %s were left out: they are "
			"too large, or their section or interface is described already",
			reader->input.name);
}

void extracts_destroy(struct extracts *extracts)
{
	for (struct extract *extract = extracts->list, *next; extract; extract = next) {
		next = extract->next;
		free(extract);
	}
	annotations_free(extracts->annotations);
}
