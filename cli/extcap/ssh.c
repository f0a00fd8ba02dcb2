#include "cli/extcap/ssh.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "steer/filter/filter.h"

#define VARIABLE "SSH_CONNECTION"

enum { CONNECTION_FILTER_MAX = 128 };

/* The variable holds the client's address and port, and then the server's. */
static bool describe(char connection[CONNECTION_FILTER_MAX], const char *value)
{
	char client[64], ports[2][6];

	if (sscanf(value, "%63s %5[0-9] %*s %5[0-9]", client, ports[0], ports[1]) != 3)
		return false;
	client[strcspn(client, "%")] = '\0';
	snprintf(connection, CONNECTION_FILTER_MAX, "(host %s and tcp port %s and tcp port %s)",
		 client, ports[0], ports[1]);
	return true;
}

/* sudo hides the variable. But sshd starts each command in a session, whose leader still has it. */
static bool describe_from_session(char connection[CONNECTION_FILTER_MAX])
{
	char path[sizeof("/proc/-2147483648/environ")], *entry = NULL;
	bool found = false;
	size_t room = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/environ", getsid(0));
	if (!(file = fopen(path, "re")))
		return false;
	while (!found && getdelim(&entry, &room, '\0', file) > 0)
		found = !strncmp(entry, VARIABLE "=", strlen(VARIABLE "=")) &&
			describe(connection, entry + strlen(VARIABLE "="));
	free(entry);
	fclose(file);
	return found;
}

char *ssh_filter_out(const char *filter, struct error *err)
{
	char connection[CONNECTION_FILTER_MAX], *text;
	int bytes;

	if (!describe(connection, getenv(VARIABLE) ?: "") && !describe_from_session(connection)) {
		fail(err, 0, "pass " VARIABLE " on to rcap, as with env_keep in sudoers",
		     "cannot tell which ssh connection to leave out of the capture");
		return NULL;
	}
	if (!filter || filter_text_is_empty(filter))
		bytes = asprintf(&text, "not %s", connection);
	else if (strstr(filter, "vlan")) /* only what follows that word looks behind the tag */
		bytes = asprintf(&text, "not %s and (%s) and not %s", connection, filter,
				 connection);
	else
		bytes = asprintf(&text, "not %s and (%s)", connection, filter);
	if (bytes >= 0)
		return text;
	fail(err, errno, NULL, "cannot allocate the filter");
	return NULL;
}
