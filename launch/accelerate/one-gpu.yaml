# accelerate launch --config_file launch/accelerate/one-gpu.yaml train.py --data DIR --output RUN
compute_environment: LOCAL_MACHINE
mixed_precision: "no" # Leaves the choice to --precision.
distributed_type: "NO"
num_machines: 1
num_processes: 1
