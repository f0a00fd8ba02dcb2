/*
 * The doctor's findings on the output: who a capture would run as, whether that user could write
 * there, and a command that would mend it. It creates and changes nothing. For the main thread,
 * before it gives up its privileges.
 */
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/path.h"
#include "base/units.h"
#include "diagnose/doctor.h"

#define LITTLE_SPACE_BYTES 1e9
#define OWN_USER "rcap"
#define MAKE_OWN_USER "sudo useradd -r -U -M -s /sbin/nologin " OWN_USER

enum { NOBODY = 65534 };

struct output_target {
	struct destination destination;
	char inside[PATH_MAX + sizeof("/output")]; /* a rules file's outputs are subdirectories */
	char directory[PATH_MAX];
	char existing[PATH_MAX]; /* that directory, or the nearest above it */
};

static void find_target(struct output_target *target, const struct doctor_config *config)
{
	struct stat status;

	*target = (struct output_target){ 0 };
	if (config->directory) {
		snprintf(target->inside, sizeof(target->inside), "%s/output", config->directory);
		target->destination = (struct destination){ .path = target->inside,
							    .series = true,
							    .output = "all" };
	} else if (config->file && strcmp(config->file, "-") != 0) {
		target->destination.path = config->file;
	} else {
		return;
	}
	snprintf(target->directory, PATH_MAX, "%s",
		 config->directory ? config->directory : config->file);
	if (!config->directory)
		path_cut_last_name(target->directory);
	memcpy(target->existing, target->directory, PATH_MAX);
	while (stat(target->existing, &status) && (errno == ENOENT || errno == ENOTDIR) &&
	       strcmp(target->existing, ".") != 0)
		path_cut_last_name(target->existing);
}

/* A single file that only root may write is opened before the change of user. */
static bool may_preopen(const struct output_target *target)
{
	const char *path = target->destination.path;

	if (target->destination.series)
		return false;
	return !access(path, W_OK) || (errno == ENOENT && !access(target->directory, W_OK | X_OK));
}

/*
 * Whether this user should own captures. Root should not, nor nobody, whom other services share.
 * Without root there is no choice, so any user will do.
 */
static bool is_fit_owner(const struct identity *identity)
{
	return geteuid() ||
	       (identity->uid && identity->uid != NOBODY && strcmp(identity->name, "nobody") != 0);
}

/*
 * Suggests a command that opens the output to the user "rcap", or else to the one who ran sudo. If
 * there is neither, the command creates the first.
 */
static void fix_owner(struct findings *findings, const struct output_target *target)
{
	const char *sudo_uid = getenv("SUDO_UID"), *first = "";
	const struct passwd *user = getpwnam(OWN_USER);
	char quoted[QUOTED_MAX], owner[16] = OWN_USER, group[16] = OWN_USER;
	uint64_t uid;

	if (!user && sudo_uid && parse_count(sudo_uid, 1, UINT32_MAX - 1, &uid) && uid != NOBODY &&
	    (user = getpwuid((uid_t)uid))) {
		snprintf(owner, sizeof(owner), "%u", user->pw_uid);
		snprintf(group, sizeof(group), "%u", user->pw_gid);
	}
	if (!user)
		first = MAKE_OWN_USER " && ";
	shell_quote(target->directory, quoted);
	if (strcmp(target->existing, target->directory) != 0)
		findings_fix(findings, "%ssudo install -d -o %s -g %s -m 750 %s", first, owner,
			     group, quoted);
	else if (user || target->destination.series)
		findings_fix(findings, "%ssudo setfacl -m u:%s:rwx %s", first, owner, quoted);
	else /* a single file needs no right to its directory */
		findings_fix(findings, MAKE_OWN_USER);
}

static void fix_by_making(struct findings *findings, const struct output_target *target,
			  const struct identity *identity)
{
	char quoted[QUOTED_MAX];

	if (is_fit_owner(identity))
		findings_fix(findings, "sudo install -d -o %u -g %u %s", identity->uid,
			     identity->gid, shell_quote(target->directory, quoted));
	else
		fix_owner(findings, target);
}

/* An ACL adds a right, where a new owner would take the directory from its present one. */
static void tell_of_rights(struct findings *findings, const struct output_target *target,
			   const struct identity *identity)
{
	const char *file = target->destination.series ? NULL : target->destination.path;
	bool has_file = file && !access(file, F_OK);
	char quoted[QUOTED_MAX];

	findings_add(findings, "output", FINDING_PROBLEM, "user %s may not write %s%s",
		     identity->name, has_file ? "" : "in ", has_file ? file : target->existing);
	if (!is_fit_owner(identity))
		fix_owner(findings, target);
	else if (strcmp(target->existing, target->directory) != 0)
		fix_by_making(findings, target, identity);
	else
		findings_fix(findings, "sudo setfacl -m u:%u:%s %s", identity->uid,
			     has_file ? "rw" : "rwx",
			     shell_quote(has_file ? file : target->directory, quoted));
}

