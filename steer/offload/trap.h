/*
 * A trap is the set of flow rules of a `take` or a `drop`, which keep packets from the host.
 *
 * Flow rules that copy may match too much, but a trap that did would take other traffic away from
 * the host. So traps are never widened, and a filter that flow rules cannot express exactly is
 * refused with the reason. Exactness is required only of "judged" packets: those that are not
 * fragments, have no IPv6 extension header, and have at most two tags.
 *
 * The caller owns a trap. There is no other state, so any thread may call.
 */
#ifndef RCAP_STEER_OFFLOAD_TRAP_H
#define RCAP_STEER_OFFLOAD_TRAP_H

#include "base/error.h"
#include "base/net/match.h"
#include "steer/analysis/cover.h"

struct trap {
	struct match *rules;
	size_t count;
	struct cover leftover; /* fragments and extension headers that the rules may miss */
};

/* Why flow rules cannot say a cover exactly. */
struct obstacle {
	const char *what; /* what only software can test, to follow "cannot test" */
	const char *remedy;
};

enum { OBSTACLES_MAX = 5 };

/* Lists each kind once, and returns how many there are. */
unsigned trap_obstacles(const struct cover *cover, const struct obstacle *found[OBSTACLES_MAX]);

/* Whether the cover holds any packet that exactness is judged on. */
bool trap_has_work(const struct cover *cover);

/* Fails with the reason if the cover has an obstacle or needs more than the default budget. */
int trap_build(struct trap *trap, const struct cover *cover, enum match_action action,
	       struct error *err);
void trap_free(struct trap *trap);

/*
 * Takes out of `cover` the packets that `kept` holds. Returns 1 if there were any and 0 if not;
 * -EDOM if `kept` is not exact where they meet, -E2BIG if the rest is too ragged, or -ENOMEM.
 */
int trap_subtract(struct cover *cover, const struct cover *kept);

/* Whether an adapter might match a packet of the cube by this rule, whatever kind of packet. */
bool trap_may_catch(const struct match *rule, const struct cube *cube);

#endif
