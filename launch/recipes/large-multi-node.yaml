# For a million images or more, on 16 to 64 GPUs: each gets 256 to 64 images of a batch.
model: resnet50.a1_in1k
freeze: none
batch_size: 4096
epochs: 30
train_sizes: [128, 160, 192, 224]
relative_lr: 0.01
clip_norm: 1
trivial_augment: true
ema_decay: 0.999
checkpoint_seconds: 600
keep_every: 10
