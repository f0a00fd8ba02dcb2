/*
 * `rcap extcap`: answers Wireshark's questions, and turns its request for packets into the command
 * line of an ordinary capture or search.
 */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/escape.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/extcap/request.h"
#include "cli/extcap/ssh.h"
#include "cli/term/console.h"
#include "steer/classify/classifier.h"

/* Wireshark's names for the recording and, before their own, for the interfaces. */
#define SEARCH "rcapsearch"
#define LIVE_PREFIX "rcap-"

#define DEFAULT_DIRECTORY "/var/lib/rcap"

/* The protocol has no quoting, and a name may hold braces. So those go as in a URL. */
static void print_encoded(const char *name)
{
	for (const unsigned char *at = (const unsigned char *)name; *at; at++)
		printf(*at < 0x80 && (isalnum(*at) || strchr("-_.", *at)) ? "%c" : "%%%02X", *at);
}

static void decode(char name[LINK_NAME_MAX], const char *text)
{
	size_t used = 0;

	for (; *text && used < LINK_NAME_MAX - 1; text++) {
		name[used++] = *text;
		if (*text != '%' || strspn(text + 1, "0123456789ABCDEF") < 2)
			continue;
		name[used - 1] = (char)strtol((char[]){ text[1], text[2], '\0' }, NULL, 16);
		text += 2;
	}
	name[used] = '\0';
}

static void offer_interface(const char *name)
{
	fputs("interface {value=" LIVE_PREFIX, stdout);
	print_encoded(name);
	fputs("}{display=rcap on ", stdout);
	print_encoded(name);
	puts("}");
}

static int offer_interfaces(struct error *err)
{
	struct if_nameindex *all = if_nameindex();

	if (!all)
		return fail(err, errno, NULL, "cannot list the interfaces");
	puts("extcap {version=" RCAP_VERSION "}{display=rcap}");
	for (const struct if_nameindex *each = all; each->if_index; each++)
		offer_interface(each->if_name);
	offer_interface("any");
	puts("interface {value=" SEARCH "}{display=rcap, search a recording}");
	if_freenameindex(all);
	return 0;
}

static void offer_settings(enum extcap_mode mode)
{
	for (unsigned i = 0; i < EXTCAP_SETTINGS; i++)
		if (extcap_settings[i].modes & mode)
			printf("arg {number=%u}{call=%s}%s\n", i, extcap_settings[i].call,
			       extcap_settings[i].fields);
}

/* Wireshark asks before it has told the settings, so what cannot be found counts as Ethernet. */
static uint32_t link_type_of(const char *device)
{
	struct interface interface;
	struct error ignored;

	return !device || interface_find(&interface, device, &ignored) ? LINK_ETHERNET
								       : interface.linktype;
}

static void offer_link_type(uint32_t linktype)
{
	char text[LINK_TYPE_TEXT_MAX];

	link_type_text(linktype, text);
	printf("dlt {number=%u}{name=%.*s}{display=%s}\n", linktype, (int)strcspn(text, " "), text,
	       text);
}

/* Wireshark takes silence for consent, and otherwise shows the first line. */
static void judge_filter(const char *text, uint32_t linktype)
{
	const struct filter_options options = { .linktype = linktype };
	struct diagnostics diagnostics = { 0 };
	struct rules *rules = rules_from_filter(text, "main", &diagnostics);
	struct error err = { .what = "cannot allocate the filter" };
	struct classifier *classifier =
		rules ? classifier_of_flags(rules, &options, false, &err) : NULL;

	if (!classifier)
		puts(ESCAPED(err.what));
	classifier_free(classifier);
	rules_free(rules);
	diagnostics_free(&diagnostics);
}

/* Before anything else can fail: Wireshark waits until the FIFO has been opened. */
static int write_to_fifo(const char *path, struct error *err)
{
	struct stat status;
	int fd, result = 0;

	if (stat(path, &status) || !S_ISFIFO(status.st_mode))
		return fail(err, 0, "to write a file, use rcap -w", "%s is not a FIFO", path);
	/* Unlike guard_open(), this waits for the reader. */
	if ((fd = open(path, O_WRONLY | O_CLOEXEC)) < 0)
		return fail(err, errno, NULL, "cannot open %s", path);
	if (dup2(fd, STDOUT_FILENO) < 0)
		result = fail(err, errno, NULL, "cannot write to %s", path);
	close(fd);
	return result;
}

