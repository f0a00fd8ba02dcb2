#include "cli/args/options.h"

#include <getopt.h>
#include <pcap/pcap.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/timestamp.h"
#include "base/units.h"
#include "capture/backend.h"
#include "cli/args/text_files.h"
#include "cli/term/console.h"

/* Returns the index of the word among the names, which end with NULL; or -1. */
static int choose(const char *word, const char *const *names)
{
	for (int i = 0; names[i]; i++)
		if (!strcasecmp(word, names[i]))
			return i;
	return -1;
}

#define CHOOSE(word, ...) choose(word, (const char *const[]){ __VA_ARGS__, NULL })

/* Millions of bytes, as in tcpdump, whose later releases take k, m and g as powers of 1,024. */
static int parse_file_size(const char *text, uint64_t *bytes, struct error *err)
{
	size_t digits = strspn(text, "0123456789");
	int power = CHOOSE(text + digits, "k", "m", "g");
	char number[16];

	snprintf(number, sizeof(number), "%.*s", (int)digits, text);
	if ((power >= 0 || !text[digits]) && parse_count(number, 1, INT32_MAX, bytes)) {
		*bytes *= power < 0 ? 1000000 : KIB << 10 * power;
		return 0;
	}
	if (!parse_size(text, BARE_REFUSED, bytes, err))
		return 0;
	return fail(err, 0, "give whole millions of bytes, or a size such as 512MiB",
		    "invalid file size %s", text);
}

/* The same amounts as after `keep` in a rules file, with the same messages. */
static int parse_keep(const char *text, struct retention_policy *policy, struct error *err)
{
	struct keep_limits keep = { policy->bytes, policy->age_ns, policy->files };
	struct diagnostics diagnostics = { 0 };
	bool read = keep_parse(&keep, "--keep", text, &diagnostics);

	console_diagnostics(&diagnostics);
	diagnostics_free(&diagnostics);
	policy->bytes = keep.bytes;
	policy->age_ns = keep.ns;
	policy->files = keep.files;
	return read ? 0 : fail(err, 0, NULL, "invalid amount to keep: %s", text);
}

static int parse_cutoff(const char *text, struct output_config *output, struct error *err)
{
	uint64_t bytes;

	if (parse_size(text, BARE_ALLOWED, &bytes, err))
		return -1;
	if (bytes > CUTOFF_MAX_BYTES)
		return fail(err, 0, CUTOFF_MAX_ADVICE, "the cut-off is too large");
	output->cutoff_bytes = (uint32_t)bytes;
	return 0;
}

/* Each parse_*_flag() returns 0, -1, or 1 for a flag that is not in its group. */

static int parse_source_flag(struct options *options, int flag, const char *value,
			     struct error *err)
{
	struct daemon_config *capture = &options->capture;
	uint64_t number;
	int choice;

	switch (flag) {
	case 'i':
		return string_list_add(&options->interfaces, value, err);
	case FLAG_NETNS:
		return string_list_add(&options->namespaces, value, err);
	case 'r':
		return string_list_add(&options->files, value, err);
	case 'V':
		if (string_list_add(&options->texts, value, err))
			return -1;
		return read_name_list(&options->files, value, err);
	case 'B':
		if (!parse_count(value, 1, INT32_MAX, &number))
			return fail(err, 0, "give it in KiB", "invalid packet buffer size %s",
				    value);
		capture->interface.buffer_bytes = number * KIB;
		return 0;
	case 's':
		capture->output.headers_only = !strcasecmp(value, "headers");
		if (!parse_count(capture->output.headers_only ? "0" : value, 0, SNAPLEN_MAX,
				 &number))
			return fail(err, 0, NULL, "invalid snaplen %s (must be >= 0 and <= %d)",
				    value, SNAPLEN_MAX);
		capture->session.sources.snaplen = number ? (uint32_t)number : SNAPLEN_MAX;
		options->gave_snaplen = capture->session.sources.snaplen < SNAPLEN_MAX;
		return 0;
	case 'Q':
		if ((choice = CHOOSE(value, "inout", "in", "out")) < 0)
			return fail(err, 0, "use in, out or inout",
				    "unknown capture direction '%s'", value);
		capture->interface.direction = (enum direction)choice;
		return 0;
	case FLAG_BACKEND:
		if ((choice = backend_find(value)) < 0)
			return fail(err, 0, "use auto, mlx5 or kernel", "unknown back end '%s'",
				    value);
		capture->interface.backend = (enum backend)choice;
		return 0;
	case FLAG_TAP:
		if ((choice = CHOOSE(value, "mirror", "sniff", "take")) < 0)
			return fail(err, 0, "use mirror, sniff or take", "unknown tap '%s'", value);
		capture->interface.tap = (enum tap)(TAP_MIRROR + choice);
		return 0;
	case FLAG_QUEUES:
		if (!parse_count(value, 1, WORKERS_MAX, &number))
			return fail(err, 0, NULL, "invalid number of queues %s (must be 1 to %d)",
				    value, WORKERS_MAX);
		capture->session.sources.team.workers = (unsigned)number;
		return 0;
	case FLAG_DECAP:
		return tunnel_set_parse(&capture->decap, value, err);
	case FLAG_DEDUP:
		return parse_duration(value, BARE_REFUSED, &capture->dedup_ns, err);
	case FLAG_CPUS:
		return cpu_list_parse(&capture->session.sources.team.cpus, value, err);
	case 'I':
		return fail(err, 0, "put the interface in monitor mode with iw, and use tcpdump",
			    "rcap does not capture 802.11 frames in monitor mode");
	default:
		return 1;
	}
}

