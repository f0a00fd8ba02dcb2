/*
 * Where shipped captures lie in the store, version 1:
 *
 *	PREFIX/v1/RECORDER/FIRST_NS-LAST_NS-ID/NAME
 *
 * NAME.json and NAME.rcapidx stand beside a capture, and are uploaded before it. So one listing
 * tells each capture's span and whether it has an index, and a recorder's keys sort by time. The ID
 * tells apart files of one name. In RECORDER and NAME, an unusual byte is written "=XX". Any thread
 * may call.
 */
#ifndef RCAP_FLEET_SHIP_LAYOUT_H
#define RCAP_FLEET_SHIP_LAYOUT_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum { LAYOUT_VERSION = 1, LAYOUT_URL_MAX = 1200 };

struct object_key {
	char recorder[NAME_MAX + 1];
	uint64_t first_ns, last_ns, id;
	char name[NAME_MAX + 1]; /* in the recording; a very long one loses its start */
};

/* Fails if the store's URL or the recorder's name leaves no room for keys, or the name is empty. */
int layout_check(const char *store, const char *recorder, struct error *err);

/* `store` is "s3://BUCKET" or "s3://BUCKET/PREFIX", and may end in '/'. Each returns `url`. */
const char *layout_object_url(char url[LAYOUT_URL_MAX], const char *store,
			      const struct object_key *key);
/* The folder of one recorder, or of all if that is NULL. It ends in '/'. */
const char *layout_folder_url(char url[LAYOUT_URL_MAX], const char *store, const char *recorder);
/* It sorts just before the recorder's captures that begin at that time or later. */
const char *layout_time_url(char url[LAYOUT_URL_MAX], const char *store, const char *recorder,
			    uint64_t first_ns);

/* Whether a capture's name may have lost its start. */
bool layout_may_be_cut(const char *url);
/* Accepts only what layout_object_url() gives, also for a sidecar or an index. */
bool layout_parse(const char *url, const char *store, struct object_key *key);
/* The version that a URL or a folder under the store is laid out in, or 0 if it names none. */
unsigned layout_version_of(const char *url, const char *store);

#endif
