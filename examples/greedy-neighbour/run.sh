#!/bin/sh
# Twelve modules share a node. Each sees its own share of the cores, which is what joblib's n_jobs=-2
# counts from. Module 7 keeps a gigabyte in memory: it alone is stopped, and its peak is reported.
# shellcheck disable=SC2016

scaler run --array 1-12 --mem 200M --keep-order --shell '
	echo "module {i} sees $LOKY_MAX_CPU_COUNT core"
	[ {i} != 7 ] || head -c 1G /dev/zero | tail | sleep 60'
[ $? = 1 ] # some task failed
