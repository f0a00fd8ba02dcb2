#include "cli/args/flags.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/spelling.h"
#include "cli/args/arg_hints.h"

#define SEE_HELP "rcap --help lists the flags"
#define COMMAND_FIRST "a command comes first, before its flags; " SEE_HELP
#define LISTING_FLAGS "AbeE:fHKm:M:NStT:uxX#"

/* The leading '-' keeps the filter's words in order, wherever they stand. */
static const char short_flags[] = "-:B:c:C:dDF:G:hi:Ij:JlLnOpqQ:r:s:UvV:w:W:y:z:Z:" LISTING_FLAGS;

static const struct option long_flags[] = {
	{ "absolute-tcp-sequence-numbers", no_argument, NULL, 'S' },
	{ "align", no_argument, NULL, FLAG_ALIGN },
	{ "announce", no_argument, NULL, FLAG_ANNOUNCE },
	{ "backend", required_argument, NULL, FLAG_BACKEND },
	{ "buffer-size", required_argument, NULL, 'B' },
	{ "by", required_argument, NULL, FLAG_BY },
	{ "clickhouse", required_argument, NULL, FLAG_CLICKHOUSE },
	{ "control", required_argument, NULL, FLAG_CONTROL },
	{ "count", no_argument, NULL, FLAG_COUNT },
	{ "cpus", required_argument, NULL, FLAG_CPUS },
	{ "cqe-compression", no_argument, NULL, FLAG_CQE_COMPRESSION },
	{ "csv", no_argument, NULL, FLAG_CSV },
	{ "cutoff", required_argument, NULL, FLAG_CUTOFF },
	{ "decap", required_argument, NULL, FLAG_DECAP },
	{ "dedup", required_argument, NULL, FLAG_DEDUP },
	{ "direction", required_argument, NULL, 'Q' },
	{ "directory", required_argument, NULL, FLAG_DIRECTORY },
	{ "dont-verify-checksums", no_argument, NULL, 'K' },
	{ "duration", required_argument, NULL, FLAG_DURATION },
	{ "fail-on-loss", no_argument, NULL, FLAG_FAIL_ON_LOSS },
	{ "flow", required_argument, NULL, FLAG_FLOW },
	{ "format", required_argument, NULL, FLAG_FORMAT },
	{ "from", required_argument, NULL, FLAG_FROM },
	{ "help", no_argument, NULL, 'h' },
	{ "html", required_argument, NULL, FLAG_HTML },
	{ "immediate-mode", no_argument, NULL, FLAG_IMMEDIATE },
	{ "index", no_argument, NULL, FLAG_INDEX },
	{ "interface", required_argument, NULL, 'i' },
	{ "json", no_argument, NULL, FLAG_JSON },
	{ "keep", required_argument, NULL, FLAG_KEEP },
	{ "link-speed", required_argument, NULL, FLAG_LINK_SPEED },
	{ "linktype", required_argument, NULL, 'y' },
	{ "list-data-link-types", no_argument, NULL, 'L' },
	{ "list-interfaces", no_argument, NULL, 'D' },
	{ "list-time-stamp-types", no_argument, NULL, 'J' },
	{ "literal", no_argument, NULL, FLAG_LITERAL },
	{ "literal-vlan", no_argument, NULL, FLAG_LITERAL_VLAN },
	{ "max-size", required_argument, NULL, FLAG_MAX_SIZE },
	{ "micro", no_argument, NULL, FLAG_MICRO },
	{ "monitor-mode", no_argument, NULL, 'I' },
	{ "nano", no_argument, NULL, FLAG_NANO },
	{ "netns", required_argument, NULL, FLAG_NETNS },
	{ "no-end-padding", no_argument, NULL, FLAG_NO_END_PADDING },
	{ "no-optimize", no_argument, NULL, 'O' },
	{ "no-promiscuous-mode", no_argument, NULL, 'p' },
	{ "no-relaxed-ordering", no_argument, NULL, FLAG_NO_RELAXED_ORDERING },
	{ "number", no_argument, NULL, '#' },
	{ "packet-buffered", no_argument, NULL, 'U' },
	{ "per-queue", no_argument, NULL, FLAG_PER_QUEUE },
	{ "print", no_argument, NULL, FLAG_DISSECTION },
	{ "queues", required_argument, NULL, FLAG_QUEUES },
	{ "relinquish-privileges", required_argument, NULL, 'Z' },
	{ "snapshot-length", required_argument, NULL, 's' },
	{ "stats", required_argument, NULL, FLAG_STATS },
	{ "store", required_argument, NULL, FLAG_STORE },
	{ "stripe", required_argument, NULL, FLAG_STRIPE },
	{ "tap", required_argument, NULL, FLAG_TAP },
	{ "time-stamp-precision", required_argument, NULL, FLAG_PRECISION },
	{ "time-stamp-type", required_argument, NULL, 'j' },
	{ "to", required_argument, NULL, FLAG_TO },
	{ "top", required_argument, NULL, FLAG_TOP },
	{ "version", no_argument, NULL, FLAG_VERSION },
	{ "wait", no_argument, NULL, FLAG_WAIT },
	{ "watch", no_argument, NULL, FLAG_WATCH },
	{ 0 },
};

