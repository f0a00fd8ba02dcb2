#include "engine/process/privilege.h"

#include <cap-ng.h>
#include <errno.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/guard/path.h"

/* libcap-ng remembers a thread id, which a forked child would go on using. */
static bool is_permitted(unsigned capability)
{
	capng_setpid((int)syscall(SYS_gettid));
	return !capng_get_caps_process() && capng_have_capability(CAPNG_PERMITTED, capability) == 1;
}

bool privilege_can_capture(void)
{
	return is_permitted(CAP_NET_RAW);
}

bool privilege_can_set_links(void)
{
	return is_permitted(CAP_NET_ADMIN);
}

bool privilege_can_lock_memory(void)
{
	return is_permitted(CAP_IPC_LOCK);
}

void privilege_raise_locked_memory(void)
{
	struct rlimit limit = { RLIM_INFINITY, RLIM_INFINITY };

	if (setrlimit(RLIMIT_MEMLOCK, &limit) && !getrlimit(RLIMIT_MEMLOCK, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_MEMLOCK, &limit);
	}
}

int privilege_keep(unsigned keep, struct error *err)
{
	bool net_raw = is_permitted(CAP_NET_RAW) && keep & KEEP_NET_RAW;
	bool ipc_lock = keep & KEEP_IPC_LOCK && is_permitted(CAP_IPC_LOCK);
	bool net_admin = keep & KEEP_NET_ADMIN && is_permitted(CAP_NET_ADMIN);
	bool sys_admin = keep & KEEP_SYS_ADMIN && is_permitted(CAP_SYS_ADMIN);

	/* An empty inheritable set empties the ambient one too: capabilities(7). */
	capng_clear(CAPNG_SELECT_CAPS);
	if (net_raw)
		capng_update(CAPNG_ADD, CAPNG_EFFECTIVE | CAPNG_PERMITTED, CAP_NET_RAW);
	if (ipc_lock)
		capng_update(CAPNG_ADD, CAPNG_EFFECTIVE | CAPNG_PERMITTED, CAP_IPC_LOCK);
	if (net_admin)
		capng_update(CAPNG_ADD, CAPNG_EFFECTIVE | CAPNG_PERMITTED, CAP_NET_ADMIN);
	if (sys_admin)
		capng_update(CAPNG_ADD, CAPNG_EFFECTIVE | CAPNG_PERMITTED, CAP_SYS_ADMIN);
	if (capng_apply(CAPNG_SELECT_CAPS))
		return fail(err, errno, NULL, "cannot drop capabilities");
	return 0;
}

int privilege_drop(const struct identity *identity, unsigned keep, struct error *err)
{
	uid_t uid = identity->uid;
	gid_t gid = identity->gid;

	guard_path_stay_strict();
	if (is_permitted(CAP_SETPCAP)) {
		capng_clear(CAPNG_SELECT_BOUNDS);
		capng_apply(CAPNG_SELECT_BOUNDS);
	}
	/* An ordinary user cannot clear their groups, and may need them to write the output. */
	if (!geteuid() && setgroups(0, NULL) && uid && getgroups(0, NULL))
		return fail(err, errno, NULL, "cannot leave root's groups");
	if (uid != getuid() || uid != geteuid()) {
		/* Otherwise leaving uid 0 clears the permitted set: capabilities(7). */
		prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0);
		if (setresgid(gid, gid, gid) || setresuid(uid, uid, uid))
			return fail(err, errno, NULL, "cannot become user %s", identity->name);
		prctl(PR_SET_KEEPCAPS, 0, 0, 0, 0);
	}
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		return fail(err, errno, NULL, "cannot set no_new_privs");
	return privilege_keep(keep, err);
}
