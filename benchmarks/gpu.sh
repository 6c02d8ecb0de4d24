#!/usr/bin/env bash
# Everything that needs a GPU, with random weights and no network: benchmarks/gpu.sh PHOTOS
# PHOTOS has train/ and val/ class folders, with at least 12,800 training images (links will do).
set -euo pipefail
photos=$(realpath "$1")
cd "$(dirname "$0")/.."

python -m pytest -q tests/distributed/test_cuda.py

measure() {
    python benchmarks/throughput.py "$photos" --batch-size 256 --warmup 10 --steps 40 --rounds 1 "$@"
}
measure --model resnet18.a1_in1k --loops tuned shardtune ready
measure --model resnet50.a1_in1k --loops tuned shardtune
for options in --overlap-copies '--overlap-copies --augment-on-device' '--overlap-copies --cuda-graphs'; do
    echo "With $options:"
    measure --model resnet18.a1_in1k --loops shardtune --ours="$options"
done
