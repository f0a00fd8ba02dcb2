#include "fleet/ship/delivery.h"

#include "fleet/clickhouse/load.h"
#include "fleet/ship/upload.h"

struct file_job {
	struct ship_channel *channel;
	struct loss_finder *finder;
	struct delivery result;
	struct examined_file file;
	const struct shipped_file *old; /* its row, or NULL */
	struct shipped_file row;
	char url[LAYOUT_URL_MAX];
	struct error err;
	bool is_own_fault; /* `err` has not been told as a server's */
};

static bool is_unchanged(const struct shipped_file *row, const struct waiting_file *file)
{
	return row->state & SHIPPED_PRESENT && row->bytes == file->bytes &&
	       row->modified_ns == file->modified_ns && !strcmp(row->series, file->directory->path);
}

static bool lacks_upload(const struct ship_channel *channel, const struct shipped_file *row,
			 uint64_t index_bytes)
{
	return channel->kind == SHIP_CAPTURES && channel->state->config.store &&
	       (!*row->url || (index_bytes && index_bytes != row->index_bytes));
}

/* A live recorder never uses a name again. A replay or -w may. */
static enum file_progress progress_of(const struct waiting_file *file, bool has_sidecar,
				      const struct sidecar *sidecar)
{
	return file->sequence && has_sidecar && !sidecar->replay ? PROGRESS_SETTLED : PROGRESS_DONE;
}

/* After a restart, most files need not even be opened. */
static const struct shipped_file *find_unchanged(const struct shipped_files *rows,
						 const struct waiting_file *file)
{
	for (size_t i = 0; i < rows->count; i++)
		if (is_unchanged(&rows->files[i], file) && !strcmp(rows->files[i].name, file->name))
			return &rows->files[i];
	return NULL;
}

/* Its identity has changed if its sidecar has come or gone, or if its start is damaged. */
static bool is_same_content(const struct shipped_file *row, const struct examined_file *file)
{
	const struct sidecar *was = &row->sidecar, *is = &file->sidecar;

	if (row->identity == file->identity)
		return true;
	if (row->has_sidecar != file->has_sidecar)
		return row->bytes == file->bytes && row->span.last_ns == file->span.last_ns;
	return file->has_sidecar && (row->state == SHIPPED_DAMAGED || file->is_damaged) &&
	       was->packets == is->packets && was->bytes == is->bytes &&
	       was->first_ns == is->first_ns && was->last_ns == is->last_ns;
}

static const struct shipped_file *find_row(const struct shipped_files *rows,
					   const struct examined_file *file)
{
	for (size_t i = 0; i < rows->count; i++)
		if (rows->files[i].state & SHIPPED_PRESENT &&
		    !strcmp(rows->files[i].name, file->name.original) &&
		    is_same_content(&rows->files[i], file))
			return &rows->files[i];
	return NULL;
}

/* A damaged file may have been restored, and one with no sidecar may have grown. */
static bool is_better(const struct examined_file *file, const struct shipped_file *old)
{
	if (file->name.is_copy)
		return false;
	if (old->state == SHIPPED_DAMAGED)
		return file->bytes != old->bytes || file->modified_ns != old->modified_ns;
	return !file->has_sidecar && !old->has_sidecar && file->bytes > old->bytes;
}

static struct shipped_file new_row(const struct examined_file *file, const struct shipped_file *old)
{
	return (struct shipped_file){ .name = file->name.original,
				      .sequence = file->name.archive.sequence,
				      .identity = old ? old->identity : file->identity,
				      .span = file->span,
				      .state = file->is_damaged ? SHIPPED_DAMAGED : SHIPPED_WHOLE,
				      .bytes = file->bytes,
				      .modified_ns = file->modified_ns,
				      .url = "" };
}

static int load_records(struct file_job *job)
{
	struct flow_load load = { .path = job->file.path,
				  .progress = channel_note_progress,
				  .context = job->channel };
	struct shipped_file *row = &job->row;

	row->recorder = job->channel->state->config.recorder;
	if (clickhouse_load(job->channel->db, &load, row, &job->err)) {
		/* The server may refuse just this file, which must not hold up the others. */
		job->result.progress = PROGRESS_FAILED;
		return channel_database_failed(job->channel, &job->err);
	}
	job->is_own_fault = true;
	if (load.is_damaged && load.damage.code) {
		job->err = load.damage;
		return -1;
	}
	if (load.is_damaged) {
		job->file.damage = load.damage;
		row->state = SHIPPED_DAMAGED;
	}
	row->span.first_ns = MIN(row->span.first_ns, load.span.first_ns);
	row->span.last_ns = MAX(row->span.last_ns, load.span.last_ns);
	job->result.records = row->records;
	return 0;
}

static int upload(struct file_job *job)
{
	struct ship_state *state = job->channel->state;
	uint64_t failures = ship_state_read(state).servers[SERVER_STORE].failures;

	if (!upload_capture(job->channel, &job->file, &job->row, job->url, &job->err))
		return 0;
	job->is_own_fault = failures == ship_state_read(state).servers[SERVER_STORE].failures;
	return -1;
}

