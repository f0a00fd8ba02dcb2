/* nicsim: runs a command over a model of an mlx5 adapter. See docs/nicsim.md. */
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/nicsim/loop.h"

/* A card does not queue for a CPU behind the programs that it serves. */
enum { MODEL_NICENESS = -10 };

static const char usage[] =
	"usage: nicsim --netdev NAME --wire IF [options] -- COMMAND...\n"
	"       nicsim --join SOCKET -- COMMAND...\n"
	"\n"
	"  --netdev NAME      the interface to make for the modelled adapter\n"
	"  --wire IF          the existing interface that serves as its cable\n"
	"  --control SOCKET   take test commands on this Unix socket\n"
	"  --lossless         make frames wait for a WQE instead of dropping them\n"
	"  --tso              let the host leave segmenting and checksums to the adapter\n"
	"  --clock-ticks N    start the adapter's clock at N\n"
	"  --set NAME[=N]     change the card, its clock, or an assumption (docs/nicsim.md)\n"
	"  --fail COMMAND:ERRNO[:NTH[:TIMES]]\n"
	"                     fail a verbs command, or `any`; 0 TIMES means always\n"
	"  --sibling NAME     also make the interface of the card's first function\n"
	"  --trace            print every verbs command\n"
	"  --join SOCKET      run COMMAND under the model that has this control socket\n";

struct options {
	struct nic *nic;
	const char *netdev, *sibling, *wire, *control, *join;
	uint64_t clock_ticks;
	char **command;
};

static _Noreturn void usage_fail(void)
{
	fputs(usage, stderr);
	exit(EXIT_OWN_FAILURE);
}

static const char *interface_name(const char *option)
{
	if (!*optarg || strlen(optarg) >= IFNAMSIZ || strchr(optarg, '%'))
		errx(EXIT_OWN_FAILURE, "%s needs an interface name of 1 to 15 bytes", option);
	return optarg;
}

static void option_check(const char *option, const char *error)
{
	if (error)
		errx(EXIT_OWN_FAILURE, "%s %s: %s", option, optarg, error);
}

static void option_take(struct options *options, int letter)
{
	struct nic *nic = options->nic;

	switch (letter) {
	case 'n':
		options->netdev = interface_name("--netdev");
		break;
	case 'b':
		options->sibling = interface_name("--sibling");
		break;
	case 'S':
		option_check("--set", switches_set(nic->switches, optarg, STAGE_START));
		break;
	case 'f':
		option_check("--fail", faults_order_failure(&nic->faults, optarg));
		break;
	case 'w':
		options->wire = optarg;
		break;
	case 'c':
		options->control = optarg;
		break;
	case 'j':
		options->join = optarg;
		break;
	case 'l':
		nic->is_lossless = true;
		break;
	case 's':
		nic->device.has_tso = true;
		break;
	case 't':
		nic->is_traced = true;
		break;
	case 'k':
		if (!number_parse(optarg, &options->clock_ticks) || options->clock_ticks >> 62)
			errx(EXIT_OWN_FAILURE, "--clock-ticks needs a whole number below 2^62");
		break;
	case 'h':
		fputs(usage, stdout);
		exit(0);
	default:
		usage_fail();
	}
}

static void options_parse(struct options *options, int argc, char **argv)
{
	static const struct option known[] = {
		{ "netdev", required_argument, NULL, 'n' },
		{ "wire", required_argument, NULL, 'w' },
		{ "control", required_argument, NULL, 'c' },
		{ "join", required_argument, NULL, 'j' },
		{ "lossless", no_argument, NULL, 'l' },
		{ "tso", no_argument, NULL, 's' },
		{ "trace", no_argument, NULL, 't' },
		{ "clock-ticks", required_argument, NULL, 'k' },
		{ "set", required_argument, NULL, 'S' },
		{ "fail", required_argument, NULL, 'f' },
		{ "sibling", required_argument, NULL, 'b' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	int letter, count = 0;

	for (; (letter = getopt_long(argc, argv, "+h", known, NULL)) != -1; count++)
		option_take(options, letter);
	if (optind == argc || (options->join ? count > 1 : !options->netdev || !options->wire))
		usage_fail();
	options->command = argv + optind;
}

static _Noreturn void command_exec(char **command)
{
	execvp(command[0], command);
	warn("cannot run %s", command[0]);
	_exit(EXIT_CANNOT_RUN);
}

/* Takes over the signals that can be passed on, and leaves job control as it is. */
static int signals_open(sigset_t *old)
{
	sigset_t signals;

	sigfillset(&signals);
	sigdelset(&signals, SIGTSTP);
	sigdelset(&signals, SIGTTIN);
	sigdelset(&signals, SIGTTOU);
	sigprocmask(SIG_BLOCK, &signals, old);
	sigdelset(&signals, SIGPIPE); /* from the model's own writes */
	signal(SIGCHLD, SIG_DFL);     /* if ignored, the child's status would be lost */
	return (int)must(signalfd(-1, &signals, SFD_CLOEXEC), "cannot watch for signals");
}

static pid_t command_start(char **command, const sigset_t *mask)
{
	pid_t child = (pid_t)must(fork(), "cannot start %s", command[0]);

	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigprocmask(SIG_SETMASK, mask, NULL);
	command_exec(command);
}

int main(int argc, char **argv)
{
	static struct nic nic; /* large, and the clock's thread uses it to the very end */
	struct options options = { .nic = &nic, .clock_ticks = 1ull << 36 };
	struct control control;
	int signal_fd, listener, status;
	sigset_t mask;
	pid_t child;

	nic_init(&nic);
	options_parse(&options, argc, argv);
	if (options.join) {
		control_join(options.join);
		command_exec(options.command);
	}
	signal_fd = signals_open(&mask);
	wire_open(&nic.wire, options.wire);
	nic.device.netdev_name = options.netdev;
	device_start(&nic, options.sibling);
	listener = intercept_install();
	control_open(&control, &nic, options.control);
	control.listeners[control.listener_count++] = listener;
	wire_claim(&nic.wire);
	child = command_start(options.command, &mask);
	setpriority(PRIO_PROCESS, 0, MODEL_NICENESS);
	clock_start(&nic.clock, options.clock_ticks, nic.switches[SW_CLOCK_KHZ]);
	nic_tune_clock(&nic);

	status = loop_run(&control, signal_fd, child);

	if (wire_count_lost(&nic.wire) + nic.netdev.lost)
		warnx("the model itself lost %" PRIu64 " frames", nic.wire.lost + nic.netdev.lost);
	wire_restore(&nic.wire);
	control_close(&control);
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
