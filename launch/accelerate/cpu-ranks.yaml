# Several ranks on a machine without a GPU, to try a distributed run:
#   accelerate launch --config_file launch/accelerate/cpu-ranks.yaml train.py --data DIR --output RUN
compute_environment: LOCAL_MACHINE
mixed_precision: "no" # Leaves the choice to --precision.
# MULTI_CPU needs MPI and starts one process without it. This starts them all, and they use gloo.
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
