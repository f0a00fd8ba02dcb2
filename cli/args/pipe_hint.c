/*
 * Builds `rcap -U -w - ... | tee FILE | tcpdump -n -r - ...` from what the user typed. It reads the
 * arguments once for each part of that pipe, and picks out the flags that belong there.
 */
#include "cli/args/pipe_hint.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/escape.h"
#include "cli/args/flags.h"

/* Where a flag or a word goes: to rcap, to tcpdump, to tee, or nowhere (the last two). */
enum use { USE_CAPTURE, USE_PRINT, USE_PATH, USE_FILES, USE_NONE };

struct arguments {
	int count;
	char **words;
};

static bool is_letter_of(int flag, const char *letters)
{
	return flag <= CHAR_MAX && strchr(letters, flag);
}

static enum use use_of(int flag)
{
	if (flag == 'w')
		return USE_PATH;
	if (flag_is_about_files(flag))
		return USE_FILES;
	/* Every hint has -n and -U, and tcpdump refuses -f beside -r. */
	if (is_letter_of(flag, "fnU"))
		return USE_NONE;
	/* These would write into the pipe. */
	if (flag == FLAG_COUNT || (flag == FLAG_STATS && optarg && !strcmp(optarg, "-")))
		return USE_NONE;
	if (flag == FLAG_DISSECTION || is_letter_of(flag, "AbeEHKlmMNqStTuvxX#"))
		return USE_PRINT;
	return USE_CAPTURE;
}

static void print_word(FILE *out, const char *word)
{
	fputc(' ', out);
	escape_print_for_shell(out, word);
}

/* Letters that were typed together come apart, since they may differ in use. */
static void print_flag(FILE *out, int flag, char *const *typed, char *const *end)
{
	if (flag == FLAG_WORD || !strncmp(*typed, "--", 2)) {
		while (typed < end)
			print_word(out, *typed++);
		return;
	}
	print_word(out, (char[]){ '-', (char)flag, '\0' });
	if (optarg)
		print_word(out, optarg);
}

/* Prints those of one use, if there is a stream. Returns the last one's value, or else NULL. */
static const char *select_use(FILE *out, const struct arguments *arguments, enum use use)
{
	char **words = arguments->words;
	const char *last = NULL;
	struct error err;
	int flag;

	optind = 0; /* getopt starts afresh */
	for (int at = 1; (flag = flag_next(FOR_CAPTURE, arguments->count, words, &err)) > 0;
	     at = optind) {
		if (use_of(flag) != use)
			continue;
		last = optarg ? optarg : "";
		if (out)
			print_flag(out, flag, words + at, words + optind);
	}
	if (out && use == USE_CAPTURE && optind < arguments->count)
		for (int at = optind - 1; at < arguments->count; at++) /* "--" and what follows */
			print_word(out, words[at]);
	return last;
}

/* tee can keep the stream, but it cannot rotate, index or compress it. */
static const char *find_path_for_tee(const struct arguments *arguments)
{
	const char *path = select_use(NULL, arguments, USE_PATH);
	const char *suffix = path ? strrchr(path, '.') : NULL;

	if (!path || *path == '-' || select_use(NULL, arguments, USE_FILES) ||
	    (suffix && !strcasecmp(suffix, ".zst")))
		return NULL;
	return path;
}

static void print_hint(FILE *out, const struct arguments *arguments)
{
	const char *path = find_path_for_tee(arguments);
	const char *sudo = !geteuid() && getenv("SUDO_UID") ? "sudo " : "";

	fputs(sudo, out);
	escape_print_for_shell(out, arguments->words[0]);
	fputs(" -U -w -", out);
	if (path && strcasestr(path, ".pcapng"))
		fputs(" --format pcapng", out);
	select_use(out, arguments, USE_CAPTURE);
	if (path) {
		fprintf(out, " | %stee", sudo);
		print_word(out, path);
	}
	fputs(" | tcpdump -n -r -", out);
	select_use(out, arguments, USE_PRINT);
}

int refuse_with_pipe(const char *flag, int argc, char **argv, struct error *err)
{
	static char *hint; /* an error only borrows its remedy */
	const struct arguments arguments = { argc, argv };
	bool drops_files = select_use(NULL, &arguments, USE_PATH) && !find_path_for_tee(&arguments);
	size_t bytes;
	FILE *out;

	free(hint);
	hint = NULL;
	if ((out = open_memstream(&hint, &bytes))) {
		print_hint(out, &arguments);
		fclose(out);
	}
	return fail(err, 0, hint,
		    "%s is for dissecting packets, which rcap leaves to tcpdump%s:", flag,
		    drops_files ? "; this lists them, and writes no file" : "");
}
