#include "format/pcap/salvage.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "format/flow/line.h"
#include "format/pcap/pcap.h"
#include "format/pcap/salvage_walk.h"

/* How far a file that begins with garbage is searched, before it is taken for somebody else's. */
#define RECOGNITION_BYTES (16 * MIB)

_Static_assert(sizeof(((struct salvage *)0)->end) >= FRAME_END_BYTES, "a frame's end fits");

static bool is_plain_magic(uint32_t word)
{
	return is_pcap_magic(word) || word == PCAPNG_SECTION;
}

/* Corrects a stamp whose fraction was read as nanoseconds. */
static uint64_t as_microseconds(uint64_t time_ns)
{
	return time_ns - time_ns % NS_PER_S + time_ns % NS_PER_S * NS_PER_US;
}

/*
 * Decides the precision of a file that has lost its header. If no pcap fraction reached a million
 * though the packets span more than one second, they are microseconds. Where the stamps cannot
 * tell, the hint decides.
 */
static void settle_precision(struct walk *walk, enum encoding hinted)
{
	struct salvage *found = &walk->found;
	bool pcapng = encoding_is_pcapng(found->kind.encoding);
	bool is_open = !found->packets ||
		       (!pcapng && found->first_ns / NS_PER_S == found->last_ns / NS_PER_S);

	found->kind.encoding = encoding_for(
		pcapng, walk->has_fine_stamps || (is_open && encoding_tick_ns(hinted) == 1));
	if (found->kind.encoding == PCAP_MICRO) {
		found->first_ns = as_microseconds(found->first_ns);
		found->last_ns = as_microseconds(found->last_ns);
	}
}

static int walk_file(struct walk *walk, int fd, uint64_t most_bytes, const atomic_bool *stop)
{
	struct salvage_hint *kind = &walk->found.kind;
	struct salvage_window *window;
	struct stat status;
	uint32_t magic = 0;
	int result;

	if (fstat(fd, &status) || pread(fd, &magic, sizeof(magic), 0) < 0)
		return -errno;
	walk->window = window = calloc(1, sizeof(*window));
	if (!window)
		return -ENOMEM;
	window->fd = fd;
	window->stop = stop;
	walk->found.has_header = kind->flows; /* it needs none */
	window->file_bytes = MIN((uint64_t)status.st_size, most_bytes);
	kind->compressed = frame_has_magic(&magic, sizeof(magic)) ||
			   (kind->compressed && !is_plain_magic(magic));
	if (kind->compressed)
		walk_compressed(walk);
	else if (kind->flows)
		walk_plain_lines(walk);
	else
		walk_plain(walk);
	result = window->result;
	free(window);
	return result;
}

int salvage_survey(int fd, struct salvage_hint hint, const struct salvage_visitor *visitor,
		   const atomic_bool *stop, struct salvage *found)
{
	struct walk walk = { .visitor = visitor, .found.kind = hint, .latest_ns = hint.start_ns };
	int result = walk_file(&walk, fd, UINT64_MAX, stop);

	if (!walk.found.has_header) {
		settle_precision(&walk, hint.encoding);
		walk.found.needs_copy |= walk.found.hole_count > 0;
	}
	*found = walk.found;
	return result;
}

void salvage_free(struct salvage *found)
{
	free(found->holes);
}

static bool has_packets_as(int fd, bool compressed, enum encoding encoding, bool flows)
{
	struct walk walk = {
		.found.kind = { .compressed = compressed, .flows = flows, .encoding = encoding }
	};

	walk_file(&walk, fd, RECOGNITION_BYTES, NULL);
	salvage_free(&walk.found);
	return walk.found.packets > 1;
}

bool salvage_recognises(int fd, bool flows)
{
	uint32_t magic = 0;
	ssize_t bytes = pread(fd, &magic, sizeof(magic), 0);

	if (bytes < (ssize_t)sizeof(magic))
		return !bytes;
	if (flows && !memcmp(&magic, FLOW_LINE_START, sizeof(magic)))
		return true;
	return !magic || is_plain_magic(magic) || frame_has_magic(&magic, sizeof(magic)) ||
	       has_packets_as(fd, true, PCAP_NANO, flows) ||
	       has_packets_as(fd, true, PCAPNG_NANO, flows) ||
	       has_packets_as(fd, false, PCAPNG_NANO, flows) ||
	       has_packets_as(fd, false, PCAP_NANO, flows);
}
