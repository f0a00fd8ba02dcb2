/* Stands in for libFuzzer's main(): runs a target once on each file, and names it first. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/fuzz/support/fuzz.h"

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		uint8_t *data;
		size_t count;

		fprintf(stderr, "%s\n", argv[i]);
		data = scratch_read(argv[i], &count);
		LLVMFuzzerTestOneInput(data, count);
		free(data);
	}
	return argc > 1 ? 0 : 2;
}
