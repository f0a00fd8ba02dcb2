/*
 * The check has two halves. The add_*() functions list every path that the flags, the rules and the
 * outputs name, each with its role (file_uses.h). check_all() then looks for two uses of one file
 * that would harm each other, checks each file that will be written, takes the locks, and tells the
 * guard which files are inputs.
 */
#include "engine/file_check.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/guard/guard.h"
#include "base/guard/inputs.h"
#include "base/guard/lock.h"
#include "base/guard/path.h"
#include "base/path.h"
#include "capture/file/files.h"
#include "engine/file_uses.h"
#include "engine/process/report_file.h"
#include "engine/stats/metrics_file.h"
#include "format/content.h"
#include "format/index/index.h"

struct file_check {
	struct file_uses list;
	struct file_locks *locks;
	uid_t user; /* who will open the files */
	bool starting;
	struct error *err;
};

static int add(struct file_check *check, enum file_role role, const char *path)
{
	return file_uses_add(&check->list, role, path, false, check->err);
}

/* For a path from a flag, where "-" is standard input or output. */
static int add_flag(struct file_check *check, enum file_role role, const char *path)
{
	return file_uses_add(&check->list, role, path, true, check->err);
}

/* A negative fd is a lock that could not be had, which is no reason to record nothing. */
static int keep_lock(struct file_check *check, int fd)
{
	struct file_locks *locks = check->locks;

	if (fd < 0 || ARRAY_APPEND(locks->fds, locks->count, locks->capacity, fd))
		return 0;
	close(fd);
	return fail(check->err, ENOMEM, NULL, "cannot list the files of the command");
}

void file_locks_release(struct file_locks *locks)
{
	while (locks->count)
		close(locks->fds[--locks->count]);
	free(locks->fds);
}

/* This comes after every check, since a check would take our own lock for another rcap's. */
static int lock_names(struct file_check *check, const struct file_use *use)
{
	const char *stem = use->path;
	struct guard_entry entry;
	int fd;

	if (!use->locked_names || guard_path_find_for(check->user, stem, false, &entry, check->err))
		return 0;
	fd = guard_lock_ring(entry.directory, entry.name, use->locked_names);
	close(entry.directory);
	if (fd == -EBUSY)
		return fail(check->err, 0, "stop that capture, or write to another name",
			    "the files of %s are being written by another rcap", stem);
	return keep_lock(check, fd);
}

static int add_ring(struct file_check *check, const char *stem, const struct output_config *config)
{
	unsigned files = config->rotation.files;
	char slot[PATH_MAX], index[PATH_MAX];
	struct stat status;

	for (unsigned i = 0; i < files && name_in_series(slot, stem, i, files); i++) {
		if (!lstat(slot, &status) && add(check, USE_CAPTURE, slot))
			return -1;
		if (config->format.index && index_path(index, slot) && !lstat(index, &status) &&
		    add(check, USE_INDEX, index))
			return -1;
	}
	return 0;
}

static int add_file_or_series(struct file_check *check, const char *path,
			      const struct output_config *config)
{
	unsigned ring_files = config->rotation.bytes ? config->rotation.files : 0;
	char index[PATH_MAX];

	if (config->format.index && index_path(index, path) && add(check, USE_INDEX, index))
		return -1;
	if (!output_config_is_series(config))
		return add_flag(check, USE_CAPTURE, path);
	/* The file of a ring of one has no number. */
	if (add(check, ring_files == 1 ? USE_CAPTURE : USE_SERIES, path))
		return -1;
	/* Two series can share a stem, each taking free numbers, unless one removes files. */
	check->list.uses[check->list.count - 1].locked_names =
		ring_files ?: output_config_keeps(config);
	return ring_files > 1 ? add_ring(check, path, config) : 0;
}

static int add_stripe(struct file_check *check, const struct output_config *config, unsigned stripe,
		      unsigned queues)
{
	char stem[PATH_MAX], path[PATH_MAX];

	if (output_kind_is_archive(config->kind)) {
		const char *directory =
			config->stripes.count ? config->stripes.directories[stripe] : config->path;

		snprintf(path, sizeof(path), "%s/%s", directory, config->name);
		return add(check, USE_DIRECTORY, directory) || add(check, USE_DIRECTORY, path);
	}
	if (output_stripe_path(config, stripe, stem, check->err))
		return -1;
	if (!config->per_queue)
		return add_file_or_series(check, stem, config);
	for (unsigned queue = 0; queue < queues; queue++)
		if (name_for_queue(path, stem, queue, check->err) ||
		    add_file_or_series(check, path, config))
			return -1;
	return 0;
}

static int add_output(struct file_check *check, const struct output_config *config, unsigned queues)
{
	if (config->kind->syntax.target == OUTPUT_TARGET_PATH)
		return add(check, USE_TARGET, config->path);
	if (!config->kind->writes_captures && !output_kind_is_archive(config->kind))
		return 0;
	for (unsigned stripe = 0; stripe < MAX(config->stripes.count, 1); stripe++)
		if (add_stripe(check, config, stripe, queues))
			return -1;
	return 0;
}

