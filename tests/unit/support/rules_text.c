#include "tests/unit/support/rules_text.h"

#include <dirent.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/output/kind.h"

#include <cmocka.h>

int rules_text_open(void **state)
{
	struct rules_text *files = malloc(sizeof(*files));

	if (!(*state = files))
		return -1;
	*files = (struct rules_text){ .directory = "/tmp/rcap-rules-XXXXXX" };
	return mkdtemp(files->directory) ? 0 : -1;
}

static void forget(struct rules_text *files)
{
	rules_free(files->rules);
	diagnostics_free(&files->diagnostics);
}

int rules_text_close(void **state)
{
	struct rules_text *files = *state;
	DIR *directory = opendir(files->directory);
	int result;

	if (!directory)
		return -1;
	for (struct dirent *entry; (entry = readdir(directory));)
		unlinkat(dirfd(directory), entry->d_name, 0);
	closedir(directory);
	result = rmdir(files->directory);
	forget(files);
	free(files);
	return result;
}

void rules_text_write(const struct rules_text *files, const char *name, const void *bytes,
		      size_t count)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", files->directory, name);
	/* Some file systems sync a file that is rewritten in place. */
	unlink(path);
	file = fopen(path, "we");
	assert_non_null(file);
	assert_int_equal(fwrite(bytes, 1, count, file), count);
	assert_int_equal(fclose(file), 0);
}

const struct rules *rules_text_read_file(struct rules_text *files)
{
	char path[PATH_MAX];

	forget(files);
	snprintf(path, sizeof(path), "%s/test.rules", files->directory);
	return files->rules = rules_from_file(path, output_syntaxes, &files->diagnostics);
}

const struct rules *rules_text_read(struct rules_text *files, const char *text)
{
	rules_text_write(files, "test.rules", text, strlen(text));
	return rules_text_read_file(files);
}

const struct rules *rules_text_read_clean(struct rules_text *files, const char *text)
{
	rules_text_read(files, text);
	if (files->diagnostics.text)
		fail_msg("%s", files->diagnostics.text);
	assert_non_null(files->rules);
	return files->rules;
}

void rules_text_expect(const struct rules_text *files, const char *text)
{
	if (!files->diagnostics.text || !strstr(files->diagnostics.text, text))
		fail_msg("expected \"%s\" in:\n%s", text, files->diagnostics.text ?: "nothing");
}