/* Reports a path that cannot be written whatever the rights. True if it did. */
static bool tell_of_wrong_path(struct findings *findings, const struct output_target *target,
			       const struct identity *identity)
{
	const char *file = target->destination.series ? NULL : target->destination.path;
	char quoted[QUOTED_MAX];
	struct stat status;

	if (!stat(target->existing, &status) && !S_ISDIR(status.st_mode)) {
		findings_add(findings, "output", FINDING_PROBLEM, "%s is not a directory",
			     target->existing);
	} else if (file && !stat(file, &status) && S_ISDIR(status.st_mode)) {
		findings_add(findings, "output", FINDING_PROBLEM,
			     "%s is a directory: name a file in it, or use --directory", file);
	} else if (file && strcmp(target->existing, target->directory) != 0) {
		findings_add(findings, "output", FINDING_PROBLEM, "the directory %s does not exist",
			     target->directory);
		if (!is_fit_owner(identity) || access(target->existing, W_OK | X_OK))
			fix_by_making(findings, target, identity);
		else
			findings_fix(findings, "%smkdir -p %s", geteuid() ? "" : "sudo ",
				     shell_quote(target->directory, quoted));
	} else {
		return false;
	}
	return true;
}

static void examine_space(struct findings *findings, const char *directory,
			  const struct statvfs *volume)
{
	double bytes = (double)volume->f_bavail * (double)volume->f_frsize;
	char quantity[QUANTITY_TEXT_MAX];
	enum finding_level level = bytes < LITTLE_SPACE_BYTES ? FINDING_WARNING : FINDING_OK;

	findings_add(findings, "disk space", volume->f_bavail ? level : FINDING_PROBLEM,
		     "%sB free in %s", format_quantity(bytes, quantity), directory);
}

static void examine_target(struct findings *findings, const struct output_target *target,
			   const struct identity *identity)
{
	struct statvfs volume;
	struct stat status;
	char quoted[QUOTED_MAX];
	bool is_stream = !stat(target->destination.path, &status) && !S_ISREG(status.st_mode) &&
			 !S_ISDIR(status.st_mode);
	bool is_on_disk = !is_stream && !statvfs(target->existing, &volume);

	if (tell_of_wrong_path(findings, target, identity))
		return;
	if (is_on_disk && volume.f_flag & ST_RDONLY) {
		findings_add(findings, "output", FINDING_PROBLEM,
			     "%s is on a read-only file system", target->existing);
		findings_fix(findings, "sudo mount -o remount,rw \"$(stat -c %%m %s)\"",
			     shell_quote(target->existing, quoted));
		return;
	}
	if (identity_may_write(identity, target->destination))
		findings_add(findings, "output", FINDING_OK, "user %s may write it",
			     identity->name);
	else if (may_preopen(target))
		findings_add(findings, "output", FINDING_OK,
			     "root opens it before becoming user %s", identity->name);
	else
		tell_of_rights(findings, target, identity);
	if (is_on_disk && volume.f_blocks)
		examine_space(findings, target->existing, &volume);
}

static void keep_notice(void *findings, const char *line)
{
	findings_add(findings, "user", FINDING_WARNING, "%s", line);
}

int doctor_examine_output(struct findings *findings, const struct doctor_config *config,
			  struct identity *identity, struct error *err)
{
	unsigned count = findings->count;
	struct output_target target;

	find_target(&target, config);
	if (identity_choose(identity, NULL, target.destination,
			    &(struct notifier){ keep_notice, findings }, err))
		return -1;
	if (findings->count > count) {
		if (config->directory && !is_fit_owner(identity))
			fix_owner(findings, &target);
	} else if (target.destination.path && !is_fit_owner(identity)) {
		findings_add(findings, "user", FINDING_WARNING,
			     "the files would belong to user %s, whom other programs share",
			     identity->name);
		fix_owner(findings, &target);
	} else {
		findings_add(findings, "user", FINDING_OK, "a capture runs as %s", identity->name);
	}

	if (target.destination.path)
		examine_target(findings, &target, identity);
	else if (config->file)
		findings_add(findings, "output", FINDING_OK, "standard output");
	else
		findings_add(findings, "output", FINDING_NOT_CHECKED,
			     "name it with -w or --directory");
	return 0;
}
