#include "writer/archive/sidecar.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "writer/file/loss_json.h"

#define WINDOW_ATTRIBUTE "user.rcap.trigger-v1"

enum { VERSION = 1, TEXT_MAX = SIDECAR_MAX + SIDECAR_WINDOW_MAX };

_Static_assert(SIDECAR_MAX >= 384 + LOSS_JSON_BYTES_MAX, "every sidecar fits");
_Static_assert(SIDECAR_WINDOW_MAX >= 448 + 2 * FIRING_FILTER_MAX, "every window fits");

static int set_recovery(json_t *root, const struct sidecar *sidecar)
{
	return json_object_set_new(root, "recovered", json_boolean(sidecar->recovered)) ||
	       (sidecar->recovered &&
		(json_object_set_new(root, "holes", count_json(sidecar->holes)) ||
		 json_object_set_new(root, "damaged_bytes", count_json(sidecar->damaged_bytes))));
}

/* What the output left out on purpose. */
static int set_cuts(json_t *root, const struct sidecar *sidecar)
{
	return (sidecar->cutoff_bytes &&
		json_object_set_new(root, "cutoff", count_json(sidecar->cutoff_bytes))) ||
	       (sidecar->headers_only && json_object_set_new(root, "headers_only", json_true()));
}

/* A long filter has been cut, perhaps inside a character. An empty one was typed as `any`. */
static json_t *filter_json(const char *filter)
{
	json_t *json = *filter ? NULL : json_string("any");

	for (size_t bytes = strlen(filter); !json && bytes; bytes--)
		json = json_stringn(filter, bytes);
	return json;
}

static json_t *window_json(const struct window *window)
{
	const struct firings *fired = &window->fired;

	return json_pack(
		"{ss so so so so so so so so so sb}", "by", fired->line ? "rule" : "command",
		"line", fired->line ? json_integer(fired->line) : json_null(), "filter",
		fired->line ? filter_json(fired->filter) : json_null(), "fired_ns",
		count_json(fired->first_ns), "last_fired_ns", count_json(fired->last_ns), "times",
		count_json(fired->times), "commands", count_json(fired->commands), "from_ns",
		count_json(window->from_ns), "to_ns", count_json(window->to_ns), "reached_ns",
		count_json(window->reached_ns), "memory_too_small", window->memory_was_short);
}

/* Recovery does not know the rules that a file was written by. */
static int set_scope(json_t *root, const struct sidecar *sidecar)
{
	const struct flow_scope *scope = &sidecar->scope;

	return sidecar->has_flows &&
	       json_object_set_new(root, "flows",
				   sidecar->recovered
					   ? json_object()
					   : json_pack("{sb sb sb sb}", "every_packet",
						       scope->every_packet, "decap", scope->decap,
						       "continues", scope->continues, "continued",
						       scope->is_continued));
}

/* Returns the length, or 0 for want of memory. */
static size_t format_sidecar(const struct sidecar *sidecar, char text[TEXT_MAX])
{
	json_t *root = json_pack(
		"{si sI sI so so}", "version", VERSION, "packets", (json_int_t)sidecar->packets,
		"bytes", (json_int_t)sidecar->bytes, "first_ns",
		count_json(sidecar->packets ? sidecar->first_ns : LOSS_UNKNOWN), "last_ns",
		count_json(sidecar->packets ? sidecar->last_ns : LOSS_UNKNOWN));
	size_t bytes = 0;

	if (root && !loss_json_set_detail(root, sidecar->lost, &sidecar->detail) &&
	    !set_recovery(root, sidecar) && !set_cuts(root, sidecar) && !set_scope(root, sidecar) &&
	    !(sidecar->previous &&
	      json_object_set_new(root, "previous", count_json(sidecar->previous))) &&
	    !(sidecar->window &&
	      json_object_set_new(root, "trigger", window_json(sidecar->window))) &&
	    !(sidecar->replay && json_object_set_new(root, "replay", json_true())))
		bytes = json_dumpb(root, text, TEXT_MAX, 0);
	json_decref(root);
	if (!bytes || bytes >= TEXT_MAX)
		return 0;
	text[bytes] = '\n';
	return bytes + 1;
}

