#!/bin/bash
# Runs each named fuzzer for a time, and fails if any has a finding.
set -euo pipefail

if (($# < 3)) || [[ ! $2 =~ ^[1-9][0-9]*$ ]]; then
	echo "usage: $0 BUILD SECONDS NAME..." >&2
	exit 2
fi
build=$1 seconds=$2
shift 2

# Longer inputs would only be slower.
declare -A longest=([capture]=2048 [decode]=4096 [flows]=2048 [index]=1024 [rules]=768 [units]=96)

# The sanitizers cannot start under the widest address randomisation.
launcher=(setarch "$(uname -m)" --addr-no-randomize)
if unshare --net true 2>/dev/null; then
	launcher+=(unshare --net)
elif unshare --map-root-user --net true 2>/dev/null; then
	launcher+=(unshare --map-root-user --net)
else
	echo "Going on without a network namespace: none can be made here." >&2
fi

# In memory if it can be, since the targets write files for every input.
TMPDIR=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR UBSAN_OPTIONS=print_stacktrace=1
"${PYTHON:-python3}" -B "$(dirname "$0")/seeds.py" "$TMPDIR/seeds"

status=0
for name; do
	log=$build/$name.log
	mkdir -p "$build/corpus/$name" "$build/findings"
	echo "Fuzzing $name for $seconds s, into $log"
	if "${launcher[@]}" "$build/tests/fuzz/fuzz_$name" -max_total_time="$seconds" -timeout=60 \
		-max_len="${longest[$name]:-512}" -artifact_prefix="$build/findings/$name-" \
		"$build/corpus/$name" "$TMPDIR/seeds/$name" >"$log" 2>&1; then
		tail -n 1 "$log"
	else
		sed '/^#[0-9]/d' "$log" | tail -n 60
		echo "FAILED: $name"
		status=1
	fi
done
exit "$status"
