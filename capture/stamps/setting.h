/*
 * The setting that makes a card stamp every frame that it receives. It belongs to the interface,
 * outlasts any socket, and takes CAP_NET_ADMIN to change. So a process of its own, the keeper,
 * holds that capability, switches the setting on when asked, and puts it back when the capture ends
 * or is killed. ptp4l shares the setting, and loses no stamp by this.
 */
#ifndef RCAP_CAPTURE_STAMPS_SETTING_H
#define RCAP_CAPTURE_STAMPS_SETTING_H

#include "base/error.h"

/* For the control thread. keeper_fd is the socket to this interface's keeper, or 0 with none. */
int stamp_setting_switch_on(const char *interface_name, int keeper_fd, struct error *err);

/* The keeper's work. Returns once the socket is closed and the setting is back. */
void stamp_setting_keep(const char *interface_name, int fd);

#endif
