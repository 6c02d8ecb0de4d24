#!/usr/bin/env bash
# What `make demo` runs: on the photos in $DATA, or else on drawn shapes.
set -euo pipefail

show() {
    printf '\n$ %s\n' "$*" >&2
    "$@"
}

settings=()
if [[ -z ${DATA:-} ]]; then
    DATA=demo/shapes
    settings=(--model lenet5 --epochs 12)
    python -m shardtune.launch.shapes "$DATA"
fi

# Named after what they come from, so that other photos never meet an earlier demo's files.
shards=demo/shards-$(cksum <<<"$DATA" | cut -d' ' -f1)
show shardtune prep "$DATA" "$shards"
run=demo/run-$(cksum <"$shards/manifest.json" | cut -d' ' -f1)

show accelerate launch --config_file launch/accelerate/one-gpu.yaml train.py \
    --data "$shards" --output "$run" ${settings[@]+"${settings[@]}"}
show shardtune eval "$run"
show shardtune predict "$run" "$DATA" >"$run-predictions.csv"
head -n 6 "$run-predictions.csv"
printf '\nOpen %s/report.html to see how it went.\n' "$run"
