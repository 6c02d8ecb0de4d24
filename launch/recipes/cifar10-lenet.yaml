# Add --data cifar100, or --data FOLDER, for another set.
data: cifar10
val_fraction: 0.02
model: lenet5
batch_size: 128
lr: 5e-3
epochs: 24
log_every: 200
