#include "tests/fuzz/support/fuzz.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *folder;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t count)
{
	fuzz_one((struct bytes){ data, count });
	return 0;
}

struct bytes take_bytes(struct bytes *input, size_t count)
{
	struct bytes front = { input->data, MIN(count, input->count) };

	input->data += front.count;
	input->count -= front.count;
	return front;
}

uint64_t take_number(struct bytes *input, size_t count)
{
	struct bytes digits = take_bytes(input, count);
	uint64_t number = 0;

	while (digits.count)
		number = number << 8 | digits.data[--digits.count];
	return number;
}

struct bytes take_piece(struct bytes *input)
{
	const uint8_t *end = memmem(input->data, input->count, PIECE_END, strlen(PIECE_END));
	struct bytes piece = take_bytes(input, end ? (size_t)(end - input->data) : input->count);

	take_bytes(input, strlen(PIECE_END));
	return piece;
}

char *take_text(struct bytes *input)
{
	struct bytes piece = take_piece(input);
	char *text = strndup((const char *)piece.data, piece.count);

	require(text);
	return text;
}

void report_finding(const char *file, int line, const char *claim)
{
	fprintf(stderr, "%s:%d: not true: %s\n", file, line, claim);
	abort();
}

bool is_explained(struct error *err)
{
	bool explained = *err->what;

	*err->what = '\0';
	return explained;
}

static void remove_folder(void)
{
	DIR *directory = opendir(folder);

	if (!directory)
		return;
	for (struct dirent *entry; (entry = readdir(directory));)
		unlinkat(dirfd(directory), entry->d_name, 0);
	closedir(directory);
	rmdir(folder);
}

const char *scratch_path(char path[PATH_MAX], const char *name)
{
	if (!folder) {
		require(asprintf(&folder, "%s/rcap-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp") > 0);
		require(mkdtemp(folder) && !atexit(remove_folder));
	}
	require(snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX);
	return path;
}

/* Not O_TRUNC, after which some file systems sync. */
void scratch_write(const char *path, struct bytes contents)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	require(fd >= 0 && write(fd, contents.data, contents.count) == (ssize_t)contents.count);
	require(!ftruncate(fd, (off_t)contents.count) && !close(fd));
}

uint8_t *scratch_read(const char *path, size_t *count)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
	uint8_t *data = size < 0 ? NULL : malloc(size ?: 1);

	require(data && pread(fd, data, size, 0) == size && !close(fd));
	*count = size;
	return data;
}
