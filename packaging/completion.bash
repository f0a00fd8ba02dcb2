# bash completion for rcap(8). A new command needs only a line in _rcap_flags.
# shellcheck shell=bash

declare -gA _rcap_flags=(
	[capture]="-B -c -C -d -D -F -G -i -j -J -l -L -p -Q -r -s -U -v -V -w -W -y -z -Z --align
		--announce --backend --count --cpus --cqe-compression --cutoff --decap --dedup
		--duration --fail-on-loss --flow --format --from --immediate-mode --index --keep
		--literal --literal-vlan --max-size
		--micro --nano --no-end-padding --no-relaxed-ordering --per-queue --queues
		--netns --stats --stripe --tap --to --version"
	[check]="--literal --literal-vlan"
	[doctor]="-i -w --decap --directory --json"
	[explain]="-i --decap --dedup --literal --literal-vlan --rules --tap"
	[extcap]="--remote"
	[fleet]="--version"
	[flows]="-B -c -F -i -p -r -V -Z --backend --by --cpus --csv --decap --dedup --duration
		--fail-on-loss --flow --from --json --queues --stats --tap --to --top"
	[index]="--force --list"
	[rdma]="-B -c -F -i -p -r -s -V -Z --flow --backend --cpus --duration --fail-on-loss --html --json
		--cqe-compression --decap --dedup --no-end-padding --no-relaxed-ordering
		--from --link-speed --literal --literal-vlan --netns --queues --stats --tap --to
		--watch"
	[reload]="--control"
	[rotate]="--control"
	[trigger]="--control"
	[run]="-B -i -p -r -Z --backend --control --cpus --directory --duration --fail-on-loss
		--cqe-compression --decap --dedup --no-end-padding --no-relaxed-ordering
		--from --literal --literal-vlan --netns --queues --stats --tap --to --wait"
	[selftest]="-i --duration"
	[status]="--all --control --json --prometheus --watch"
)

declare -gA _rcap_fleet_flags=(
	[fetch]="-c -F -s -w --clickhouse --flow --format --from --literal --literal-vlan --store --to"
	[flows]="-F --by --clickhouse --csv --flow --from --json --to --top"
	[ship]="--clickhouse --keep --metrics --name --once --store"
	[status]="--clickhouse --json"
)

_rcap_offer() {
	mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}")
}

# Where nothing is offered, the shell completes file names.
_rcap() {
	local table=_rcap_flags flags=${_rcap_flags[capture]} position=1 commands path

	COMPREPLY=()
	if [[ ${COMP_WORDS[0]} == *rcap-fleet ]]; then
		table=_rcap_fleet_flags flags=${_rcap_flags[fleet]}
	elif ((COMP_CWORD > 1)) && [[ ${COMP_WORDS[1]} == fleet ]]; then
		table=_rcap_fleet_flags flags=${_rcap_flags[fleet]} position=2
	fi
	local -n flags_of=$table
	commands=${!flags_of[*]}
	if ((COMP_CWORD > position)) && [[ " $commands " == *" ${COMP_WORDS[position]} "* ]]; then
		flags=${flags_of[${COMP_WORDS[position]}]}
	fi
	case ${COMP_WORDS[COMP_CWORD - 1]} in
	-i | --interface)
		for path in /sys/class/net/*/ any/; do
			path=${path%/}
			[[ ${path##*/} != "${COMP_WORDS[COMP_CWORD]}"* ]] || COMPREPLY+=("${path##*/}")
		done
		;;
	-Q | --direction) _rcap_offer -W "in out inout" ;;
	-j | --time-stamp-type) _rcap_offer -W "host adapter adapter_unsynced" ;;
	roce) _rcap_offer -W "qp opcode" ;;
	opcode) _rcap_offer -W "send write read atomic ack nak cnp cm" ;;
	-s | --snapshot-length) _rcap_offer -W headers ;;
	-z) _rcap_offer -c ;;
	-Z) _rcap_offer -u ;;
	--backend) _rcap_offer -W "auto mlx5 kernel" ;;
	--by) _rcap_offer -W "flow host pair port" ;;
	--decap) _rcap_offer -W "all vxlan geneve gre erspan tzsp ipip" ;;
	--format) _rcap_offer -W "pcap pcapng pcap.zst pcapng.zst" ;;
	--stripe) _rcap_offer -d ;;
	--tap) _rcap_offer -W "mirror sniff take" ;;
	*)
		if [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
			_rcap_offer -W "$flags --help"
		elif ((COMP_CWORD == position)); then
			_rcap_offer -W "${commands/capture/}"
		fi
		;;
	esac
}

complete -o default -F _rcap rcap rcap-fleet
