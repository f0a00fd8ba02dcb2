#include "fleet/s3/input.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "fleet/s3/cache.h"
#include "fleet/s3/call.h"
#include "format/input_table.h"

#define CACHE_BYTES (256 * MIB)
/* No local device has these numbers. */
#define OBJECT_DEVICE ((dev_t)-1)
#define FOLDER_DEVICE ((dev_t)-2)

static struct object_cache *cache;

struct folder_visit {
	size_t prefix_length;
	int (*visit)(void *context, const char *name);
	void *context;
	bool has_failed;
};

static struct cached_object *object_of(const char *url)
{
	struct cached_object *object = cache ? cache_object(cache, url) : NULL;

	if (!object)
		errno = ENOMEM;
	return object;
}

static int s3_input_open(struct input_handle *handle, const char *name)
{
	struct s3_object facts;

	handle->state = object_of(name);
	return handle->state ? cache_open(cache, handle->state, &facts) : -1;
}

static ssize_t s3_input_read_at(const struct input_handle *handle, void *to, size_t bytes,
				uint64_t offset)
{
	return cache_read(cache, handle->state, to, bytes, offset);
}

/* A folder is only a prefix of keys, so every one exists. */
static int stat_folder(const char *name, struct stat *status)
{
	struct error err;

	*status = (struct stat){ .st_mode = S_IFDIR | S_IRWXU,
				 .st_dev = FOLDER_DEVICE,
				 .st_ino = hash_bytes(0, (const uint8_t *)name, strlen(name)) };
	errno = ENOENT;
	return s3_url_check(name, &err);
}

static int s3_input_stat(const struct input_handle *handle, const char *name, struct stat *status)
{
	struct cached_object *object;
	struct s3_object facts;

	if (!handle && name[strlen(name) - 1] == '/')
		return stat_folder(name, status);
	object = handle ? handle->state : object_of(name);
	if (!object || cache_open(cache, object, &facts))
		return -1;
	*status = (struct stat){ .st_mode = S_IFREG | S_IRUSR | S_IWUSR,
				 .st_uid = geteuid(),
				 .st_gid = getegid(),
				 .st_size = (off_t)facts.size_bytes,
				 .st_mtim = timespec_from_ns(facts.modified_ns),
				 .st_dev = OBJECT_DEVICE,
				 .st_ino = cache_object_number(object) };
	return 0;
}

static int visit_entry(void *context, const char *url, const struct s3_object *object,
		       struct error *err)
{
	struct folder_visit *folder = context;
	const char *name = url + folder->prefix_length;

	(void)object, (void)err;
	folder->has_failed = *name && folder->visit(folder->context, name);
	return folder->has_failed;
}

static int s3_input_list(const char *directory, int (*visit)(void *context, const char *name),
			 void *context)
{
	struct folder_visit folder = { strlen(directory), visit, context, false };
	struct s3_listing listing = {
		.prefix = directory, .by_folder = true, .visit = visit_entry, .context = &folder
	};
	struct error err;

	if (s3_list(&listing, &err))
		return err.code;
	return folder.has_failed ? -1 : 0;
}

static void s3_input_close(struct input_handle *handle)
{
	(void)handle;
}

static void s3_input_expect(const struct input_handle *handle, const struct byte_range *ranges,
			    size_t count, enum expectation manner)
{
	cache_expect(cache, handle->state, ranges, count, manner);
}

static bool s3_input_explain(const char *name, struct error *err)
{
	struct cached_object *object = object_of(name);

	return object && cache_explain(cache, object, err);
}

static const struct input_ops s3_input_ops = {
	.scheme = S3_SCHEME,
	.open = s3_input_open,
	.read_at = s3_input_read_at,
	.stat = s3_input_stat,
	.list = s3_input_list,
	.close = s3_input_close,
	.expect = s3_input_expect,
	.explain = s3_input_explain,
};

void s3_input_start(void)
{
	cache = cache ?: cache_new(s3_get, CACHE_BYTES);
	s3_calls_give_up_early();
	input_ops_register(&s3_input_ops);
}

void s3_input_stop(void)
{
	cache_free(cache);
	cache = NULL;
}

void s3_input_prefetch(const char *url)
{
	struct cached_object *object = object_of(url);

	if (object)
		cache_prefetch(cache, object);
}

void s3_input_note_missing(const char *url)
{
	struct cached_object *object = object_of(url);

	if (object)
		cache_note_missing(cache, object);
}

int s3_input_check(const char *url, struct error *err)
{
	struct input_handle handle;

	if (!s3_input_open(&handle, url))
		return 0;
	return s3_input_explain(url, err) ? -1 : fail(err, ENOMEM, NULL, "cannot read %s", url);
}
