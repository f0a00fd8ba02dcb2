#include "writer/file/path_sink.h"

#include <string.h>

#include "writer/file/names.h"
#include "writer/retention/kept_series.h"

/* tcpdump overwrites a name that comes again, and its users count on that to limit the files. */
static void warn_if_name_repeats(const struct file_sink_config *config)
{
	const struct rotation *rotation = &config->rotation;

	if (config->replay || config->secondary || !rotation->period_ns ||
	    retention_policy_is_set(&config->policy) ||
	    (rotation->files && !strchr(config->path, '%')) ||
	    !name_repeats(config->path, rotation->period_ns))
		return;
	notify(config->notifier,
	       "warning: the name %s repeats, and is not overwritten: later files get a number, "
	       "and add up without limit. To bound them, add --keep, such as --keep 1d",
	       config->path);
}

static struct names_config names_for(const struct file_sink_config *config)
{
	const struct rotation *rotation = &config->rotation;
	bool keeps = retention_policy_is_set(&config->policy);
	struct names_config names = {
		.pattern = config->path,
		.naming = keeps || rotation_is_on(rotation) ? NAMING_NUMBERED : NAMING_SINGLE,
		.dated = rotation->period_ns || (keeps && strchr(config->path, '%')),
		.by_period = rotation->period_ns,
		.has_hook = config->hook,
	};

	if (rotation->bytes && rotation->files && !keeps) {
		names.naming = NAMING_RING;
		names.ring_files = rotation->files;
	}
	return names;
}

struct sink *path_sink_open(const struct file_sink_config *config, struct error *err)
{
	struct names_config naming = names_for(config);
	struct series *names = names_new(&naming, err), *series = names;
	struct file_sink_config ours = *config;
	struct sink *sink;

	if (names && retention_policy_is_set(&config->policy))
		series = kept_series_new(names, config->path, &config->policy, config->hook,
					 config->notifier, err);
	if (!series)
		return NULL;
	if (!rotation_is_on(&config->rotation))
		ours.rotation.files = 0;
	sink = file_sink_new(&ours, series, err);
	if (!sink)
		return NULL;
	if (sink->ops->start(sink, err)) {
		sink->ops->free(sink);
		return NULL;
	}
	if (config->hook)
		names_resume_hooks(names, config->hook);
	warn_if_name_repeats(config);
	return sink;
}