static int parse_output_flag(struct options *options, int flag, const char *value,
			     struct error *err)
{
	struct daemon_config *capture = &options->capture;
	struct output_config *output = &capture->output;
	uint64_t number;
	int choice;

	switch (flag) {
	case 'c':
		if (!parse_count(value, 1, INT64_MAX, &output->packets_max))
			return fail(err, 0, NULL, "invalid packet count %s", value);
		return 0;
	case 'C':
		return parse_file_size(value, &output->rotation.bytes, err);
	case 'G':
		if (parse_count(value, 0, INT32_MAX, &number))
			output->rotation.period_ns = number * NS_PER_S;
		else if (parse_duration(value, BARE_REFUSED, &output->rotation.period_ns, err) ||
			 output->rotation.period_ns < NS_PER_S)
			return fail(err, 0, "give whole seconds, or a time such as 15m",
				    "invalid number of seconds %s", value);
		return 0;
	case 'W':
		if (!parse_count(value, 1, INT32_MAX, &number))
			return fail(err, 0, NULL, "invalid number of output files %s", value);
		output->rotation.files = (unsigned)number;
		return 0;
	case FLAG_PRECISION:
		if ((choice = CHOOSE(value, "micro", "nano")) < 0)
			return fail(err, 0, "use micro or nano",
				    "unsupported time stamp precision");
		capture->session.precision = choice ? PRECISION_NANO : PRECISION_MICRO;
		return 0;
	case FLAG_FORMAT:
		if ((choice = CHOOSE(value, "pcap", "pcapng", "pcap.zst", "pcapng.zst")) < 0)
			return fail(err, 0, "use pcap, pcapng, pcap.zst or pcapng.zst",
				    "unknown format '%s'", value);
		capture->pcapng = choice % 2;
		output->format.compress = choice / 2;
		options->gave_format = true;
		return 0;
	case FLAG_STRIPE:
		if (output->stripes.count == STRIPES_MAX)
			return fail(err, 0, NULL, "an output has at most %d stripes", STRIPES_MAX);
		output->stripes.directories[output->stripes.count++] = value;
		return 0;
	case FLAG_DURATION:
		return parse_duration(value, BARE_ALLOWED, &capture->session.duration_ns, err);
	case FLAG_KEEP:
		return parse_keep(value, &output->policy, err);
	case FLAG_CUTOFF:
		return parse_cutoff(value, output, err);
	case FLAG_MAX_SIZE:
		return parse_size(value, BARE_ALLOWED, &output->bytes_max, err);
	default:
		return 1;
	}
}

static int parse_report_flag(struct options *options, int flag, const char *value,
			     struct error *err)
{
	int choice;

	switch (flag) {
	case FLAG_FLOW:
		return flow_ids_add(&options->capture.flows, value, err);
	case FLAG_LINK_SPEED:
		return parse_speed(value, &options->link_bits_per_s, err);
	case FLAG_TOP:
		if (!parse_count(value, 1, INT64_MAX, &options->top))
			return fail(err, 0, NULL, "invalid number of rows %s", value);
		return 0;
	case FLAG_BY:
		if ((choice = CHOOSE(value, "flow", "host", "pair", "port")) < 0)
			return fail(err, 0, "use flow, host, pair or port", "cannot add up by '%s'",
				    value);
		options->by = (enum flow_grouping)choice;
		return 0;
	default:
		return 1;
	}
}

