#!/usr/bin/env bash
# Everything that needs a GPU, in ten minutes on an H100, with generated images, random weights and
# no network. It prints each result as it has it, and goes on past a failure.
#
#   benchmarks/gpu.sh --pack      where there is a network: fills .wheels/ for Python 3.12 on x86-64
#   benchmarks/gpu.sh [PART...]   on the GPU's machine, in a copy of the checkout with .wheels/
#   benchmarks/gpu.sh --rehearse  all of it at toy size, on a CPU
# shellcheck disable=SC2317  # The parts are called by name.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

if [[ ${1:-} == --pack ]]; then
    # What a machine with torch, timm and accelerate may lack. The benchmarks do not use W&B.
    rm -rf .wheels
    python -m pip download --quiet --dest .wheels --only-binary :all: --python-version 3.12 \
        --platform=manylinux_2_{17,27,28}_x86_64 --no-deps filelock pillow-heif &&
        python -m pip download --quiet --dest .wheels --only-binary :all: --python-version 3.12 \
            --platform=manylinux_2_17_x86_64 pydantic openpyxl
    exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONUNBUFFERED=1 WANDB_MODE=disabled
if [[ -d .wheels ]] && ! python -c 'import shardtune' 2>/dev/null; then
    python -m pip install --quiet --no-index --no-deps --no-build-isolation --ignore-requires-python \
        --target "$scratch/site" .wheels/*.whl . || exit
    export PYTHONPATH=$scratch/site
fi

photos=3000 many_photos=12800 test_options=(--gpu) job=() work=(--batch-size 256 --epochs 4)
small=resnet18.a1_in1k large=resnet50.a1_in1k default=convnext_tiny.fb_in22k_ft_in1k
if [[ ${1:-} == --rehearse ]]; then
    shift
    export CUDA_VISIBLE_DEVICES="" TORCHDYNAMO_DISABLE=1
    photos=30 many_photos=30 test_options=(-m "gpu or gpu_too") job=(--effort fast)
    small=test_resnet large=test_resnet default=test_resnet
    work=(--batch-size 16 --epochs 2 --size 32)
fi

generate() {
    [[ -d $scratch/$1 ]] || {
        python benchmarks/photos.py "$scratch/$1/train" "$1" &&
            python benchmarks/photos.py "$scratch/$1/val" $(($1 > 300 ? 300 : 10)) --first "$1"
    }
}

throughput() {
    generate "$many_photos" && timeout 200 python benchmarks/throughput.py \
        "$scratch/$many_photos" "${work[@]}" --model "$@"
}

# The CUDA tests, which include NCCL with a rank for each GPU.
tests() {
    timeout 240 python -m pytest -q --tb=short "${test_options[@]}" \
        tests/training/test_cuda.py tests/loading/test_resident.py
}

# From a folder of photos to the report, with no settings.
job() {
    generate "$photos" && timeout 120 python benchmarks/job.py "$scratch/$photos" "$default" "${job[@]}"
}

resnet18() { throughput "$small" --loops expert shardtune; }
resnet50() { throughput "$large" --loops shardtune expert; }
compiled18() { throughput "$small" --loops shardtune --ours=--compile; }
compiled50() { throughput "$large" --loops shardtune --ours=--compile; }
streamed() { throughput "$small" --loops shardtune --ours='--cache-share 0'; }
host() { generate "$photos" && python benchmarks/host_time.py "$scratch/$photos"; }

(($#)) || set -- tests job resnet18 resnet50 host streamed compiled50 compiled18
failures=0
for part; do
    echo "== $part, at $SECONDS s"
    "$part" || {
        echo "== $part FAILED"
        failures=$((failures + 1))
    }
done
exit $((failures > 0))
