#include "cli/args/arg_hints.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/net/link.h"
#include "cli/commands.h"
#include "cli/term/console.h"
#include "steer/filter/filter.h"
#include "steer/filter/keywords.h"
#include "steer/filter/syntax_hint.h"

static bool has_syntax_error(const char *text)
{
	struct error err;
	struct filter *filter =
		filter_compile(text, &(struct filter_options){ .linktype = LINK_ETHERNET }, &err);
	bool refused = !filter && err.kind == ERROR_FILTER_SYNTAX;

	filter_free(filter);
	return refused;
}

static int refuse_command(const char *word, struct error *err)
{
	struct spelling spelling = { .typed = word, .typed_bytes = strlen(word) };

	for (unsigned i = 0; command_name(i); i++)
		spelling_offer(&spelling, command_name(i));
	if (spelling.nearest && !strcmp(spelling.nearest, word))
		return fail(err, 0, "a command comes first, before its flags",
			    "'%s' is a command, not part of a filter", word);
	if (spelling.nearest)
		return fail(err, 0, "rcap --help lists the commands",
			    "'%s' is no command or filter; %s", word,
			    spelling_advice(&spelling, ""));
	if (!strcmp(word, "help") || !strcmp(word, "version"))
		return fail(err, 0, NULL, "'%s' is no command or filter; did you mean --%s?", word,
			    word);
	if (!strcmp(word, "start") || !strcmp(word, "stop") || !strcmp(word, "restart"))
		return fail(err, 0, "rcap --help lists the commands",
			    "'%s' is no command or filter; for the service, use systemctl %s rcap",
			    word, word);
	return 0;
}

static int refuse_word(const char *word, struct error *err)
{
	if (if_nametoindex(word))
		return fail(err, 0, "put -i before it",
			    "'%s' is an interface, not part of a filter", word);
	if (!fnmatch("*.rules", word, 0))
		return fail(err, 0, "give it to rcap run, rcap check or rcap explain --rules",
			    "'%s' is a rules file, not part of a filter", word);
	if (refuse_command(word, err))
		return -1;
	if (!fnmatch("*.pcap*", word, 0) || !access(word, F_OK))
		return fail(err, 0,
			    "put -r before each file to read, or before their directory, and -w "
			    "before one to write",
			    "'%s' is a file, not part of a filter", word);
	if (!fnmatch("[0-2][0-9]:[0-5][0-9]*", word, 0) && strlen(word) <= strlen("00:00:00Z"))
		return fail(err, 0, "quote a date with its time: --from '2026-01-02 14:05'",
			    "'%s' is a time, not part of a filter", word);
	return 0;
}

int check_filter_words(const char *filter, struct error *err)
{
	struct syntax_hint hint = syntax_hint_find((struct token){ filter, strlen(filter) });
	const char *start = hint.word.text;
	char word[PATH_MAX];

	if (!hint.word.length)
		return 0;
	while (start > filter && !strchr(FILTER_BLANKS, start[-1]))
		start--;
	snprintf(word, sizeof(word), "%.*s", (int)strcspn(start, FILTER_BLANKS), start);
	if (!refuse_word(word, err))
		return 0;
	/* The hint is only a guess. The word may be a valid host name, so libpcap decides. */
	return has_syntax_error(filter) ? -1 : 0;
}

int check_name_value(int flag, const char *value, struct error *err)
{
	size_t bytes = strlen(value);

	if (value[0] == '-' && (isalpha((unsigned char)value[1]) || value[1] == '-') &&
	    !strpbrk(value, "./"))
		return fail(err, 0,
			    flag == 'i' ? NULL : "for a file of that name, put ./ before it",
			    "-%c needs a name, and %s is a flag", flag, value);
	if (bytes && value[bytes - 1] == '\r')
		return fail(err, 0, "save the script with Unix line ends",
			    "the name after -%c ends in a carriage return", flag);
	return 0;
}

void warn_if_filter(const char *path)
{
	if (is_filter_keyword(path, strcspn(path, " ")))
		console_warn("'%s' follows -w, so it names the file and is no filter", path);
}