static int parse_action_flag(struct options *options, int flag)
{
	static const int flags[] = {
		[ACTION_HELP] = 'h',
		[ACTION_VERSION] = FLAG_VERSION,
		[ACTION_LIST_INTERFACES] = 'D',
		[ACTION_LIST_LINK_TYPES] = 'L',
		[ACTION_LIST_CLOCKS] = 'J',
		[ACTION_DUMP_FILTER] = 'd',
	};

	options->dump_level += flag == 'd';
	for (unsigned action = ACTION_HELP; action < ARRAY_SIZE(flags); action++) {
		if (flags[action] != flag)
			continue;
		if (!options->action || action < options->action)
			options->action = (enum action)action;
		return 0;
	}
	return 1;
}

/* The flags that cannot be wrong. */
static int parse_plain_flag(struct options *options, int flag, const char *value)
{
	struct daemon_config *capture = &options->capture;
	const struct {
		int flag;
		const char **text;
		bool *on;
	} plain[] = {
		{ 'w', .text = &capture->output.path },
		{ 'z', .text = &capture->output.hook },
		{ 'Z', .text = &capture->session.user },
		{ 'F', .text = &options->filter_path },
		{ 'j', .text = &options->clock },
		{ 'y', .text = &options->link_type },
		{ FLAG_STATS, .text = &capture->files.stats },
		{ FLAG_HTML, .text = &capture->files.html },
		{ FLAG_JSON, .on = &options->json },
		{ FLAG_WATCH, .on = &options->watch },
		{ FLAG_CSV, .on = &options->csv },
		{ 'l', .on = &options->line_buffered },
		{ FLAG_CONTROL, .text = &capture->files.control },
		{ FLAG_DIRECTORY, .text = &capture->directory },
		{ FLAG_WAIT, .on = &capture->session.sources.may_be_late },
		{ FLAG_ANNOUNCE, .on = &options->announce },
		{ FLAG_COUNT, .on = &options->count_only },
		{ FLAG_FAIL_ON_LOSS, .on = &options->fail_on_loss },
		{ FLAG_LITERAL_VLAN, .on = &capture->literal_vlan },
		{ FLAG_LITERAL, .on = &capture->literal_fragments },
		{ FLAG_FROM, .text = &options->from },
		{ FLAG_CLICKHOUSE, .text = &options->clickhouse },
		{ FLAG_STORE, .text = &options->store },
		{ FLAG_TO, .text = &options->to },
		{ FLAG_INDEX, .on = &capture->output.format.index },
		{ FLAG_PER_QUEUE, .on = &capture->output.per_queue },
		{ FLAG_NO_RELAXED_ORDERING, .on = &capture->interface.bus.no_relaxed_ordering },
		{ FLAG_NO_END_PADDING, .on = &capture->interface.bus.no_end_padding },
		{ FLAG_CQE_COMPRESSION, .on = &capture->interface.bus.cqe_compression },
	};

	for (size_t i = 0; i < ARRAY_SIZE(plain); i++) {
		if (plain[i].flag != flag)
			continue;
		if (plain[i].text)
			*plain[i].text = value;
		else
			*plain[i].on = true;
		return 0;
	}
	if (flag == 'p')
		capture->interface.promiscuous = false;
	else if (flag == 'U' || flag == FLAG_IMMEDIATE)
		capture->session.flush_policy = MAX(capture->session.flush_policy,
						    flag == 'U' ? FLUSH_PROMPT : FLUSH_IMMEDIATE);
	else if (flag == FLAG_MICRO || flag == FLAG_NANO)
		capture->session.precision = flag == FLAG_NANO ? PRECISION_NANO : PRECISION_MICRO;
	else if (flag == FLAG_ALIGN)
		capture->output.rotation.alignment = ALIGN_LOCAL;
	else if (flag != 'O')
		return 1;
	return 0;
}

static int parse_flag(struct options *options, int flag, const char *typed, struct error *err)
{
	int result;

	options->verbose |= flag == 'v';
	if (listing_take_flag(&options->listing, flag))
		return 0;
	if ((result = parse_source_flag(options, flag, optarg, err)) <= 0 ||
	    (result = parse_output_flag(options, flag, optarg, err)) <= 0 ||
	    (result = parse_report_flag(options, flag, optarg, err)) <= 0 ||
	    (result = parse_action_flag(options, flag)) <= 0 ||
	    (result = parse_plain_flag(options, flag, optarg)) <= 0)
		return result;
	/* What is left is a flag of tcpdump's dissectors: check_options() deals with it. */
	if (*options->dissection_flag && strcmp(typed, "--print") != 0)
		return 0;
	if (flag == FLAG_DISSECTION)
		snprintf(options->dissection_flag, sizeof(options->dissection_flag), "%s", typed);
	else
		snprintf(options->dissection_flag, sizeof(options->dissection_flag), "-%c", flag);
	return 0;
}

