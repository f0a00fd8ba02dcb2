/* Makes one call of the S3 client for test_s3.py, and prints what came of it. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "capture/file/directory.h"
#include "fleet/http/http.h"
#include "fleet/s3/input.h"
#include "fleet/s3/s3.h"
#include "format/index/search.h"

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 10);
}

/* URL FILE */
static int put(char **args, struct error *err)
{
	return s3_put_file(args[0], open(args[1], O_RDONLY),
			   &(struct s3_upload_options){ .part_bytes = 5 * MIB }, err);
}

/* URL... Each gets its own name as its contents. */
static int put_names(char **args, struct error *err)
{
	int result = 0;

	for (; !result && *args; args++) {
		int fd = memfd_create("name", 0);

		dprintf(fd, "%s", *args);
		result = s3_put_file(*args, fd, NULL, err);
		close(fd);
	}
	return result;
}

static int head(char **args, struct error *err)
{
	struct s3_object object;

	if (s3_head(args[0], &object, err))
		return -1;
	printf("%" PRIu64 " %" PRIu64 "\n", object.size_bytes, object.modified_ns);
	return 0;
}

/* URL (OFFSET BYTES)... */
static int get(char **args, struct error *err)
{
	struct s3_object object = { 0 };
	static char data[16 * MIB];

	for (char **range = args + 1; *range; range += 2) {
		ssize_t got =
			s3_get(args[0], &object, data, number(range[1]), number(range[0]), err);

		if (got < 0)
			return -1;
		fwrite(data, 1, (size_t)got, stdout);
	}
	return 0;
}

static int remove_object(char **args, struct error *err)
{
	return s3_delete(args[0], err);
}

static int abort_uploads(char **args, struct error *err)
{
	return s3_abort_uploads(args[0], err);
}

static int print_url(void *context, const char *url, const struct s3_object *object,
		     struct error *err)
{
	(void)context, (void)object, (void)err;
	puts(url);
	return 0;
}

/* PREFIX [AFTER] */
static int list(char **args, struct error *err)
{
	return s3_list(
		&(struct s3_listing){ .prefix = args[0], .after = args[1], .visit = print_url },
		err);
}

static int walk(char **args, struct error *err)
{
	struct file_list files = { 0 };
	int result = directory_list(&files, args[0], err);

	for (size_t i = 0; i < files.count; i++)
		puts(files.files[i].path);
	file_list_free(&files);
	return result;
}

/* URL... Prints why each cannot be opened. */
static int open_each(char **args, struct error *err)
{
	for (; *args; args++) {
		struct input input;

		if (input_open(&input, *args, INPUT_FRUGAL, err))
			printf("%d %s\n", err->code, err->what);
		input_close(&input);
	}
	return 0;
}

static int print_excerpt(struct reader *reader, const struct index_query *query, struct error *err)
{
	struct excerpt excerpt = { 0 };
	enum read_result result;
	struct batch batch;

	puts(index_state_text(excerpt_narrow(&excerpt, &reader->input, query)));
	while ((result = excerpt_read(&excerpt, reader, &batch, err)) == READ_MORE)
		for (unsigned i = 0; i < batch.count; i++)
			printf("%" PRIu64 " %u\n", batch.packets[i].time_ns,
			       batch.packets[i].caplen);
	excerpt_destroy(&excerpt);
	return result == READ_FAILED ? -1 : input_verify(&reader->input, UINT64_MAX, err);
}

/* NAME PORT fast|frugal. Prints the index's state, and the packets of the blocks that it names. */
static int search(char **args, struct error *err)
{
	static struct link_table links;
	uint16_t port = (uint16_t)number(args[1]);
	struct index_query query = { .link_kinds = link_kind_bit(LINK_ETHERNET) };
	struct query_term term = { .family_row = ROW_IPV4,
				   .ports = { { port, port }, { 0, UINT16_MAX } },
				   .protocol = { 0, UINT8_MAX },
				   .ethertype = { 0, UINT16_MAX } };
	struct reader reader;
	int result;

	if (index_query_add(&query, &term))
		abort();
	result = reader_open(&reader, args[0], strcmp(args[2], "fast") ? INPUT_FRUGAL : INPUT_FAST,
			     &links, err)
			 ?: print_excerpt(&reader, &query, err);
	reader_close(&reader);
	index_query_destroy(&query);
	return result;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int (*run)(char **args, struct error *err);
	} calls[] = { { "put", put },
		      { "put-names", put_names },
		      { "head", head },
		      { "get", get },
		      { "delete", remove_object },
		      { "abort", abort_uploads },
		      { "list", list },
		      { "walk", walk },
		      { "open", open_each },
		      { "search", search } };
	struct error err = { .what = "no such call" };
	int result = -1;

	if (argc < 3 || http_start(&err))
		return 2;
	s3_input_start();
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		if (!strcmp(argv[1], calls[i].name))
			result = calls[i].run(argv + 2, &err);
	s3_input_stop();
	http_stop();
	fprintf(stderr, "%d\n", result ? err.code : 0);
	if (result)
		fprintf(stderr, "%s\n%s\n", err.what, err.remedy ?: "");
	return !!result;
}
