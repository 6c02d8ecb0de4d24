# A model whose export is under 10 MB. With --teacher RUN, it learns from a larger one.
model: mobilenetv3_small_100.lamb_in1k
image_size: 160
frozen_stages: 2
batch_size: 32
relative_lr: 0.005
head_lr: 0.001
epochs: 10
mixup: 0.4
