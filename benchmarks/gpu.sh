#!/usr/bin/env bash
# Everything that needs a GPU, with random weights and no network: benchmarks/gpu.sh PHOTOS
# PHOTOS has train/ and val/ class folders, with at least 12,800 training images (links will do).
set -euo pipefail
photos=$(realpath "$1")
cd "$(dirname "$0")/.."

python -m pytest -q tests/distributed/test_cuda.py
for model in resnet18.a1_in1k resnet50.a1_in1k; do
    python benchmarks/throughput.py "$photos" --model "$model" \
        --batch-size 256 --warmup 10 --steps 40 --rounds 1
done
