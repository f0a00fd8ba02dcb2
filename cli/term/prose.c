#include "cli/term/prose.h"

#include <stdio.h>
#include <string.h>

void print_wrapped(const char *text, int indent)
{
	int column = indent;

	while (*(text += strspn(text, " "))) {
		int length = (int)strcspn(text, " ");

		if (column > indent && column + 1 + length > REPORT_COLUMNS)
			column = printf("\n%*s", indent, "") - 1;
		column += printf("%s%.*s", column > indent ? " " : "", length, text);
		text += length;
	}
	putchar('\n');
}
