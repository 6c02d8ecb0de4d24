# Every layer is trained. Add --freeze backbone for the last layer only.
model: resnet18.tv_in1k
freeze: none
optimizer: sgd
lr: 0.003
momentum: 0.9
epochs: 3
