/*
 * Lets rcap's readers take "s3://BUCKET/KEY" as the name of a file, or of a directory if it ends in
 * '/'. Any thread may call.
 *
 * What is learnt of an object holds until s3_input_stop(): its size, its version, or that it is
 * missing. Opening it again is therefore free, and a replaced object fails with ESTALE. Bytes are
 * cached, and those that a search is about to read are fetched ahead, several requests at a time.
 */
#ifndef RCAP_FLEET_S3_INPUT_H
#define RCAP_FLEET_S3_INPUT_H

#include "base/error.h"

/* After http_start(). It needs no credentials until an object is opened. */
void s3_input_start(void);
/* Before http_stop(), once every handle is closed. */
void s3_input_stop(void);

/* Begins to open the object in the background, so that many wait for the store only once. */
void s3_input_prefetch(const char *url);
/* The caller knows that there is no such object, as from a list. It saves a request. */
void s3_input_note_missing(const char *url);
/* Waits until the object has been opened, and fails as s3_get() does. */
int s3_input_check(const char *url, struct error *err);

#endif
