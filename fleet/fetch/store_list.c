#include "fleet/fetch/store_list.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "fleet/fetch/thread_pool.h"
#include "fleet/s3/s3.h"
#include "fleet/ship/layout.h"
#include "writer/archive/name.h"

struct store_walk {
	const char *store;
	struct time_window window;
	char **folders; /* one for each recorder */
	size_t folder_count, folder_capacity;

	pthread_mutex_t lock; /* of the rest */
	struct shipped_captures *captures;
	struct unread *unread;
};

/* A capture's keys come together, and its own comes first. */
struct folder_walk {
	struct store_walk *all;
	char url[LAYOUT_URL_MAX]; /* of the capture whose keys these are, or "" */
	struct object_key key;
	struct shipped_capture capture;
	bool has_capture;
};

static int check_version(void *context, const char *url, const struct s3_object *object,
			 struct error *err)
{
	const struct store_walk *walk = context;
	unsigned version = layout_version_of(url, walk->store);
	struct error why;

	(void)object, (void)err;
	if (version > LAYOUT_VERSION) {
		fail(&why, 0, "upgrade rcap-fleet",
		     "%s is not read: its layout is version %u, and this rcap-fleet knows version "
		     "%d",
		     url, version, LAYOUT_VERSION);
		unread_add(walk->unread, &why);
	}
	return 0;
}

static int add_folder(void *context, const char *url, const struct s3_object *object,
		      struct error *err)
{
	struct store_walk *walk = context;
	char *copy;

	if (object)
		return 0;
	if ((copy = strdup(url)) &&
	    ARRAY_APPEND(walk->folders, walk->folder_count, walk->folder_capacity, copy))
		return 0;
	free(copy);
	return fail(err, ENOMEM, NULL, "cannot list the recorders");
}

static int finish_capture(struct folder_walk *walk, struct error *err)
{
	struct store_walk *all = walk->all;
	struct error why;
	int result = 0;

	if (!*walk->url)
		return 0;
	pthread_mutex_lock(&all->lock);
	if (walk->has_capture) {
		result = shipped_captures_add(all->captures, walk->capture, err);
	} else {
		fail(&why, 0, NULL, "%s is missing: it has been removed, or is still being shipped",
		     walk->url);
		unread_add(all->unread, &why);
	}
	pthread_mutex_unlock(&all->lock);
	*walk->url = '\0';
	return result;
}

static enum archive_role role_of(const char *url, size_t *capture_bytes)
{
	const char *suffix = strrchr(url, '.') ?: "";
	enum archive_role role = !strcmp(suffix, archive_suffixes[ROLE_SIDECAR]) ? ROLE_SIDECAR
				 : !strcmp(suffix, archive_suffixes[ROLE_INDEX]) ? ROLE_INDEX
										 : ROLE_CAPTURE;

	*capture_bytes = role == ROLE_CAPTURE ? strlen(url) : (size_t)(suffix - url);
	return role;
}

static int add_key(void *context, const char *url, const struct s3_object *object,
		   struct error *err)
{
	struct folder_walk *walk = context;
	size_t bytes;
	enum archive_role role = role_of(url, &bytes);
	struct object_key key;

	(void)object;
	if (!layout_parse(url, walk->all->store, &key))
		return 0;
	if (key.first_ns > time_span_of(walk->all->window).last_ns) /* as all later keys are */
		return 1;
	if (!window_meets(walk->all->window, key.first_ns, key.last_ns))
		return 0;
	if (strlen(walk->url) != bytes || strncmp(walk->url, url, bytes) != 0) {
		if (finish_capture(walk, err))
			return -1;
		snprintf(walk->url, sizeof(walk->url), "%.*s", (int)bytes, url);
		walk->key = key;
		walk->has_capture = role == ROLE_CAPTURE;
		walk->capture = (struct shipped_capture){ .url = walk->url,
							  .recorder = walk->key.recorder,
							  .span = { key.first_ns, key.last_ns } };
	}
	walk->capture.has_index |= role == ROLE_INDEX;
	walk->capture.has_unread_sidecar |= role == ROLE_SIDECAR;
	return 0;
}

static void list_recorder(void *context, size_t number)
{
	struct folder_walk walk = { .all = context };
	struct s3_listing listing = { .prefix = walk.all->folders[number],
				      .visit = add_key,
				      .context = &walk };
	struct error why;

	if (!s3_list(&listing, &why) && !finish_capture(&walk, &why))
		return;
	pthread_mutex_lock(&walk.all->lock);
	unread_add(walk.all->unread, &why);
	pthread_mutex_unlock(&walk.all->lock);
}

static int list_folders(struct store_walk *walk, struct error *err)
{
	char url[LAYOUT_URL_MAX];
	struct s3_listing listing = { .prefix = layout_folder_url(url, walk->store, NULL),
				      .by_folder = true,
				      .visit = add_folder,
				      .context = walk };

	if (s3_list(&listing, err))
		return -1;
	strrchr(url, 'v')[1] = '\0';
	listing.visit = check_version;
	if (s3_list(&listing, err))
		return -1;
	if (walk->folder_count)
		return 0;
	return unread_conclude(walk->unread, err)
		       ?: fail(err, 0, "name the store as rcap fleet ship was given it",
			       "%s holds no shipped capture", walk->store);
}

int store_list_captures(struct shipped_captures *captures, const char *store,
			struct time_window window, struct unread *unread, struct error *err)
{
	struct store_walk walk = { .store = store,
				   .window = window,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .captures = captures,
				   .unread = unread };
	int result = s3_url_check(store, err) || layout_check(store, "any", err) ||
		     list_folders(&walk, err) ||
		     thread_pool_run(&(struct thread_pool){ .job = list_recorder,
							    .context = &walk,
							    .item_count = walk.folder_count },
				     err);

	for (size_t i = 0; i < walk.folder_count; i++)
		free(walk.folders[i]);
	free(walk.folders);
	return result ? -1 : 0;
}
