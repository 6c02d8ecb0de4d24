# Set `data` and `output` below, then:
#   wandb sweep --project PROJECT launch/sweep.yaml
#   wandb agent ENTITY/PROJECT/SWEEP_ID
# Each trial gets its own folder, OUTPUT/<run id>.
program: shardtune.train
command: ["${env}", "${interpreter}", "-m", "${program}", "${args}"]
method: bayes
run_cap: 24
metric:
  name: val/accuracy
  goal: maximize
parameters:
  data:
    value: shards
  output:
    value: runs/sweep
  relative_lr:
    distribution: log_uniform_values
    min: 0.0005
    max: 0.01
  weight_decay:
    distribution: log_uniform_values
    min: 0.001
    max: 0.2
  crop_scale:
    distribution: uniform
    min: 0.2
    max: 0.9
  epochs:
    values: [5, 10, 20]
