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

static size_t text_bytes(const char *text)
{
	return text ? strlen(text) + 1 : 0;
}

static const char *copy_text(char **space, const char *text)
{
	char *copy = *space;

	*space += text_bytes(text);
	return text ? memcpy(copy, text, text_bytes(text)) : NULL;
}

size_t output_config_text_bytes(const struct output_config *config)
{
	size_t bytes = text_bytes(config->name) + text_bytes(config->path) +
		       text_bytes(config->hook) + text_bytes(config->group);

	for (unsigned i = 0; i < config->stripes.count; i++)
		bytes += text_bytes(config->stripes.directories[i]);
	return bytes;
}

void output_config_copy(struct output_config *copy, const struct output_config *config, char *space)
{
	*copy = *config;
	copy->name = copy_text(&space, config->name);
	copy->path = copy_text(&space, config->path);
	copy->hook = copy_text(&space, config->hook);
	copy->group = copy_text(&space, config->group);
	for (unsigned i = 0; i < config->stripes.count; i++)
		copy->stripes.directories[i] = copy_text(&space, config->stripes.directories[i]);
}

static bool same_text(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

static bool same_stripes(const struct stripes *a, const struct stripes *b)
{
	for (unsigned i = 0; i < a->count; i++)
		if (!same_text(a->directories[i], b->directories[i]))
			return false;
	return a->count == b->count;
}

bool output_config_equal(const struct output_config *a, const struct output_config *b)
{
	return same_text(a->name, b->name) && a->kind == b->kind && same_text(a->path, b->path) &&
	       same_text(a->hook, b->hook) && same_text(a->group, b->group) &&
	       a->format.encoding == b->format.encoding &&
	       a->format.compress == b->format.compress && a->format.index == b->format.index &&
	       a->format.snaplen == b->format.snaplen && a->rotation.bytes == b->rotation.bytes &&
	       a->rotation.period_ns == b->rotation.period_ns &&
	       !memcmp(&a->policy, &b->policy, sizeof(a->policy)) && a->per_queue == b->per_queue &&
	       same_stripes(&a->stripes, &b->stripes);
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
		.unfiltered = config->unfiltered,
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

	if (!config->format.extract && !encoding_is_pcapng(config->format.encoding) &&
	    link->linktype != first->linktype)
		return fail(err, 0, use_pcapng(config),
			    "one pcap file cannot hold link types %u and %u", first->linktype,
			    link->linktype);
	return 0;
}
