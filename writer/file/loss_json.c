#include "writer/file/loss_json.h"

json_t *count_json(uint64_t count)
{
	return count == LOSS_UNKNOWN ? json_null() : json_integer((json_int_t)count);
}

static int set_count(json_t *object, const char *key, uint64_t count)
{
	return json_object_set_new(object, key, count_json(count));
}

int loss_json_set_marks(json_t *object, struct loss_count lost)
{
	return json_object_set_new(object, "lost_at_least", json_boolean(lost.at_least)) |
	       json_object_set_new(object, "lost_shared", json_boolean(lost.shared));
}

int loss_json_set_missed(json_t *object, const struct missed *missed)
{
	struct loss_count dropped = missed_dropped(missed);
	/* Of a replay or a recovered file, nothing is known. */
	uint64_t unknown = missed->known_causes || missed->hides_drops ? 0 : LOSS_UNKNOWN;
	json_t *causes = json_object();
	int result = set_count(object, "interface_dropped", loss_count_shown(dropped));

	result |= json_object_set_new(object, "interface_dropped_at_least",
				      json_boolean(dropped.at_least));
	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++)
		result |= set_count(causes, drop_cause_name(cause), missed_by_cause(missed, cause));
	result |= json_object_set_new(object, "interface_dropped_by_cause", causes);
	result |= set_count(object, "outages", missed->outages | unknown);
	result |= set_count(object, "outage_ms", missed_outage_ms(missed) | unknown);
	result |= json_object_set_new(object, "outage_at_least",
				      json_boolean(missed->untimed_outages));
	return result | set_count(object, "roce_unseen", missed->roce_unseen | unknown);
}

int loss_json_set_detail(json_t *object, uint64_t lost, const struct loss_detail *detail)
{
	struct loss_count count = loss_detail_count(detail, lost);

	if (set_count(object, "lost", loss_count_shown(count)) ||
	    loss_json_set_marks(object, count))
		return -1;
	return loss_json_set_missed(object, &detail->missed);
}