bool flag_is_about_files(int flag)
{
	return flag == 'C' || flag == 'G' || flag == 'W' || flag == 'z' || flag == FLAG_ALIGN ||
	       flag == FLAG_ANNOUNCE || flag == FLAG_FORMAT || flag == FLAG_INDEX ||
	       flag == FLAG_KEEP || flag == FLAG_MAX_SIZE || flag == FLAG_PER_QUEUE ||
	       flag == FLAG_STRIPE;
}

static bool is_for_run_alone(int flag)
{
	return flag == FLAG_CONTROL || flag == FLAG_DIRECTORY || flag == FLAG_WAIT;
}

/* The flags about the filter, the output and the listing, which `rcap run` does not take. */
static bool is_for_capture_alone(int flag)
{
	if (flag < FLAG_ALIGN)
		return !strchr(":?BhijnpqQrUVZ", flag);
	return flag == FLAG_COUNT || flag == FLAG_CUTOFF || flag == FLAG_DISSECTION ||
	       flag_is_about_files(flag);
}

static bool is_for_rdma_alone(int flag)
{
	return flag == FLAG_HTML || flag == FLAG_LINK_SPEED;
}

/* For a flag that shapes a report, the commands that take it; or NULL. */
static const char *reports_with(int flag)
{
	if (flag == FLAG_BY || flag == FLAG_CSV || flag == FLAG_TOP)
		return "rcap flows";
	if (flag == FLAG_JSON)
		return "rcap rdma and rcap flows";
	if (flag == FLAG_WATCH)
		return "rcap rdma and rcap status";
	if (flag == FLAG_CLICKHOUSE || flag == FLAG_STORE)
		return "rcap fleet";
	return is_for_rdma_alone(flag) ? "rcap rdma" : NULL;
}

/* The flags that name an interface or a file to read, or that only a live capture heeds. */
static bool is_about_local_sources(int flag)
{
	if (flag < FLAG_ALIGN)
		return strchr("BDiIjJLprVy", flag);
	return flag == FLAG_BACKEND || flag == FLAG_CQE_COMPRESSION || flag == FLAG_NETNS ||
	       flag == FLAG_NO_END_PADDING || flag == FLAG_NO_RELAXED_ORDERING || flag == FLAG_TAP;
}

static bool local_flag_suits(enum flag_set command, int flag)
{
	if (flag == FLAG_CLICKHOUSE || flag == FLAG_STORE)
		return false;
	if (flag == FLAG_JSON)
		return command == FOR_RDMA || command == FOR_FLOWS;
	if (flag == FLAG_WATCH)
		return command == FOR_RDMA;
	if (reports_with(flag))
		return command == (is_for_rdma_alone(flag) ? FOR_RDMA : FOR_FLOWS);
	if (command == FOR_RUN)
		return !is_for_capture_alone(flag) && flag != FLAG_FLOW;
	if (command != FOR_CAPTURE && is_for_capture_alone(flag))
		return flag == 'c' || flag == 'F' || flag == 'y' ||
		       (flag == 's' && command == FOR_RDMA);
	return !is_for_run_alone(flag);
}

