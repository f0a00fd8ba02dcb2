#include "format/foreign.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/escape.h"
#include "format/flow/line.h"
#include "format/index/index.h"
#include "format/pcap/pcap.h"

#define MAGIC(bytes) bytes, sizeof(bytes) - 1
#define TO_RCAP " | rcap -r -"
#define PACKED "?(.@(gz|zst|xz|bz2|lz4|lz|lzma|lzo|Z|br|zip|7z))"

struct signature {
	const char *magic;
	size_t bytes, at;
	const char *what;
	const char *before, *after; /* the command, around the file's name */
};

static const struct signature signatures[] = {
	{ MAGIC("\3757zXZ\0"), 0, "compressed by xz", "xz -dc", TO_RCAP },
	{ MAGIC("\x5d\0\0"), 0, "compressed by lzma", "xz -dc", TO_RCAP },
	{ MAGIC("1AY&SY"), 4, "compressed by bzip2", "bzip2 -dc", TO_RCAP },
	{ MAGIC("\x04\x22\x4d\x18"), 0, "compressed by lz4", "lz4 -dc", TO_RCAP },
	{ MAGIC("\x02\x21\x4c\x18"), 0, "compressed by lz4", "lz4 -dc", TO_RCAP },
	{ MAGIC("LZIP\1"), 0, "compressed by lzip", "lzip -dc", TO_RCAP },
	{ MAGIC("\x89LZO\0"), 0, "compressed by lzop", "lzop -dc", TO_RCAP },
	{ MAGIC("\x1f\x9d"), 0, "packed by compress", "gzip -dc", TO_RCAP },
	{ MAGIC("\x1f\x8b"), 0, "compressed twice", "zstd -dc", TO_RCAP },
	{ MAGIC("\x28\xb5\x2f\xfd"), 0, "compressed twice", "zstd -dc", TO_RCAP },
	{ MAGIC("ustar\0"), 257, "a tar archive", "tar -xf", "" },
	{ MAGIC("ustar  \0"), 257, "a tar archive", "tar -xf", "" },
	{ MAGIC("PK\3\4"), 0, "a zip archive", "unzip", "" },
	{ MAGIC("7z\xbc\xaf\x27\x1c"), 0, "a 7-Zip archive", "7z x", "" },
	{ MAGIC("Rar!\x1a\7"), 0, "a RAR archive", "unrar x", "" },
	{ MAGIC("snoop\0\0\0"), 0, "a snoop capture", "editcap", " -" TO_RCAP },
	{ MAGIC("btsnoop\0"), 0, "a btsnoop capture", "editcap", " -" TO_RCAP },
	{ MAGIC("GMBU"), 0, "a Network Monitor capture", "editcap", " -" TO_RCAP },
	{ MAGIC("RTSS"), 0, "a Network Monitor capture", "editcap", " -" TO_RCAP },
	{ MAGIC("XCP\0"), 0, "a Sniffer capture", "editcap", " -" TO_RCAP },
	{ MAGIC("TRSNIFF data"), 0, "a Sniffer capture", "editcap", " -" TO_RCAP },
	{ MAGIC("\177ver"), 0, "an OmniPeek capture", "editcap", " -" TO_RCAP },
	{ MAGIC("ObserverPktBuffer"), 0, "an Observer capture", "editcap", " -" TO_RCAP },
	{ MAGIC("iptrace "), 0, "an iptrace capture", "editcap", " -" TO_RCAP },
	{ MAGIC("\5VNF"), 0, "a Visual Networks capture", "editcap", " -" TO_RCAP },
	{ MAGIC("\xaa\xaa\xaa\xaa"), 0, "a 5View capture", "editcap", " -" TO_RCAP },
};

static bool is_named(const char *path, const char *pattern)
{
	return !fnmatch(pattern, path, FNM_EXTMATCH | FNM_CASEFOLD);
}

bool is_named_like_text(const char *path)
{
	return is_named(path, "*.@(txt|md|log|csv|json|jsonl|html)?([.-]+([0-9]))" PACKED);
}

bool is_named_like_flow_file(const char *path)
{
	return strstr(path, ".jsonl") &&
	       is_named(path, "*-+([0-9])T+([0-9])Z-+([0-9])?(-q+([0-9])).jsonl" PACKED
			      "?(.@(part|json|damaged|mending))");
}

/* macOS keeps a file's attributes in another, whose name begins with "._". */
static bool is_named_like_capture(const char *path)
{
	return is_named(path, "*.@(pcap|pcapng|cap|ntar|erf|etl)?(?(.)+([0-9]))" PACKED
			      "?(.@(part|gpg|age|enc))") &&
	       !is_named(path, "*/._*");
}

static bool has_index(const char *path)
{
	char index[PATH_MAX];

	return index_path(index, path) && input_exists(index);
}

static bool window_has(const struct input *input, const void *magic, size_t bytes, size_t at)
{
	return input_bytes(input) >= at + bytes && !memcmp(input->at + at, magic, bytes);
}

static void name_command(const char *path, const struct signature *kind, struct error *err)
{
	char word[sizeof(err->what)] = "";
	FILE *out = fmemopen(word, sizeof(word) - 1, "w");

	if (out) {
		escape_print_for_shell(out, path);
		fclose(out);
	}
	fail(err, 0, NULL, "%s is not read, since it is %s; use: %s %s%s", path, kind->what,
	     kind->before, word, kind->after);
}

bool foreign_explain(const struct input *input, struct error *err)
{
	static const struct pcap_head zeros;
	const char *path = input->name;
	bool is_text = !memchr(input->at, '\0', input_bytes(input));

	if (window_has(input, MAGIC(FLOW_LINE_START), 0)) {
		fail(err, 0, "read it with `rcap flows -r`",
		     "%s holds flow records, and no packets", path);
		return false;
	}
	for (size_t i = 0; i < ARRAY_SIZE(signatures); i++) {
		const struct signature *kind = &signatures[i];

		if (window_has(input, kind->magic, kind->bytes, kind->at)) {
			name_command(path, kind, err);
			return !is_named_like_text(path);
		}
	}
	if (window_has(input, &zeros, sizeof(zeros), 0)) {
		fail(err, 0, NULL, "%s is not read, since it has zeros in place of a header", path);
		return !is_named_like_text(path);
	}
	fail(err, 0, "rcap reads pcap and pcapng, plain or compressed by gzip or zstd",
	     "%s: unknown file format", path);
	return !is_text && (is_named_like_capture(path) || has_index(path));
}