static int add_rules(struct file_check *check, const struct rules *rules, bool writes_metrics)
{
	char draft[PATH_MAX];

	if (!rules->from_flags && add(check, USE_RULES, rules->path))
		return -1;
	for (size_t i = 0; i < rules->set_count; i++)
		if (add(check, USE_SET, rules->sets[i].path))
			return -1;
	if (!rules->metrics_path || !writes_metrics)
		return 0;
	snprintf(draft, sizeof(draft), "%s" METRICS_DRAFT_SUFFIX, rules->metrics_path);
	return add(check, USE_METRICS, rules->metrics_path) || add(check, USE_METRICS, draft);
}

/* Regular input files are left out, as there may be a million: see check_listed_input(). */
static int add_flags(struct file_check *check, const struct command_files *files,
		     const struct sources_config *sources)
{
	struct stat status;

	for (unsigned i = 0; i < sources->file_count; i++)
		if ((!strcmp(sources->files[i], "-") ||
		     (!stat(sources->files[i], &status) && !S_ISREG(status.st_mode))) &&
		    add_flag(check, USE_INPUT, sources->files[i]))
			return -1;
	for (unsigned i = 0; i < files->text_count; i++)
		if (add_flag(check, USE_TEXT, files->texts[i]))
			return -1;
	return add_flag(check, USE_REPORT, files->stats) ||
	       add_flag(check, USE_REPORT, files->html) || add(check, USE_SOCKET, files->control) ||
	       add_flag(check, USE_PRINTED, files->prints ? "-" : NULL);
}

/* A report that an earlier run left among the captures is no input, and may be replaced. */
static bool is_earlier_text(const struct file_use *use)
{
	return use->role == USE_PRINTED ||
	       (use->role == USE_REPORT && (report_file_is_descriptor(use->path) ||
					    file_content_of(use->path) == CONTENT_REPORT));
}

/* The input directory that the path lies under, or NULL. */
static const char *find_input_above(const struct file_check *check, const char *path)
{
	const struct file_use *use = NULL;
	char real[PATH_MAX];
	struct stat status;

	if (!realpath(path, real))
		return NULL;
	while (strcmp(real, "/") != 0 && (!use || use->role != USE_INPUT)) {
		path_cut_last_name(real);
		use = stat(real, &status)
			      ? NULL
			      : file_uses_find(&check->list, status.st_dev, status.st_ino);
	}
	return use && use->role == USE_INPUT ? use->path : NULL;
}

static int check_not_under_input(struct file_check *check, const struct file_use *use)
{
	const char *directory =
		find_input_above(check, use->is_standard ? "/proc/self/fd/1" : use->path);

	if (!directory)
		return 0;
	return fail(check->err, 0, "remove it first, or write outside that directory",
		    "the output %s is one of the files to be read under %s", use->path, directory);
}

/* Refuses an input file that would also be written, and otherwise protects it. */
static int check_listed_input(struct file_check *check, const struct listed_file *file)
{
	const struct file_use *use = file_uses_find(&check->list, file->device, file->inode);
	const struct file_use *end = check->list.uses + check->list.count;
	const struct stat status = { .st_dev = file->device,
				     .st_ino = file->inode,
				     .st_mode = file->mode,
				     .st_uid = file->uid,
				     .st_gid = file->gid };

	if (!S_ISREG(file->mode))
		return 0;
	for (; use && use < end && use->status.st_dev == file->device &&
	       use->status.st_ino == file->inode;
	     use++)
		if (use->role >= USE_FIRST_WRITTEN && use->role != USE_SERIES &&
		    (file->is_capture || !is_earlier_text(use)))
			return check_not_under_input(check, use)
				       ?: file_uses_refuse(USE_INPUT, file->path, use, check->err);
	return file->is_capture ? guard_protect_source(file->path, &status, check->err) : 0;
}

/* Whether the path is that of an input with the suffix added. */
static bool is_beside_input(const char *path, const char *suffix, char input[PATH_MAX])
{
	size_t bytes = strlen(path) - MIN(strlen(path), strlen(suffix));
	char capture[PATH_MAX];
	struct stat status;

	snprintf(capture, sizeof(capture), "%.*s", (int)bytes, path);
	return !strcmp(path + bytes, suffix) && !stat(capture, &status) &&
	       guard_is_protected(&status, input);
}

/* For a file that will be emptied. Indexes and sidecars are known by content, under any name. */
static int check_overwritten(struct file_check *check, const struct file_use *use)
{
	enum file_content content = file_content_of(use->path);
	bool holds_data =
		content != CONTENT_NOTHING && content != CONTENT_SPECIAL && !is_earlier_text(use);
	char input[PATH_MAX];

	if (is_beside_input(use->path, INDEX_SUFFIX, input) ||
	    (holds_data && is_beside_input(use->path, ".json", input)))
		return fail(check->err, 0, "write to another name", "%s belongs to the input %s",
			    use->path, input);
	if (holds_data && check_not_under_input(check, use))
		return -1;
	if (use->role == USE_REPORT)
		return report_file_check(use->path, check->err);
	if (content == CONTENT_INDEX || content == CONTENT_SIDECAR)
		return fail(check->err, 0, "remove it first, or write to another name",
			    "%s is the %s of a capture", use->path,
			    content == CONTENT_INDEX ? "index" : "sidecar");
	return 0;
}

