#include "tests/fuzz/support/mending.h"

#include <unistd.h>

#include "base/guard/guard.h"
#include "tests/fuzz/support/fuzz.h"

struct mended mend_scratch(const char *path, struct salvage_hint hint)
{
	static const struct link_table links = { .count = 1,
						 .links = { { .linktype = LINK_ETHERNET } } };
	char damaged[PATH_MAX], copy[PATH_MAX];
	struct mending mending = {
		.fd = guard_open(path, FILE_CAPTURE, GUARD_EXISTING, 0, NULL),
		.path = path,
		.damaged_path = scratch_path(damaged, "damaged"),
		.copy_path = scratch_path(copy, "mending"),
		.hint = hint,
		.links = &links,
		.free_bytes = UINT64_MAX,
	};
	struct mended mended;

	require(mending.fd >= 0);
	salvage_recognises(mending.fd, hint.flows);
	require(!mend(&mending, &mended));
	require(lseek(mending.fd, 0, SEEK_END) == (off_t)mended.sidecar.bytes &&
		!close(mending.fd));
	unlink(damaged);
	return mended;
}
