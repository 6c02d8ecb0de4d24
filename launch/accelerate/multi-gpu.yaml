# Several GPUs in one machine:
#   accelerate launch --config_file launch/accelerate/multi-gpu.yaml --num_processes 4 \
#       train.py --data DIR --output RUN
compute_environment: LOCAL_MACHINE
mixed_precision: "no" # Leaves the choice to --precision.
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
