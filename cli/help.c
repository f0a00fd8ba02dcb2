/* The text of `rcap --help`. */
#include "cli/commands.h"

/* It fits 80 columns by 24 lines, with the prompt. */
const char capture_help[] =
	"rcap -i ens1 'tcp port 5201' -w out.pcap        record one flow, both directions\n"
	"rcap -i ens1 -C 1000 -W 20 -w ring.pcap         keep the newest 20 GB\n"
	"rcap -r /var/lib/rcap --from -10m 'port 443'    search a recording, and list it\n"
	"rcap run /etc/rcap/rcap.rules                   many rules, many outputs\n"
	"Usage: rcap [-i IF | -r FILE|DIR]... [-w FILE] [FLAG]... [FILTER]\n"
	"       rcap run|check|explain|status|reload|rotate|trigger --help\n"
	"       rcap doctor|selftest|index|flows|rdma|fleet|extcap --help\n"
	"  -i IF      name, number or any; -D lists   -w FILE    - is standard output\n"
	"  -r FILE    pcap or pcapng; -V reads a list -c N       stop after N packets\n"
	"  -F FILE    read the filter from a file     -s BYTES   keep this much of each\n"
	"  -Q DIR     in, out or inout                -C MB      rotate by size\n"
	"  -p         no promiscuous mode             -G SECONDS rotate by time\n"
	"  -B KIB     size of the receive rings       -W N       limit the files to N\n"
	"  -Z USER    run as this user                -z PROGRAM run on each closed file\n"
	"  --decap all  take packets out of tunnels   --dedup TIME, --cutoff SIZE\n"
	"  Without -w it lists packets: -e link header, -t time, -v detail, -x -X -A data\n"
	"  --backend auto|mlx5|kernel, --tap TAP      --duration TIME, --max-size SIZE\n"
	"  --queues N, --cpus LIST, --per-queue       --micro, --nano, --format FORMAT\n"
	"  --from TIME, --to TIME, --flow ID  with -r --index, --keep SIZE|TIME, --netns\n"
	"  --literal  select exactly as tcpdump does  --stats FILE  statistics, in JSON\n"
	"  --fail-on-loss  exit 2 on any loss         --announce    name each closed file\n"
	"The filter is tcpdump's (man pcap-filter), with roce and pfc. More in: man rcap\n";
