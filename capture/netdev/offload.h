/*
 * Finds the offloads that make the kernel show packets larger than any on the wire: it merges
 * received ones (GRO, LRO), and splits sent ones only after a capture has seen them (TSO, GSO). Any
 * thread may call.
 */
#ifndef RCAP_CAPTURE_NETDEV_OFFLOAD_H
#define RCAP_CAPTURE_NETDEV_OFFLOAD_H

enum { OFFLOAD_TEXT_MAX = 48 };

/*
 * Writes the words that make `ethtool -K` turn off those that are on, such as "gro off tso off";
 * nothing if none is. Needs no privilege and changes nothing. Returns text.
 */
const char *offloads_to_turn_off(const char *interface_name, char text[OFFLOAD_TEXT_MAX]);
/* The same, for only those that affect sent packets. */
const char *send_offloads_to_turn_off(const char *interface_name, char text[OFFLOAD_TEXT_MAX]);

#endif
