#include "cli/rdma/unread.h"

#include <inttypes.h>

#include "base/units.h"
#include "cli/args/interfaces.h"

static const struct {
	const char *key, *text;
} causes[UNREAD_CAUSES] = {
	[UNREAD_LINK_TYPE] = { "link_type", "of link type" },
	[UNREAD_FRAGMENT] = { "fragmented", "in IP fragments" },
	[UNREAD_ENCRYPTED] = { "encrypted", "encrypted with IPsec or MACsec" },
	[UNREAD_TUNNEL] = { "tunnel",
			    "in a tunnel that is cut short, unsound or of an unknown kind" },
};

void rdma_word_unread(FILE *out, const struct rdma_totals *totals)
{
	const struct rdma_unread *unread = &totals->unread;
	char name[LINK_TYPE_TEXT_MAX];

	if (totals->duplicates)
		fprintf(out, "Left out %" PRIu64 " duplicate%s: the capture has packets twice.\n",
			totals->duplicates, plural(totals->duplicates));
	for (enum unread_cause cause = 0; cause < UNREAD_CAUSES; cause++) {
		if (!unread->packets[cause])
			continue;
		fprintf(out, "Not read: %" PRIu64 " packet%s %s", unread->packets[cause],
			plural(unread->packets[cause]), causes[cause].text);
		for (unsigned i = 0; cause == UNREAD_LINK_TYPE && i < unread->linktype_count; i++)
			fprintf(out, "%s %s", i ? "," : "",
				link_type_text(unread->linktypes[i], name));
		fputs(".\n", out);
	}
	if (unread->opcodes)
		fprintf(out, "Not read: %" PRIu64 " packet%s with an unknown opcode.\n",
			unread->opcodes, plural(unread->opcodes));
}

void rdma_write_unread(FILE *out, const struct rdma_totals *totals)
{
	const struct rdma_unread *unread = &totals->unread;

	fprintf(out, ", \"duplicates\": %" PRIu64 ", \"unread\": {", totals->duplicates);
	for (enum unread_cause cause = 0; cause < UNREAD_CAUSES; cause++)
		fprintf(out, "\"%s\": %" PRIu64 ", ", causes[cause].key, unread->packets[cause]);
	fprintf(out, "\"unknown_opcode\": %" PRIu64 ", \"link_types\": [", unread->opcodes);
	for (unsigned i = 0; i < unread->linktype_count; i++)
		fprintf(out, "%s%" PRIu32, i ? ", " : "", unread->linktypes[i]);
	fputs("]}", out);
}