/* A file that has changed meanwhile is not what was sent. One that has gone was read whole. */
static int check_unchanged(struct file_job *job)
{
	job->is_own_fault = closed_file_check(&job->file, &job->err) && job->err.code != ENOENT;
	return -job->is_own_fault;
}

/* A row replaces only one of the same span. */
static int retire_old_row(struct file_job *job)
{
	struct shipped_file old = *job->old;

	if (old.span.first_ns == job->row.span.first_ns &&
	    old.span.last_ns == job->row.span.last_ns)
		return 0;
	old.state = SHIPPED_PRUNED;
	if (*old.url && *job->row.url)
		job->result.stale_url = strdup(old.url);
	return channel_add(job->channel, &old);
}

static int list_file(struct file_job *job)
{
	const struct followed_directory *directory = job->result.file->directory;

	job->is_own_fault = false;
	if (losses_check_before(job->finder, job->channel, directory, &job->row))
		return -1;
	if (job->old && retire_old_row(job))
		return -1;
	job->row.series = directory->path;
	if (channel_add(job->channel, &job->row))
		return -1;
	job->result.is_damaged = job->result.is_new && job->row.state == SHIPPED_DAMAGED;
	if (job->result.is_damaged)
		ship_warn(&job->channel->state->config, &job->file.damage,
			  "what can be read of it is shipped");
	return 0;
}

static int ship_file(struct file_job *job, bool can_list)
{
	const struct examined_file *file = &job->file;
	const struct shipped_file *old = job->old;
	bool is_new = !old || is_better(file, old);
	bool is_amended = !is_new && file->has_sidecar &&
			  (!old->has_sidecar || old->sidecar.lost != file->sidecar.lost ||
			   old->sidecar.may_lack_more != file->sidecar.may_lack_more);
	bool must_upload;

	job->row = is_new ? new_row(file, old) : *old;
	if (file->has_sidecar) {
		job->row.has_sidecar = true;
		job->row.sidecar = file->sidecar;
	}
	must_upload = lacks_upload(job->channel, &job->row, file->index_bytes) ||
		      (is_amended && *job->row.url && job->channel->state->config.store &&
		       !file->is_damaged);
	if (!is_new && !is_amended && !must_upload &&
	    !strcmp(old->series, job->result.file->directory->path))
		return losses_check_before(job->finder, job->channel, job->result.file->directory,
					   old);
	job->result.is_new = is_new || (must_upload && !*old->url);
	if ((must_upload && upload(job)) ||
	    (is_new && job->channel->kind == SHIP_FLOWS && load_records(job)) ||
	    check_unchanged(job))
		return -1;
	return can_list ? list_file(job) : 0;
}

/* A file that is gone is counted when the next one names it. */
static void note_failure(struct file_job *job)
{
	int code = job->err.code;

	job->result.is_new = false;
	if (!job->is_own_fault || code == ENOENT || code == ESTALE || code == ECANCELED)
		return;
	job->result.progress = PROGRESS_FAILED;
	if (job->result.file->progress != PROGRESS_FAILED)
		ship_warn(&job->channel->state->config, &job->err,
			  "it is not shipped yet, and the others go on");
}

static void examine_and_ship(struct file_job *job, const struct shipped_files *rows)
{
	const struct waiting_file *waiting = job->result.file;
	struct examined_file *file = &job->file;

	if ((job->is_own_fault =
		     closed_file_examine(file, waiting->directory->path, waiting->name,
					 job->channel->kind == SHIP_FLOWS, &job->err))) {
		note_failure(job);
		return;
	}
	job->result.first_ns = file->span.first_ns;
	job->result.has_sound_index = file->index_bytes;
	if (rows && !job->old)
		job->old = find_row(rows, file);
	if (file->span.last_ns < ship_expiry_ns(&job->channel->state->config)) {
		job->result.is_expired = !job->old;
	} else if (ship_file(job, rows)) {
		note_failure(job);
		return;
	} else if (!rows) {
		job->result.progress = PROGRESS_STORED;
		job->result.is_new = false;
		return;
	}
	job->result.progress = progress_of(waiting, file->has_sidecar, &file->sidecar);
}

struct delivery deliver_file(struct ship_channel *channel, struct loss_finder *finder,
			     struct waiting_file *file, const struct shipped_files *rows)
{
	struct file_job job = { .channel = channel,
				.finder = finder,
				.result.file = file,
				.old = rows ? find_unchanged(rows, file) : NULL };

	ship_backlog_look_beside(file);
	if (job.old && !lacks_upload(channel, job.old, file->index_bytes) &&
	    !ship_backlog_is_recent(file->directory, file->sequence)) {
		if (!losses_check_before(finder, channel, file->directory, job.old))
			job.result.progress =
				progress_of(file, job.old->has_sidecar, &job.old->sidecar);
		job.result.has_sound_index = job.old->index_bytes;
	} else {
		examine_and_ship(&job, rows);
		closed_file_close(&job.file);
	}
	if (job.result.progress >= PROGRESS_DONE)
		losses_note_listed(finder, file->directory->path, file->sequence);
	return job.result;
}
