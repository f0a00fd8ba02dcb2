#include "cli/extcap/request.h"

#include <stdio.h>

#include "steer/filter/options.h"

enum { WORDS_MAX = 64 };

const struct extcap_setting extcap_settings[] = {
	{ "--directory", "-r", EXTCAP_SEARCH,
	  "{display=Directory}{type=string}{default=/var/lib/rcap}"
	  "{tooltip=A recording, one output of it, or a capture file}" },
	{ "--from", "--from", EXTCAP_SEARCH,
	  "{display=From}{type=string}{tooltip=Such as -10m, 14:30 or 2026-01-31T14:30:00Z}" },
	{ "--to", "--to", EXTCAP_SEARCH,
	  "{display=To}{type=string}{tooltip=Such as -5m, 14:35 or 2026-01-31T14:35:00Z}" },
	{ "--flow", "--flow", EXTCAP_SEARCH,
	  "{display=Flow}{type=string}{tooltip=A Community ID, or several with commas between}" },
	{ "--netns", "--netns", EXTCAP_LIVE,
	  "{display=Network namespace}{type=string}{tooltip=A process id, a name or a path}" },
	{ "--snaplen", "-s", EXTCAP_LIVE,
	  "{display=Snap length}{type=string}{tooltip=Bytes to keep of each packet, or headers}" },
	{ "--decap", "--decap", EXTCAP_LIVE | EXTCAP_SEARCH,
	  "{display=Take out of tunnels}{type=string}{tooltip=all, or kinds such as vxlan,gre}" },
};

static bool names_flag(const char *word, const char *flag)
{
	size_t bytes = strcspn(word, "=");

	return bytes == strlen(flag) && !strncmp(word, flag, bytes);
}

/* Where the value of this flag belongs, or NULL if it takes none. */
static const char **value_of(struct extcap_request *request, const char *word)
{
	for (unsigned i = 0; i < EXTCAP_SETTINGS; i++)
		if (names_flag(word, extcap_settings[i].call))
			return &request->settings[i];
	if (names_flag(word, "--extcap-interface"))
		return &request->interface;
	if (names_flag(word, "--extcap-capture-filter"))
		return &request->filter;
	if (names_flag(word, "--interface"))
		return &request->device;
	return names_flag(word, "--fifo") ? &request->fifo : NULL;
}

int extcap_request_parse(struct extcap_request *request, char *const *words, unsigned count,
			 struct error *err)
{
	*request = (struct extcap_request){ 0 };
	for (unsigned i = 0; i < count; i++) {
		const char *word = words[i], *equals = strchr(word, '=');
		const char **value = value_of(request, word);

		if (value && !equals && i + 1 == count)
			return fail(err, 0, NULL, "%s needs a value", word);
		if (value)
			*value = equals ? equals + 1 : words[++i];
		request->help |= !strcmp(word, "--help") || !strcmp(word, "-h");
		request->lists_interfaces |= !strcmp(word, "--extcap-interfaces");
		request->lists_link_types |= !strcmp(word, "--extcap-dlts");
		request->lists_settings |= !strcmp(word, "--extcap-config");
		request->captures |= !strcmp(word, "--capture");
		request->is_remote |= !strcmp(word, "--remote");
	}
	return 0;
}

int extcap_words_read(struct string_list *words, struct error *err)
{
	char word[2 * FILTER_BYTES_MAX];
	size_t used = 0;
	int byte;

	while ((byte = getchar()) != EOF) {
		word[used++] = (char)byte;
		if (!*word)
			return 0;
		if (used == sizeof(word) || words->count == WORDS_MAX)
			return fail(err, 0, NULL, "the request on standard input is too long");
		if (byte)
			continue;
		if (string_list_add(words, word, err))
			return -1;
		used = 0;
	}
	return fail(err, 0, "--remote is for the script rcap-ssh",
		    "the request on standard input is incomplete");
}
