#!/bin/sh
# Each row says what it needs, and goes where that fits beside its neighbours: the two 10 GB tasks
# never share a 16 GB node. Nodes that fail the check run none of them.
# shellcheck disable=SC2016
set -e

scaler run --name steps --csv tasks.csv --cpus '{cores}' --mem '{memory}' --require 'test -w "${TMPDIR:-/tmp}"' \
	-- sleep 1
scaler tasks steps --csv | awk -F, 'NR > 1 { print $11 " ran in pool " $6 }'
scaler rm steps
