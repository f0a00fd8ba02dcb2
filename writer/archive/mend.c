/*
 * format/pcap/salvage.h finds the file's intact records, and the holes between them that a power
 * cut can leave. If all the damage is at the end, the file is cut there. Otherwise the intact
 * records are copied to NAME.mending, which is synced and then renamed over the original.
 */
#include "writer/archive/mend.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "format/holes.h"
#include "format/pcap/pcapng.h"
#include "writer/archive/damaged_file.h"

/* The intact items, on their way into a new file. */
struct copy {
	struct file_format format;
	struct sink sink;
	struct capture_file file;
	bool has_header;
	unsigned interfaces;
	size_t bytes;
	uint8_t items[FRAME_INPUT_MAX], block[PCAPNG_BLOCK_MAX];
};

static int write_items(struct copy *copy)
{
	size_t bytes = copy->bytes;

	copy->bytes = 0;
	return bytes ? capture_file_write_block(&copy->file, copy->items, bytes) : 0;
}

static int add(struct copy *copy, const void *item, size_t bytes)
{
	int result = 0;

	if (copy->bytes + bytes > MIN(sizeof(copy->items), capture_file_frame_room(&copy->file))) {
		result = write_items(copy);
		if (!result && capture_file_padding(&copy->file))
			result = capture_file_pad(&copy->file);
	}
	memcpy(copy->items + copy->bytes, item, bytes);
	copy->bytes += bytes;
	return result;
}

/*
 * Writes the header and the interface blocks that a hole destroyed, from the output's present
 * links.
 */
static int describe(struct copy *copy, unsigned interfaces)
{
	const struct file_format *format = &copy->format;
	const struct link *links = format->links->links;
	struct link unknown = { .linktype = links[0].linktype };
	int result = 0;

	if (!copy->has_header && !format->flows)
		result = add(copy, copy->block, file_format_header(format, copy->block));
	copy->has_header = true;
	for (; !result && encoding_is_pcapng(format->encoding) && copy->interfaces < interfaces;
	     copy->interfaces++) {
		bool known = copy->interfaces < format->links->count;

		result = add(copy, copy->block,
			     pcapng_interface(
				     copy->block, known ? &links[copy->interfaces] : &unknown,
				     format->snaplen, encoding_tick_ns(format->encoding), NULL));
	}
	return result;
}

static int take_item(void *context, enum item_kind kind, const uint8_t *item, size_t bytes)
{
	struct copy *copy = context;
	int result = 0;

	if (kind == ITEM_HEADER) {
		copy->has_header = true;
		copy->interfaces = 0;
	} else if (kind == ITEM_PACKET) {
		result = describe(copy, record_packet(copy->format.encoding, item).link + 1U);
	} else {
		result = describe(copy, 0);
		copy->interfaces += kind == ITEM_INTERFACE;
	}
	return result ? result : add(copy, item, bytes);
}

static int fill_copy(struct copy *copy, int fd, const struct mending *mending)
{
	struct salvage_visitor visitor = { take_item, copy };
	int result = capture_file_start(&copy->file, fd, true, &copy->sink);
	struct salvage again;

	if (result)
		return result;
	result = salvage_survey(mending->fd, mending->hint, &visitor, mending->stop, &again);
	salvage_free(&again);
	if (result || (result = describe(copy, 1)) || (result = write_items(copy)))
		return result;
	return capture_file_finish(&copy->file);
}

static int write_copy(int fd, const struct mending *mending, struct salvage_hint kind)
{
	struct copy *copy = calloc(1, sizeof(*copy));
	struct error err;
	int result = -ENOMEM;

	if (!copy)
		return result;
	copy->format = (struct file_format){ .encoding = kind.encoding,
					     .flows = kind.flows,
					     .compress = kind.compressed,
					     .framed = true,
					     .snaplen = SNAPLEN_MAX,
					     .links = mending->links };
	copy->file.format = &copy->format;
	if (!kind.compressed || (copy->file.compressor = compressor_new(&err)))
		result = fill_copy(copy, fd, mending);
	compressor_free(copy->file.compressor);
	free(copy);
	return result;
}