/* Lets an errno failure pass: the user who will write it may read it, and checks again. */
static int check_metrics(struct file_check *check, const char *path)
{
	return metrics_file_check(path, check->err) && !check->err->code ? -1 : 0;
}

/* Fails only if the guard refuses a link. An errno failure is reported when the path is used. */
static int check_links(struct file_check *check, const char *path, bool follow)
{
	struct guard_entry entry;
	int result = guard_path_find_for(check->user, path, follow, &entry, check->err);

	if (!result)
		close(entry.directory);
	return result && !check->err->code ? -1 : 0;
}

/* Opens the file afresh: the shell may keep the descriptor, and a lock on it would outlive us. */
static int lock_standard_output(struct file_check *check, const struct file_use *use)
{
	int fd;

	if (use->role != USE_CAPTURE || !S_ISREG(use->status.st_mode))
		return 0;
	fd = guard_open("/proc/self/fd/1", FILE_CAPTURE, GUARD_ANY, 0, check->err);
	if (fd == -EBUSY)
		return fail(check->err, 0, check->err->remedy,
			    "standard output is a file that is being written by another rcap");
	return keep_lock(check, fd);
}

static int check_written(struct file_check *check, const struct file_use *use)
{
	switch (use->role) {
	case USE_CAPTURE:
	case USE_REPORT:
		if (!check->starting) /* the flags' files are open by now */
			return 0;
		if (use->is_standard)
			return lock_standard_output(check, use);
		return guard_check(use->path, true, check->user, check->err) ||
		       check_overwritten(check, use);
	case USE_METRICS:
		return guard_check(use->path, false, check->user, check->err) ||
		       check_metrics(check, use->path);
	case USE_DIRECTORY:
	case USE_TARGET:
		return check_links(check, use->path, true);
	case USE_SERIES:
	case USE_INDEX:
	case USE_SOCKET:
		return check_links(check, use->path, false);
	default:
		return 0;
	}
}

static int protect_read(struct file_check *check, const struct file_use *use)
{
	if (use->role == USE_INPUT)
		return guard_protect_source(use->path, &use->status, check->err);
	return use->role < USE_FIRST_WRITTEN ? guard_protect(use->path, &use->status, check->err)
					     : 0;
}

static int for_each_use(struct file_check *check,
			int (*visit)(struct file_check *, const struct file_use *))
{
	for (size_t i = 0; i < check->list.count; i++)
		if (visit(check, &check->list.uses[i]))
			return -1;
	return 0;
}

static int check_all(struct file_check *check, const struct command_files *files,
		     const struct rules *rules, struct output *const *outputs,
		     const struct session *session)
{
	struct source *source = session->sources.files;
	const struct listed_file *file;

	if (add_flags(check, files, &session->config.sources) ||
	    add_rules(check, rules, !session_is_replay(session)))
		return -1;
	for (size_t i = 0; i < rules->output_count; i++)
		if (add_output(check, output_config(outputs[i]), session->workers.count))
			return -1;
	if (file_uses_compare(&check->list, check->err))
		return -1;
	for (size_t i = 0; source && (file = file_source_input(source, i)); i++)
		if (check_listed_input(check, file))
			return -1;
	return for_each_use(check, check_written) || for_each_use(check, lock_names) ||
	       for_each_use(check, protect_read);
}

int file_check(const struct command_files *files, const struct rules *rules,
	       struct output *const *outputs, const struct session *session,
	       struct file_locks *locks, struct error *err)
{
	const struct identity *identity = session_identity(session);
	struct file_check check = { .locks = locks,
				    .user = identity ? identity->uid : geteuid(),
				    .starting = session->phase == PHASE_PREPARING,
				    .err = err };
	int result = check_all(&check, files, rules, outputs, session);

	file_uses_free(&check.list);
	return result ? -1 : 0;
}

static int check_if_metrics(struct file_check *check, const struct file_use *use)
{
	return use->role == USE_METRICS ? check_metrics(check, use->path) : 0;
}

int file_check_rules(const struct rules *rules, struct error *err)
{
	struct file_check check = { .err = err };
	int result = add_rules(&check, rules, true);

	for (size_t i = 0; !result && i < rules->output_count; i++)
		if (output_syntaxes[rules->outputs[i].kind]->target == OUTPUT_TARGET_PATH)
			result = add(&check, USE_TARGET, rules->outputs[i].target);
	result = result || file_uses_compare(&check.list, err) ||
		 for_each_use(&check, check_if_metrics);
	file_uses_free(&check.list);
	return result ? -1 : 0;
}
