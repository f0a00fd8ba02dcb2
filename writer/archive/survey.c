/*
 * A round walks the volume's directory and each directory in it. The writers do that in their
 * ticks, a few entries at a time, with both directories held open in between. Readers see only the
 * result of the last whole round.
 */
#include "writer/archive/survey.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "writer/archive/listing.h"

#define STEP_EVERY_NS (100 * NS_PER_MS)
#define ROUND_EVERY_NS (5 * NS_PER_S)
enum { STEP_ENTRIES = 128 };

struct survey_finding {
	char name[NAME_MAX + 1]; /* empty for "the rest" */
	uint64_t files, bytes;
	enum floor_coverage coverage;
	unsigned rounds; /* in a row in which it was found */
};

struct survey_findings {
	unsigned count;
	struct survey_finding items[UNBUDGETED_MAX];
};

struct volume_survey {
	const char *directory;
	struct floor *floor;
	_Atomic uint64_t step_ns;
	atomic_bool round_requested;

	pthread_mutex_t walk_lock;
	uint64_t round_ns;
	DIR *top, *inner;
	char prefix[PATH_MAX]; /* of the names in `inner` */
	enum floor_coverage coverage;
	struct survey_finding current;
	struct survey_findings found;

	pthread_mutex_t result_lock; /* to change the result, hold both */
	struct survey_findings result;
};

struct volume_survey *survey_new(const char *directory, struct floor *floor)
{
	struct volume_survey *survey = calloc(1, sizeof(*survey));

	if (survey) {
		survey->directory = directory;
		survey->floor = floor;
		pthread_mutex_init(&survey->walk_lock, NULL);
		pthread_mutex_init(&survey->result_lock, NULL);
	}
	return survey;
}

void survey_free(struct volume_survey *survey)
{
	if (survey && survey->inner)
		closedir(survey->inner);
	if (survey && survey->top)
		closedir(survey->top);
	free(survey);
}

void survey_request_round(struct volume_survey *survey)
{
	survey->round_requested = true;
}

static void enter(struct volume_survey *survey, const char *name)
{
	char path[PATH_MAX];

	if (*name == '.' ||
	    snprintf(path, sizeof(path), "%s/%s", survey->directory, name) >= PATH_MAX ||
	    snprintf(survey->prefix, PATH_MAX, "%s/%s", path, name) >= PATH_MAX)
		return;
	survey->coverage = floor_coverage_of(survey->floor, path);
	if (survey->coverage == COVERAGE_UNKNOWN) {
		survey_request_round(survey);
		return;
	}
	survey->current = (struct survey_finding){ .rounds = 1 };
	snprintf(survey->current.name, sizeof(survey->current.name), "%s", name);
	survey->inner = opendir(path);
}

/*
 * In an output's directory, any file outside the budget counts. Another directory may be anybody's,
 * so there only files with rcap's names do.
 */
static void look_at(struct volume_survey *survey, const char *name)
{
	enum entry_kind kind =
		archive_judge_entry(survey->prefix, name, survey->coverage == COVERAGE_WITH_HOOK);
	struct stat status;

	if (kind == (survey->coverage == COVERAGE_NONE ? ENTRY_FOREIGN : ENTRY_BUDGETED) ||
	    fstatat(dirfd(survey->inner), name, &status, AT_SYMLINK_NOFOLLOW) ||
	    !S_ISREG(status.st_mode) || !status.st_size)
		return;
	survey->current.files++;
	survey->current.bytes += (uint64_t)status.st_size;
}

/* Warns once. With a hook it waits for a second round, by which a temporary file is gone. */
static void tell(const struct volume_survey *survey, const struct notifier *notifier)
{
	const struct survey_finding *finding = &survey->current;
	char size[QUANTITY_TEXT_MAX];

	if (survey->coverage == COVERAGE_PLAIN ||
	    finding->rounds != (survey->coverage == COVERAGE_NONE ? 1 : 2))
		return;
	notify(notifier, "warning: %s/%s holds %" PRIu64 " file%s (%sB) that no limit covers: %s",
	       survey->directory, finding->name, finding->files, plural(finding->files),
	       format_quantity((double)finding->bytes, size),
	       survey->coverage == COVERAGE_NONE
		       ? "the rules have no such output; remove them, or restore the output"
		       : "rcap removes only its captures and their compressed copies");
}

static void leave(struct volume_survey *survey, const struct notifier *notifier)
{
	struct survey_finding *current = &survey->current, *rest;
	struct survey_findings *found = &survey->found;

	closedir(survey->inner);
	survey->inner = NULL;
	if (!current->files)
		return;
	if (found->count == UNBUDGETED_MAX) {
		rest = &found->items[UNBUDGETED_MAX - 1];
		*rest = (struct survey_finding){ .files = rest->files + current->files,
						 .bytes = rest->bytes + current->bytes };
		return;
	}
	current->coverage = survey->coverage;
	for (unsigned i = 0; i < survey->result.count; i++)
		if (!strcmp(survey->result.items[i].name, current->name) &&
		    survey->result.items[i].coverage == current->coverage)
			current->rounds += survey->result.items[i].rounds;
	found->items[found->count++] = *current;
	if (found->count < UNBUDGETED_MAX)
		tell(survey, notifier);
}

static void end_round(struct volume_survey *survey)
{
	closedir(survey->top);
	survey->top = NULL;
	pthread_mutex_lock(&survey->result_lock);
	survey->result = survey->found;
	pthread_mutex_unlock(&survey->result_lock);
	survey->found.count = 0;
}

static void take_entry(struct volume_survey *survey, const struct notifier *notifier)
{
	const struct dirent *entry = readdir(survey->inner ?: survey->top);

	if (survey->inner && entry)
		look_at(survey, entry->d_name);
	else if (survey->inner)
		leave(survey, notifier);
	else if (entry)
		enter(survey, entry->d_name);
	else
		end_round(survey);
}

void survey_step(struct volume_survey *survey, const struct notifier *notifier)
{
	uint64_t now_ns = clock_steady_ns();

	if (now_ns < survey->step_ns || pthread_mutex_trylock(&survey->walk_lock))
		return;
	survey->step_ns = now_ns + STEP_EVERY_NS;
	if (!survey->top &&
	    (atomic_exchange(&survey->round_requested, false) || now_ns >= survey->round_ns))
		survey->top = opendir(survey->directory);
	for (unsigned i = 0; survey->top && i < STEP_ENTRIES; i++) {
		survey->round_ns = now_ns + ROUND_EVERY_NS;
		take_entry(survey, notifier);
	}
	pthread_mutex_unlock(&survey->walk_lock);
}

unsigned survey_add_findings(struct volume_survey *survey, struct unbudgeted list[UNBUDGETED_MAX],
			     unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		if (list[i].survey == survey)
			return count;
	pthread_mutex_lock(&survey->result_lock);
	for (unsigned i = 0; i < survey->result.count && count < UNBUDGETED_MAX; i++, count++) {
		const struct survey_finding *finding = &survey->result.items[i];

		list[count].survey = survey;
		snprintf(list[count].directory, PATH_MAX, "%s%s%s", survey->directory,
			 *finding->name ? "/" : "", finding->name);
		list[count].files = finding->files;
		list[count].bytes = finding->bytes;
	}
	pthread_mutex_unlock(&survey->result_lock);
	return count;
}
