#include "cli/rdma/html/markup.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/hex.h"

void html_text(FILE *out, const char *text)
{
	for (; *text; text++) {
		if (strchr("<>&\"'", *text))
			fprintf(out, "&#%d;", *text);
		else
			fputc((unsigned char)*text < ' ' ? ' ' : *text, out);
	}
}

void html_between(FILE *out, const char *before, const char *text, const char *after)
{
	fputs(before, out);
	html_text(out, text);
	fputs(after, out);
}

const char *html_count(double count, char text[CELL_MAX])
{
	char digits[CELL_MAX / 2], *at = text;

	snprintf(digits, sizeof(digits), "%.0f", count);
	for (size_t i = 0, length = strlen(digits); i < length; i++) {
		if (i && (length - i) % 3 == 0)
			*at++ = ',';
		*at++ = digits[i];
	}
	*at = '\0';
	return text;
}

const char *html_address_key(const char *address, char key[ADDRESS_KEY_MAX])
{
	uint8_t bytes[sizeof(struct in6_addr)];
	bool is_ipv4 = inet_pton(AF_INET, address, bytes) == 1;

	if (!is_ipv4 && inet_pton(AF_INET6, address, bytes) != 1) {
		/* A LID, where the longer number is the greater. */
		snprintf(key, ADDRESS_KEY_MAX, "x%*s", RDMA_ADDRESS_TEXT_MAX, address);
		return key;
	}
	*key = is_ipv4 ? '4' : '6';
	hex_format(key + 1, bytes, is_ipv4 ? sizeof(struct in_addr) : sizeof(bytes));
	return key;
}
