#include "cli/term/journal.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The journal has the program's name already. */
#define OWN_NAME "rcap: "

/*
 * $JOURNAL_STREAM has the device and inode (systemd.exec(5)). They must be compared, since children
 * whose standard error leads elsewhere inherit the variable.
 */
bool journal_is_stderr(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat status;
	char own[48];

	if (!stream || fstat(STDERR_FILENO, &status))
		return false;
	snprintf(own, sizeof(own), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
	return !strcmp(stream, own);
}

void journal_print(enum priority priority, const char *text)
{
	while (*text) {
		size_t bytes;

		if (!strncmp(text, OWN_NAME, strlen(OWN_NAME)))
			text += strlen(OWN_NAME);
		bytes = strcspn(text, "\n");
		fprintf(stderr, "<%d>%.*s\n", priority, (int)bytes, text);
		text += bytes + (text[bytes] == '\n');
	}
}
