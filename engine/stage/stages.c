#include "engine/stage/stages.h"

#include <errno.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "engine/stage/decap.h"
#include "engine/stage/dedup.h"
#include "engine/stage/mirror_gaps.h"
#include "engine/stage/pick.h"

static const struct stage_kind *const stage_kinds[] = { &stage_mirror_gaps, &stage_decap,
							&stage_dedup, &stage_pick };

static struct stage *find_kind(struct stage *const *stages, const struct stage_kind *kind)
{
	while (stages && *stages && (*stages)->kind != kind)
		stages++;
	return stages ? *stages : NULL;
}

int stages_open(struct stage ***stages, const struct stage_config *config,
		struct stage *const *earlier, struct error *err)
{
	struct stage **list =
		array_new_unshared(ARRAY_SIZE(stage_kinds) + 1, sizeof(struct stage *));
	struct stage **end = list;

	if (!list)
		return fail(err, ENOMEM, NULL, "cannot hold the rules");
	for (size_t i = 0; i < ARRAY_SIZE(stage_kinds); i++) {
		struct stage *stage = NULL;

		if (stage_kinds[i]->open(&stage, config, find_kind(earlier, stage_kinds[i]), err)) {
			stages_free(list);
			return -1;
		}
		if (!stage)
			continue;
		if (!stage->lists++)
			stage->kind = stage_kinds[i];
		*end++ = stage;
	}
	*stages = *list ? list : NULL;
	if (!*stages)
		free(list);
	return 0;
}

void stages_free(struct stage **stages)
{
	for (struct stage **stage = stages; stage && *stage; stage++)
		if (!--(*stage)->lists)
			(*stage)->kind->free(*stage);
	free(stages);
}

void stages_run(struct passage *passage, struct batch *batch)
{
	passage->next = passage->router->stages;
	passage_forward(passage, batch);
}

static uint64_t tick(struct stage *const *stage, struct passage *passage, uint64_t watermark_ns)
{
	passage->next = stage + 1;
	return (*stage)->kind->tick ? (*stage)->kind->tick(*stage, passage, watermark_ns)
				    : TIME_NEVER;
}

uint64_t stages_tick(struct passage *passage, uint64_t watermark_ns)
{
	for (struct stage *const *stage = passage->router->stages; *stage; stage++) {
		uint64_t oldest_ns = tick(stage, passage, watermark_ns);

		watermark_ns = MIN(watermark_ns, oldest_ns);
	}
	return watermark_ns;
}

void stages_flush(struct passage *passage, struct stage *const *kept)
{
	for (struct stage *const *stage = passage->router->stages; *stage; stage++)
		if (find_kind(kept, (*stage)->kind) != *stage)
			tick(stage, passage, TIME_NEVER);
}
