#!/bin/sh
# Lets Wireshark capture with rcap on another host, or search the recordings there. Copy it into
# Wireshark's personal extcap folder: it needs only sh and ssh.
#
# The remote shell sees one fixed command. The filter and the settings go to its standard input,
# each with a zero byte after it. The remote rcap stops when that input ends, which works through
# sudo, on a silent link, and even if this script is killed.

refuse() {
	printf 'rcap-ssh: %s\n' "$1" >&2
	exit 1
}

# Arguments: the flag, its label, its type, a tooltip, and any more fields.
offer() {
	echo "arg {number=$number}{call=--$1}{display=$2}{type=$3}{tooltip=$4}{group=$group}${5-}"
	number=$((number + 1))
}

offer_settings() {
	number=0 group=Host
	offer host Host string "A name, an address or a Host of your ssh configuration" "{required=true}"
	offer user User string "By default as ssh chooses"
	offer port Port string "By default as ssh chooses"
	offer identity "Private key" fileselect "By default as ssh chooses"
	offer config "ssh configuration" fileselect "In place of the usual file"
	offer sudo "Use sudo" boolflag "It must not ask for a password"
	offer program "Path of rcap" string "If it is not in the PATH of the host"
	if [ "$name" = rcapssh ]; then
		group=Capture
		offer interface Interface string "As rcap -D lists it" "{default=any}"
		offer netns "Network namespace" string "A process id, a name or a path"
		offer snaplen "Snap length" string "Bytes to keep of each packet, or headers"
	else
		group=Search
		offer directory Directory string "A recording, one output of it, or a capture file" \
			"{default=/var/lib/rcap}"
		offer from From string "Such as -10m, 14:30 or 2026-01-31T14:30:00Z"
		offer to To string "Such as -5m, 14:35 or 2026-01-31T14:35:00Z"
		offer flow Flow string "A Community ID, or several with commas between"
	fi
	offer decap "Take out of tunnels" string "all, or kinds such as vxlan,gre"
}

# ssh puts the host and the user into commands such as a ProxyCommand, which a shell runs.
check_word() {
	case $2 in
	-* | *[!A-Za-z0-9_.:@%+/-]*) refuse "the $1 starts with - or holds a special character" ;;
	esac
}

send_request() {
	if [ "$name" = rcapssh ]; then
		printf '%s\0' "--interface=${interface:-any}" "--netns=$netns" "--snaplen=$snaplen"
	else
		printf '%s\0' --extcap-interface=rcapsearch "--directory=$directory" "--from=$from" \
			"--to=$to" "--flow=$flow"
	fi
	printf '%s\0' "--decap=$decap" "--extcap-capture-filter=$filter" --capture ""
}

capture() {
	# First of all, since Wireshark waits until the FIFO has been opened.
	[ -p "$fifo" ] || refuse "--fifo must name a FIFO"
	exec >"$fifo"
	[ -n "$host" ] || refuse "no host is set: see the options of the interface"
	check_word host "$host"
	check_word user "$user"
	check_word "path of rcap" "$program"
	case $port in *[!0-9]*) refuse "the port is not a number" ;; esac

	private=$(mktemp -d) && mkfifo "$private/request" || exit
	ssh -T -o BatchMode=yes -o LogLevel=ERROR -o ConnectTimeout=10 -o ServerAliveInterval=5 \
		-o RemoteCommand=none -o ClearAllForwardings=yes ${config:+-F "$config"} \
		${user:+-l "$user"} ${port:+-p "$port"} ${identity:+-i "$identity"} \
		-- "$host" "$sudo${program:-rcap} extcap --remote" <"$private/request" &
	exec 3>"$private/request" >/dev/null
	rm -r "$private"

	# ssh is left to end by itself, so that the last packets and any word of loss arrive.
	trap 'exec 3>&-; interrupted=yes' HUP INT TERM
	trap '' PIPE
	{ send_request >&3; } 2>/dev/null
	while :; do
		interrupted=
		wait $!
		status=$?
		[ -n "$interrupted" ] || exit $status
	done
}

action='' name='' fifo='' filter='' host='' user='' port='' identity='' config='' sudo='' program=''
interface='' netns='' snaplen='' directory='' from='' to='' flow='' decap=''
while [ $# -gt 0 ]; do
	word=$1 value=${2-}
	shift
	case $word in *=*) value=${word#*=} ;; esac
	case ${word%%=*} in
	--extcap-interface) name=$value ;;
	--extcap-capture-filter) filter=$value ;;
	--fifo) fifo=$value ;;
	--host) host=$value ;;
	--user) user=$value ;;
	--port) port=$value ;;
	--identity) identity=$value ;;
	--config) config=$value ;;
	--program) program=$value ;;
	--interface) interface=$value ;;
	--netns) netns=$value ;;
	--snaplen) snaplen=$value ;;
	--directory) directory=$value ;;
	--from) from=$value ;;
	--to) to=$value ;;
	--flow) flow=$value ;;
	--decap) decap=$value ;;
	--sudo) sudo='sudo -n ' && continue ;;
	--extcap-interfaces | --extcap-dlts | --extcap-config | --capture) action=$word && continue ;;
	*) continue ;;
	esac
	case $word in
	*=*) ;;
	*) [ $# -gt 0 ] || refuse "$word needs a value" && shift ;;
	esac
done

case $action in
--extcap-interfaces)
	echo "extcap {version=1}{display=rcap over ssh}"
	echo "interface {value=rcapssh}{display=rcap over ssh}"
	echo "interface {value=rcapsshsearch}{display=rcap over ssh, search a recording}"
	;;
--extcap-dlts) echo "dlt {number=1}{name=EN10MB}{display=As the remote interface has it}" ;;
--extcap-config) offer_settings ;;
--capture) capture ;;
# Wireshark names no host when it checks a filter. It takes a failure as "cannot tell".
*) refuse "Wireshark runs this script from its extcap folder, and the host checks the filter" ;;
esac