int sidecar_write(const char *path, const struct sidecar *sidecar)
{
	char text[TEXT_MAX];
	size_t bytes = format_sidecar(sidecar, text);
	int fd, result = 0;

	if (!bytes)
		return -ENOMEM;
	fd = guard_open(path, FILE_SIDECAR, GUARD_OWN, ARCHIVE_FILE_MODE, NULL);
	if (fd < 0)
		return fd;
	errno = ENOSPC; /* for a short write */
	if (write(fd, text, bytes) != (ssize_t)bytes ||
	    guard_cut(fd, path, bytes, (struct guard_cause){ .kind = FILE_SIDECAR }, NULL) ||
	    fdatasync(fd))
		result = -errno;
	close(fd);
	return result;
}

static uint64_t number_at(const json_t *root, const char *key, uint64_t otherwise)
{
	const json_t *value = json_object_get(root, key);

	return json_is_integer(value) ? (uint64_t)json_integer_value(value) : otherwise;
}

static struct flow_scope read_scope(const json_t *flows)
{
	return (struct flow_scope){
		.every_packet = json_is_true(json_object_get(flows, "every_packet")),
		.decap = json_is_true(json_object_get(flows, "decap")),
		.continues = json_is_true(json_object_get(flows, "continues")),
		.is_continued = json_is_true(json_object_get(flows, "continued")),
	};
}

static bool may_lack_more(const json_t *root)
{
	return json_is_true(json_object_get(root, "lost_at_least")) ||
	       number_at(root, "interface_dropped", 0) || number_at(root, "outages", 0) ||
	       number_at(root, "roce_unseen", 0);
}

bool sidecar_parse(const char *text, size_t bytes, struct sidecar *sidecar)
{
	json_t *root = json_loadb(text, bytes, 0, NULL);
	bool valid = number_at(root, "version", 0) == VERSION;

	if (valid)
		*sidecar = (struct sidecar){
			.packets = number_at(root, "packets", 0),
			.bytes = number_at(root, "bytes", 0),
			.first_ns = number_at(root, "first_ns", 0),
			.last_ns = number_at(root, "last_ns", 0),
			.lost = number_at(root, "lost", LOSS_UNKNOWN),
			.may_lack_more = may_lack_more(root),
			.cutoff_bytes = (uint32_t)number_at(root, "cutoff", 0),
			.has_flows = json_object_get(root, "flows"),
			.scope = read_scope(json_object_get(root, "flows")),
			.recovered = json_is_true(json_object_get(root, "recovered")),
			.replay = json_is_true(json_object_get(root, "replay")),
			.has_window = json_object_get(root, "trigger"),
			.previous = number_at(root, "previous", 0),
			.holes = number_at(root, "holes", 0),
			.damaged_bytes = number_at(root, "damaged_bytes", 0),
		};
	json_decref(root);
	return valid;
}

bool sidecar_read(const char *path, struct sidecar *sidecar)
{
	int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	char text[TEXT_MAX];
	ssize_t bytes;

	if (fd < 0)
		return false;
	bytes = read(fd, text, sizeof(text));
	close(fd);
	return bytes > 0 && sidecar_parse(text, (size_t)bytes, sidecar);
}

void sidecar_note_window(int fd, const struct window *window)
{
	json_t *root = window ? window_json(window) : NULL;
	char text[SIDECAR_WINDOW_MAX];
	size_t bytes = root ? json_dumpb(root, text, sizeof(text), 0) : 0;

	json_decref(root);
	if (!window)
		fremovexattr(fd, WINDOW_ATTRIBUTE);
	else if (bytes && bytes <= sizeof(text))
		fsetxattr(fd, WINDOW_ATTRIBUTE, text, bytes, 0);
}

bool sidecar_noted_window(int fd, struct window *window)
{
	char text[SIDECAR_WINDOW_MAX];
	ssize_t bytes = fgetxattr(fd, WINDOW_ATTRIBUTE, text, sizeof(text));
	json_t *root = bytes > 0 ? json_loadb(text, (size_t)bytes, 0, NULL) : NULL;

	*window = (struct window){
		.fired = { .first_ns = number_at(root, "fired_ns", 0),
			   .last_ns = number_at(root, "last_fired_ns", 0),
			   .times = number_at(root, "times", 0),
			   .commands = number_at(root, "commands", 0),
			   .line = (unsigned)number_at(root, "line", 0) },
		.from_ns = number_at(root, "from_ns", 0),
		.to_ns = number_at(root, "to_ns", 0),
		.reached_ns = number_at(root, "reached_ns", 0),
		.memory_was_short = json_is_true(json_object_get(root, "memory_too_small")),
	};
	snprintf(window->fired.filter, sizeof(window->fired.filter), "%s",
		 json_string_value(json_object_get(root, "filter")) ?: "");
	json_decref(root);
	return window->fired.times;
}
