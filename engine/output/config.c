#include "engine/output/config.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

int output_stripe_path(const struct output_config *config, unsigned stripe, char path[PATH_MAX],
		       struct error *err)
{
	const char *directory = config->stripes.count ? config->stripes.directories[stripe] : "";

	if (snprintf(path, PATH_MAX, "%s%s%s", directory, *directory ? "/" : "", config->path) >=
	    PATH_MAX)
		return fail(err, ENAMETOOLONG, NULL, "%s", path);
	return 0;
}

enum { TEXTS = 6 + STRIPES_MAX };

/* The strings of a configuration, by number. Unused ones are NULL. */
static const char **text_at(const struct output_config *config, unsigned i)
{
	const char *const *named[] = { &config->name,  &config->path, &config->hook,
				       &config->group, &config->feed, &config->target };

	return (const char **)(i < STRIPES_MAX ? &config->stripes.directories[i]
					       : named[i - STRIPES_MAX]);
}

size_t output_config_text_bytes(const struct output_config *config)
{
	size_t bytes = 0;

	for (unsigned i = 0; i < TEXTS; i++)
		bytes += strlen(*text_at(config, i) ?: "") + 1;
	return bytes;
}

void output_config_copy(struct output_config *copy, const struct output_config *config, char *space)
{
	*copy = *config;
	for (unsigned i = 0; i < TEXTS; i++) {
		if (!*text_at(config, i))
			continue;
		*text_at(copy, i) = space;
		space = stpcpy(space, *text_at(config, i)) + 1;
	}
}

bool output_config_equal(const struct output_config *a, const struct output_config *b)
{
	for (unsigned i = 0; i < TEXTS; i++) {
		const char *x = *text_at(a, i), *y = *text_at(b, i);

		if (x && y ? strcmp(x, y) != 0 : x != y)
			return false;
	}
	return a->kind == b->kind && a->format.encoding == b->format.encoding &&
	       a->format.compress == b->format.compress && a->format.index == b->format.index &&
	       a->format.snaplen == b->format.snaplen && a->rotation.bytes == b->rotation.bytes &&
	       a->rotation.period_ns == b->rotation.period_ns &&
	       !memcmp(&a->trigger, &b->trigger, sizeof(a->trigger)) &&
	       !memcmp(&a->policy, &b->policy, sizeof(a->policy)) && a->per_queue == b->per_queue &&
	       !memcmp(&a->scope, &b->scope, sizeof(a->scope)) &&
	       a->cutoff_bytes == b->cutoff_bytes && a->headers_only == b->headers_only;
}

static const char *use_pcapng(const struct output_config *config)
{
	return config->kind == &output_to_path
		       ? "write pcapng instead: give -w a name that ends in .pcapng"
		       : "give the output `format pcapng`";
}

struct extract_request output_config_extract(const struct output_config *config)
{
	return (struct extract_request){
		.pcapng = encoding_is_pcapng(config->format.encoding),
		.stripped = config->stripped,
		.unfiltered = config->unfiltered && !config->cutoff_bytes &&
			      !config->trigger.memory_bytes,
		.headers_only = config->headers_only,
		.cuts = config->cuts && config->format.snaplen < SNAPLEN_MAX,
		.limited = config->packets_max || config->bytes_max || config->rotation.files ||
			   output_config_keeps(config),
		.budgeted = config->bytes_max,
		.use_pcapng = use_pcapng(config),
	};
}

/* A pcap file has one link type, fixed by its header. */
int output_config_check_link(const struct output_config *config, const struct link *link,
			     struct error *err)
{
	const struct link *first = &config->format.links->links[0];

	if (!config->format.flows && !config->format.extract &&
	    !encoding_is_pcapng(config->format.encoding) && link->linktype != first->linktype)
		return fail(err, 0, use_pcapng(config),
			    "one pcap file cannot hold link types %u and %u", first->linktype,
			    link->linktype);
	return 0;
}
