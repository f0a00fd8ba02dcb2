/* What programs find under /sys and /dev. All of it lives in a private mount namespace. */
#ifndef NICSIM_VIEW_H
#define NICSIM_VIEW_H

#include <stdint.h>
#include <sys/sysmacros.h>

/* The device node has /dev/null's number; its first command turns it into a context. */
#define NODE_NUMBER makedev(1, 3)
#define NODE_GUID 0x020000fffe000001ull

enum { VIEW_FDS = 3 };

struct view {
	int out_of_buffer_fd;
};

/* Moves this process, which must have one thread, into the view. The netdev must exist. */
void view_build(struct view *view, const char *netdev);

void view_show_out_of_buffer(const struct view *view, uint32_t count);

/* Descriptors that let another process enter the view and this network namespace. */
void view_export(int fds[VIEW_FDS]);
void view_import(const int fds[VIEW_FDS]);

#endif
