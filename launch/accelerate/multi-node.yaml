# Several machines. The SLURM scripts fill in the rest. Without SLURM, run this on each machine:
#   accelerate launch --config_file launch/accelerate/multi-node.yaml --machine_rank N \
#       --main_process_ip FIRST_MACHINE train.py --data DIR --output RUN
compute_environment: LOCAL_MACHINE
mixed_precision: "no" # Leaves the choice to --precision.
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 8 # Over all machines.
main_process_port: 29500
rdzv_backend: static
same_network: true