static int add_word(struct options *options, enum flag_set command, const char *word,
		    struct error *err)
{
	if (command != FOR_RUN)
		return filter_add_word(&options->filter, word, err);
	if (options->capture.rules_path)
		return fail(err, 0, "an interface follows -i, and filters belong in the rules file",
			    "rcap run takes one rules file, and not '%s' as well", word);
	options->capture.rules_path = word;
	return 0;
}

static int read_window(struct options *options, bool is_live, struct error *err)
{
	struct time_window *window = &options->capture.session.sources.window;
	uint64_t now_ns = clock_utc_ns();

	if (!options->from && !options->to)
		return 0;
	if (is_live)
		return fail(err, 0, "to end a live capture, use --duration",
			    "--from and --to apply only to -r");
	tzset();
	if ((options->from && timestamp_parse(options->from, now_ns, &window->from_ns, err)) ||
	    (options->to && timestamp_parse(options->to, now_ns, &window->to_ns, err)))
		return -1;
	if (options->to && window->to_ns <= window->from_ns)
		return fail(err, 0, "a time of day alone means today; give a date for another day",
			    "the window is empty: --to %s is not after %s", options->to,
			    options->from ? options->from : "the epoch");
	return 0;
}

const char *options_netns(const struct options *options, unsigned interface)
{
	const struct string_list *namespaces = &options->namespaces;

	return namespaces->count ? namespaces->items[namespaces->count > 1 ? interface : 0] : NULL;
}

static int read_namespaces(struct options *options, struct error *err)
{
	unsigned count = options->namespaces.count;

	if (count && options->files.count)
		return fail(err, 0, NULL, "--netns applies only to a live capture");
	if (count > 1 && count != options->interfaces.count)
		return fail(err, 0, "rcap's own namespace is /proc/self/ns/net",
			    "give --netns once for all interfaces, or once for each -i");
	options->capture.interface.netns = options_netns(options, 0);
	return 0;
}

static int parse(struct options *options, enum flag_set command, int argc, char **argv,
		 struct error *err)
{
	bool is_live;
	int flag;

	*options = (struct options){
		.argc = argc,
		.argv = argv,
		.capture.session.sources.snaplen = SNAPLEN_MAX,
		.capture.output.name = "main",
		.capture.interface.promiscuous = true,
	};
	while ((flag = flag_next(command, argc, argv, err)) > 0)
		if (flag == FLAG_WORD ? add_word(options, command, optarg, err)
				      : parse_flag(options, flag, argv[optind - 1], err))
			return -1;
	if (flag < 0)
		return -1;
	while (optind < argc)
		if (add_word(options, command, argv[optind++], err))
			return -1;
	if (options->filter_path) {
		options->ignored_filter = options->filter;
		free(options->filter);
		if (!(options->filter = read_filter_file(options->filter_path, err)) ||
		    string_list_add(&options->texts, options->filter_path, err))
			return -1;
	}
	options->capture.literal_vlan |= options->capture.literal_fragments;
	options->capture.filter = options->filter ? options->filter : "";
	options->capture.files.texts = (const char *const *)options->texts.items;
	options->capture.files.text_count = options->texts.count;
	is_live = !options->files.count && !is_for_fleet(command);
	if (options->capture.flows.count && is_live && command != FOR_FLOWS)
		return fail(err, 0, "to capture one connection, give a filter",
			    "--flow applies only to -r");
	return read_namespaces(options, err) ?: read_window(options, is_live, err);
}

int options_run(enum flag_set command, int argc, char **argv, const char *help,
		int (*run)(struct options *options))
{
	int status = EXIT_SUCCESS;
	struct options options;
	struct error err;

	if (parse(&options, command, argc, argv, &err))
		status = console_error(&err);
	else if (options.action == ACTION_HELP)
		fputs(help, stdout);
	else if (options.action == ACTION_VERSION)
		printf("rcap %s\n%s\n", RCAP_VERSION, pcap_lib_version());
	else
		status = run(&options);
	string_list_free(&options.interfaces);
	string_list_free(&options.namespaces);
	string_list_free(&options.files);
	string_list_free(&options.texts);
	free(options.filter);
	return status;
}
