#include "tests/nicsim/host/intercept.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/nicsim/support.h"

/* The user-notification ABI, which Linux 4.18's headers lack. */
struct notification {
	uint64_t id;
	uint32_t pid, flags;
	struct seccomp_data data;
};

struct response {
	uint64_t id;
	int64_t value;
	int32_t error;
	uint32_t flags;
};

struct fd_gift {
	uint64_t id;
	uint32_t flags, source, target, target_flags;
};

#define NOTIFICATION_RECEIVE _IOWR('!', 0, struct notification)
#define NOTIFICATION_SEND _IOWR('!', 1, struct response)
#define NOTIFICATION_ADD_FD _IOW('!', 3, struct fd_gift)

enum { RETURN_NOTIFY = 0x7fc00000, GIFT_AT_TARGET = 1, RESPONSE_CONTINUE = 1 };
enum { FLAG_SPEC_ALLOW = 1 << 2, FLAG_NEW_LISTENER = 1 << 3, FLAG_WAIT_KILLABLE = 1 << 5 };

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define NOTIFY_OF(request) UNLESS(request, 1), RETURN(RETURN_NOTIFY)

int intercept_install(void)
{
	struct sock_filter code[] = {
		LOAD(nr),
		UNLESS(SYS_ioctl, 13),
		LOAD(args[1]),
		NOTIFY_OF(SIOCETHTOOL),
		NOTIFY_OF(SIOCGHWTSTAMP),
		NOTIFY_OF(SIOCSHWTSTAMP),
		NOTIFY_OF(PTP_SYS_OFFSET),
		NOTIFY_OF(OFFSET_EXTENDED),
		UNLESS(RDMA_VERBS_IOCTL, 7),
		RETURN(RETURN_NOTIFY),
		/* Where the kernel answers RDMA netlink, libibverbs would not look in sysfs. */
		UNLESS(SYS_socket, 5),
		LOAD(args[0]),
		UNLESS(AF_NETLINK, 3),
		LOAD(args[2]),
		UNLESS(NETLINK_RDMA, 1),
		RETURN(SECCOMP_RET_ERRNO | EPROTONOSUPPORT),
		RETURN(SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { COUNT_OF(code), code };
	/* Without a killable wait, a signal could make a command run twice. */
	int flags = FLAG_NEW_LISTENER | FLAG_WAIT_KILLABLE | FLAG_SPEC_ALLOW;

	return (int)must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program),
			 "cannot install a seccomp listener (needs root, Linux 5.19, and no other "
			 "listener above this process)");
}

bool intercept_receive(int listener, struct caller *caller)
{
	struct notification call = { 0 };

	if (ioctl(listener, NOTIFICATION_RECEIVE, &call))
		return false;
	*caller = (struct caller){ listener,	      call.id,
				   (int)call.pid,     (int)call.data.args[0],
				   call.data.args[2], (uint32_t)call.data.args[1] };
	return true;
}

void caller_answer(const struct caller *caller, int result)
{
	struct response response = { .id = caller->id, .error = result };

	ioctl(caller->listener, NOTIFICATION_SEND, &response);
}

void caller_pass_on(const struct caller *caller)
{
	struct response response = { .id = caller->id, .flags = RESPONSE_CONTINUE };

	ioctl(caller->listener, NOTIFICATION_SEND, &response);
}

int caller_give_fd(const struct caller *caller, int fd, int at)
{
	struct fd_gift gift = { .id = caller->id, .source = fd, .target_flags = O_CLOEXEC };

	if (at >= 0) {
		gift.flags = GIFT_AT_TARGET;
		gift.target = at;
	}
	fd = ioctl(caller->listener, NOTIFICATION_ADD_FD, &gift);
	return fd < 0 ? -errno : fd;
}

bool caller_stat_fd(const struct caller *caller, int fd, struct stat *status)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", caller->tid, fd);
	return !stat(path, status);
}

bool caller_is_capable(const struct caller *caller, int capability)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, caller->tid };
	struct __user_cap_data_struct sets[2];
	struct stat ours, theirs;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/ns/user", caller->tid);
	if (!stat("/proc/self/ns/user", &ours) && !stat(path, &theirs) &&
	    ours.st_ino != theirs.st_ino)
		return false;
	return !syscall(SYS_capget, &header, sets) &&
	       sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}
