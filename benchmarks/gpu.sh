#!/usr/bin/env bash
# Everything that needs a GPU, with random weights, generated photos and no network.
set -euo pipefail
cd "$(dirname "$0")/.."
photos=$(mktemp -d)
trap 'rm -rf "$photos"' EXIT

python -m pytest -q tests/distributed/test_cuda.py
python benchmarks/photos.py "$photos/train" 13000
python benchmarks/photos.py "$photos/val" 100 --first 13000

measure() {
    python benchmarks/throughput.py "$photos" --batch-size 256 --warmup 10 --steps 40 --rounds 1 "$@"
}
measure --model resnet18.a1_in1k --loops tuned shardtune ready
measure --model resnet50.a1_in1k --loops tuned shardtune
for options in --overlap-copies '--overlap-copies --augment-on-device' '--overlap-copies --cuda-graphs'; do
    echo "With $options:"
    measure --model resnet18.a1_in1k --loops shardtune --ours="$options"
done
