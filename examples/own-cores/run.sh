#!/bin/sh
# Say what one task needs, and it gets exactly that.
# shellcheck disable=SC2016
set -e

# Each run has two cores to itself and at most 16 GB, but books only what it is seen to use.
scaler run --array 1-8 --cpus 2 --mem-limit 16G --keep-order \
	--shell 'echo "benchmark {i}: $OMP_NUM_THREADS threads"'

# Each GPU task follows a CPU task, on the node whose scratch space holds its input.
scaler submit --name prepare --paused --array 1-4 \
	--shell 'echo "image {i}" > "scratch-$SCALER_PILOT-{i}"'
scaler submit --name train --array 1-4 --gpus 1 --after-each prepare --same-node \
	--shell 'echo "$(cat "scratch-$SCALER_PILOT-{i}"): trained on GPU $CUDA_VISIBLE_DEVICES"; rm "scratch-$SCALER_PILOT-{i}"'
scaler resume prepare
scaler wait train
scaler logs train
scaler rm train prepare