static int capture(const struct extcap_request *request, const char *device)
{
	const char *argv[16 + 2 * EXTCAP_SETTINGS] = { "rcap", "-w", "-", "--format", "pcapng" };
	char *filter = NULL;
	int argc = 5, status;
	struct error err;

	if (request->is_remote && device && !(filter = ssh_filter_out(request->filter, &err)))
		return console_error(&err);
	if (device) {
		argv[argc++] = "-U";
		argv[argc++] = "-i";
		argv[argc++] = device;
	}
	for (unsigned i = 0; i < EXTCAP_SETTINGS; i++) {
		const struct extcap_setting *setting = &extcap_settings[i];
		const char *value = request->settings[i] ?: "";

		if (!*value && !strcmp(setting->flag, "-r"))
			value = DEFAULT_DIRECTORY;
		if (!*value || !(setting->modes & (device ? EXTCAP_LIVE : EXTCAP_SEARCH)))
			continue;
		argv[argc++] = setting->flag;
		argv[argc++] = value;
	}
	if (filter || request->filter) {
		argv[argc++] = "--";
		argv[argc++] = filter ?: request->filter;
	}
	status = capture_quietly(argc, (char **)argv, request->is_remote);
	free(filter);
	return status;
}

static int answer(const struct command_line *line, const struct extcap_request *request)
{
	const char *device = request->device;
	char name[LINK_NAME_MAX];
	struct error err;

	if (request->lists_interfaces)
		return offer_interfaces(&err) ? console_error(&err) : EXIT_SUCCESS;
	if (!request->interface && !device)
		return command_refuse(line, "rcap extcap is for Wireshark to run");
	if (!device && strcmp(request->interface, SEARCH) != 0) {
		if (strncmp(request->interface, LIVE_PREFIX, strlen(LIVE_PREFIX)) != 0)
			return command_refuse(line, "%s is not one of rcap's extcap interfaces",
					      request->interface);
		decode(name, request->interface + strlen(LIVE_PREFIX));
		device = name;
	}
	if (request->captures)
		return capture(request, device);
	if (request->lists_settings)
		offer_settings(device ? EXTCAP_LIVE : EXTCAP_SEARCH);
	else if (request->lists_link_types)
		offer_link_type(link_type_of(device));
	else if (request->filter)
		judge_filter(request->filter, link_type_of(device));
	else
		return command_refuse(line, "nothing was asked of the interface");
	return EXIT_SUCCESS;
}

/*
 * The request comes on standard input, where no shell can read it. The packets go to standard
 * output, whatever FIFO it names, until standard input ends.
 */
static int serve_remote(const struct command_line *line)
{
	struct string_list words = { 0 };
	struct extcap_request request;
	struct error err;
	int status;

	if (extcap_words_read(&words, &err) ||
	    extcap_request_parse(&request, words.items, words.count, &err)) {
		status = console_error(&err);
	} else {
		request.is_remote = true;
		status = answer(line, &request);
	}
	string_list_free(&words);
	return status;
}

static int run(struct command_line *line)
{
	struct extcap_request request;
	struct error err;

	if (extcap_request_parse(&request, line->argv + 1, (unsigned)line->argc - 1, &err))
		return command_refuse(line, "%s", err.what);
	if (request.help) {
		printf("%s\n%s", line->command->usage, line->command->about);
		return EXIT_SUCCESS;
	}
	if (request.is_remote)
		return serve_remote(line);
	if (request.captures && !request.fifo)
		return command_refuse(line, "--capture needs --fifo");
	if (request.captures && write_to_fifo(request.fifo, &err))
		return console_error(&err);
	return answer(line, &request);
}

const struct command command_extcap = {
	.usage = "usage: rcap extcap --extcap-interfaces | --extcap-interface NAME ... | --remote",
	.about = "Wireshark runs this to capture through rcap and to search its recordings.\n"
		 "The protocol is in: man extcap\n",
	.run = run,
};
