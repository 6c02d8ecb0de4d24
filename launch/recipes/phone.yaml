# A model of 7 MB. With --teacher RUN, it learns from a larger one.
model: mobilenetv3_small_100.lamb_in1k
image_size: 160
freeze: none
epochs: 12
batch_size: 32
mixup: 1
