#include "steer/offload/needs.h"

#include <errno.h>
#include <stdlib.h>

#include "steer/analysis/fragment.h"
#include "steer/analysis/tunnel_cover.h"

static int copy_covers(struct wide_needs *wide, const struct plan_needs *plain)
{
	for (unsigned group = 0; group < plain->group_count; group++)
		if (cover_union(&wide->copies[group], &plain->copies[group]))
			return -ENOMEM;
	if (plain->sent && cover_union(&wide->sent, plain->sent))
		return -ENOMEM;
	return cover_union(&wide->wanted, plain->wanted)
		       ?: cover_union(&wide->fragments, plain->fragments);
}

/* In either direction. No rule has claimed them, so they are for the common queues. */
static int add_packets(struct wide_needs *wide, const struct cover *cover)
{
	return cover_union(&wide->wanted, cover)
		       ?: cover_union(&wide->sent, cover) ?: cover_union(&wide->copies[0], cover);
}

static int add_duplicates(struct wide_needs *wide, const struct plan_needs *plain)
{
	if (plain->sent &&
	    (add_packets(wide, plain->sent) || cover_union(&wide->sent, plain->wanted)))
		return -ENOMEM;
	cover_forget_link(&wide->wanted);
	cover_forget_link(&wide->sent);
	cover_forget_link(&wide->fragments);
	for (unsigned group = 0; group < plain->group_count; group++)
		cover_forget_link(&wide->copies[group]);
	return 0;
}

static int add_tunnels(struct wide_needs *wide, const struct tunnel_set *set)
{
	struct cover tunnels = { 0 };
	int result = tunnel_cover_add(&tunnels, set)
			     ?: add_packets(wide, &tunnels)
				?: fragment_cover_add(&wide->fragments, &tunnels);

	cover_tidy(&wide->fragments);
	cover_free(&tunnels);
	return result;
}

int wide_needs_init(struct wide_needs *wide, const struct plan_needs *plain,
		    const struct tunnel_set *decap, bool dedup)
{
	*wide = (struct wide_needs){ .needs = *plain,
				     .copies = calloc(plain->group_count, sizeof(*wide->copies)) };
	wide->needs.reach = SNAPLEN_MAX;
	wide->needs.wanted = &wide->wanted;
	wide->needs.sent = plain->sent ? &wide->sent : NULL;
	wide->needs.fragments = &wide->fragments;
	wide->needs.copies = wide->copies;
	if (!wide->copies || copy_covers(wide, plain) || (dedup && add_duplicates(wide, plain)))
		return -ENOMEM;
	return add_tunnels(wide, decap);
}

void wide_needs_free(struct wide_needs *wide)
{
	cover_free(&wide->wanted);
	cover_free(&wide->sent);
	cover_free(&wide->fragments);
	for (unsigned group = 0; wide->copies && group < wide->needs.group_count; group++)
		cover_free(&wide->copies[group]);
	free(wide->copies);
}