static bool flag_suits(enum flag_set command, int flag)
{
	if (!is_for_fleet(command))
		return local_flag_suits(command, flag);
	if (flag == FLAG_CLICKHOUSE || flag == FLAG_STORE)
		return flag == FLAG_CLICKHOUSE || command == FOR_FLEET_FETCH;
	return !is_about_local_sources(flag) &&
	       local_flag_suits(command == FOR_FLEET_FLOWS ? FOR_FLOWS : FOR_CAPTURE, flag);
}

static int check_suits(enum flag_set command, int flag, const char *long_name, struct error *err)
{
	char name[40] = { '-', (char)flag };

	if (flag_suits(command, flag))
		return 0;
	if (long_name)
		snprintf(name, sizeof(name), "--%s", long_name);
	if (is_for_fleet(command))
		return fail(err, 0, "man rcap-fleet lists the flags",
			    "%s does not apply to rcap fleet %s", name,
			    command == FOR_FLEET_FLOWS ? "flows" : "fetch");
	if (reports_with(flag))
		return fail(err, 0, COMMAND_FIRST, "%s is for %s", name, reports_with(flag));
	if (command == FOR_FLOWS)
		return fail(err, 0, "rcap flows --help shows its use",
			    "%s does not apply to rcap flows", name);
	if (command == FOR_RDMA)
		return fail(err, 0, "rcap rdma --help shows its use",
			    "%s does not apply to rcap rdma", name);
	if (command == FOR_RUN)
		return fail(err, 0,
			    "the rules file has the filters and the outputs: man rcap.rules",
			    "%s does not apply to rcap run", name);
	return fail(err, 0, COMMAND_FIRST, "%s is for rcap run", name);
}

static int refuse_long_flag(const char *typed, struct error *err)
{
	const char *name = typed + strspn(typed, "-");
	struct spelling spelling = { .typed = name, .typed_bytes = strcspn(name, "=") };

	for (const struct option *known = long_flags; known->name; known++)
		spelling_offer(&spelling, known->name);
	if (!spelling.nearest)
		return fail(err, 0, SEE_HELP, "unknown or ambiguous flag %s", typed);
	return fail(err, 0, SEE_HELP, "unknown flag %s; did you mean --%s?", typed,
		    spelling.nearest);
}

/* A long flag typed with one dash, which getopt would read as letters. -help works as -h. */
static bool lacks_a_dash(const char *typed)
{
	for (const struct option *known = long_flags; known->name; known++)
		if (*typed == '-' && !strcmp(typed + 1, known->name))
			return known->val != 'h';
	return false;
}

static int check_syntax(int flag, const char *typed, struct error *err)
{
	bool is_long = !strncmp(typed, "--", 2);

	if (flag == ':')
		return fail(err, 0, SEE_HELP, "%s needs a value", typed);
	if (flag == '?' && is_long && optopt && strchr(typed, '=') &&
	    (optopt >= FLAG_ALIGN || strchr(short_flags, optopt)))
		return fail(err, 0, SEE_HELP, "%.*s takes no value", (int)strcspn(typed, "="),
			    typed);
	if (flag == '?' && !optopt)
		return refuse_long_flag(typed, err);
	if (flag == '?')
		return fail(err, 0, SEE_HELP, "unknown flag -%c", optopt);
	return flag == 'i' || flag == 'r' || flag == 'w' ? check_name_value(flag, optarg, err) : 0;
}

int flag_next(enum flag_set command, int argc, char **argv, struct error *err)
{
	int entry = -1, flag;

	if (optind < argc && lacks_a_dash(argv[optind]))
		return refuse_long_flag(argv[optind], err);
	flag = getopt_long(argc, argv, short_flags, long_flags, &entry);
	if (flag == -1)
		return FLAGS_END;
	if (flag != FLAG_WORD &&
	    (check_suits(command, flag, entry < 0 ? NULL : long_flags[entry].name, err) ||
	     check_syntax(flag, argv[optind - 1], err)))
		return -1;
	return flag;
}