/* Restores the file's times, so that retention still knows its age, and syncs it. */
static int seal(int fd, const struct stat *original)
{
	futimens(fd, (struct timespec[]){ original->st_atim, original->st_mtim });
	return fdatasync(fd) ? -errno : 0;
}

static int keep_holes(const struct mending *mending, const struct salvage *found,
		      const struct stat *original)
{
	return found->hole_count
		       ? damaged_file_add(mending->damaged_path, original->st_mode & ACCESSPERMS,
					  mending->fd, found)
		       : 0;
}

static int mend_by_copy(struct mending *mending, const struct salvage *found,
			const struct stat *original)
{
	struct guard_cause undo = { FILE_CAPTURE, "the original is still there", NULL };
	int fd, result;

	/* If an old copy was just removed, its space is not in free_bytes, so the copy is tried. */
	if (guard_remove(mending->copy_path, undo, NULL) &&
	    (uint64_t)original->st_size > mending->free_bytes)
		return -ENOSPC;
	fd = guard_open(mending->copy_path, FILE_CAPTURE, GUARD_NEW,
			original->st_mode & ACCESSPERMS, NULL);
	if (fd < 0)
		return fd;
	if ((result = write_copy(fd, mending, found->kind)) || (result = seal(fd, original)) ||
	    (result = keep_holes(mending, found, original)) ||
	    (result = guard_replace(mending->copy_path, mending->path, NULL))) {
		guard_remove(mending->copy_path, undo, NULL);
		close(fd);
		return result;
	}
	close(mending->fd);
	mending->fd = fd;
	return 0;
}

static bool is_all_zeros(int fd, struct hole hole)
{
	static const uint8_t zeros[DISK_BLOCK];
	uint8_t piece[DISK_BLOCK];

	for (; hole.start < hole.end; hole.start += sizeof(piece)) {
		size_t bytes = MIN(sizeof(piece), hole.end - hole.start);

		if (pread(fd, piece, bytes, (off_t)hole.start) != (ssize_t)bytes ||
		    memcmp(piece, zeros, bytes) != 0)
			return false;
	}
	return true;
}

/* Cutting off a torn packet or zeros needs no space, so it works on a full disk too. */
static int mend_by_cut(const struct mending *mending, const struct salvage *found,
		       const struct stat *original)
{
	struct guard_cause cause = { FILE_CAPTURE, "it ended in the middle of a write",
				     found->hole_count ? NULL : mending->notifier };
	int result = 0;

	if (found->hole_count && !is_all_zeros(mending->fd, found->holes[0]))
		result = keep_holes(mending, found, original);
	if (result ||
	    (result = guard_cut(mending->fd, mending->path, found->whole_bytes, cause, NULL)))
		return result;
	errno = ENOSPC; /* for a short write */
	if (found->end_bytes && pwrite(mending->fd, found->end, found->end_bytes,
				       (off_t)found->whole_bytes) != (ssize_t)found->end_bytes)
		return -errno;
	return seal(mending->fd, original);
}

int mend(struct mending *mending, struct mended *mended)
{
	struct salvage found;
	struct stat status;
	int result;

	if (fstat(mending->fd, &status))
		return -errno;
	result = salvage_survey(mending->fd, mending->hint, NULL, mending->stop, &found);
	*mended = (struct mended){
		.sidecar = { .packets = found.packets,
			     .first_ns = found.first_ns,
			     .last_ns = found.last_ns,
			     .lost = LOSS_UNKNOWN,
			     .has_flows = found.kind.flows,
			     .recovered = true,
			     .holes = found.hole_count,
			     .damaged_bytes = found.hole_bytes },
		.new_header = found.needs_copy && !found.has_header,
	};
	if (!result)
		result = found.needs_copy ? mend_by_copy(mending, &found, &status)
					  : mend_by_cut(mending, &found, &status);
	salvage_free(&found);
	if (result || fstat(mending->fd, &status))
		return result ? result : -errno;
	mended->sidecar.bytes = (uint64_t)status.st_size;
	/* They may also be from an attempt that was killed just after it had mended the file. */
	mended->kept_holes = damaged_file_counts(mending->damaged_path, &mended->sidecar.holes,
						 &mended->sidecar.damaged_bytes);
	return 0;
}
