/*
 * What Wireshark asks of an extcap program, as plain data, and the settings that rcap offers it.
 * The protocol is in extcap(4). For the main thread.
 */
#ifndef RCAP_CLI_EXTCAP_REQUEST_H
#define RCAP_CLI_EXTCAP_REQUEST_H

#include "cli/args/words.h"

enum extcap_mode { EXTCAP_LIVE = 1, EXTCAP_SEARCH = 2 };

/* A field of Wireshark's dialog. It comes back as a flag, and is passed on to the capture. */
struct extcap_setting {
	const char *call, *flag; /* as Wireshark and as the capture know it */
	unsigned modes;
	const char *fields; /* the rest of its `arg` sentence */
};

enum { EXTCAP_SETTINGS = 7 };

extern const struct extcap_setting extcap_settings[EXTCAP_SETTINGS];

/* It borrows the words. What was not given is NULL. */
struct extcap_request {
	bool help, lists_interfaces, lists_link_types, lists_settings, captures, is_remote;
	const char *interface, *filter, *fifo;
	const char *device; /* an interface by its own name, as the ssh script gives it */
	const char *settings[EXTCAP_SETTINGS];
};

/* Unknown words are skipped, since each release of Wireshark may bring more. */
int extcap_request_parse(struct extcap_request *request, char *const *words, unsigned count,
			 struct error *err);

/* Reads words from standard input. Each ends in a zero byte, and an empty one ends them all. */
int extcap_words_read(struct string_list *words, struct error *err);

#endif
