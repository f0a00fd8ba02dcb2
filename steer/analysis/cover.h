/*
 * A cover is a union of cubes that holds every packet that a filter accepts, and perhaps more. It
 * is what an adapter, a socket filter or an index is given, since none of them can run the filter.
 * `tcp port 80` has a cube for each direction and IP version.
 *
 * A cover may err in one direction only. Any function here may add packets to it, but none loses
 * one, and a cube that grows stops being exact. Too wide a cover only costs time, because the
 * filter's program still judges each packet.
 *
 * A zeroed cover is empty. Its owner frees it, and threads may share one that nobody changes.
 * Functions that return int give 0 or -ENOMEM. Those that bound its size are in widen.c.
 */
#ifndef RCAP_STEER_ANALYSIS_COVER_H
#define RCAP_STEER_ANALYSIS_COVER_H

#include <stddef.h>

#include "steer/analysis/cube.h"

struct cover {
	struct cube *cubes;
	size_t count, capacity;
};

/* Leaves it empty. */
void cover_free(struct cover *cover);

/* Adds a cube in constant time. */
int cover_append(struct cover *cover, const struct cube *cube);

/* Appends a whole cube for each family. */
int cover_add_everything(struct cover *cover, bool exact);

/* Appends every cube of `other`. After many unions, call cover_tidy() once. */
int cover_union(struct cover *cover, const struct cover *other);

/* Adds a cube, and drops or joins those that this makes redundant. Linear time. */
int cover_insert(struct cover *cover, const struct cube *cube);

/* Drops duplicates and, if the cover is small enough for a quadratic pass, joins and absorbs. */
void cover_tidy(struct cover *cover);

/* Whether one of its cubes absorbs this one. */
bool cover_absorbs(const struct cover *cover, const struct cube *cube);

/*
 * Coarsens by one step the field that varies most, and tidies. Repeat until the cover fits its
 * use. False if no cube limits anything, which leaves at most one cube for each family.
 */
bool cover_widen(struct cover *cover);

/* Widens it until it has at most `cubes_max` cubes, or one for each family. */
int cover_shrink(struct cover *cover, size_t cubes_max);

/* Narrows it to what `other` holds too. Either is widened first if there are too many pairs. */
int cover_intersect(struct cover *cover, struct cover *other, size_t cubes_max);

/* Releases the addresses of ARP, which neither flow rules nor socket filters test. */
void cover_forget_arp(struct cover *cover);

/* Releases tags and MAC addresses, so that with a packet it holds all that `dedup` calls copies. */
void cover_forget_link(struct cover *cover);

/* Whether it may hold RoCE as adapters send it: version 1, or 2 from a port of 49152 up. */
bool cover_may_hold_roce(const struct cover *cover);

/* Whether all its packets are later IPv4 fragments, or have an IPv6 extension header. */
bool cube_holds_only_fragments_or_extensions(const struct cube *cube);

#endif
