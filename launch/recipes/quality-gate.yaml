# train/ and validation/ hold a folder for each verdict, such as good, blurry and too_far.
model: efficientnet_b0.ra_in1k
freeze: backbone
class_weights: balanced
optimizer: adam
lr: 3e-4
batch_size: 64
device_batch: 16
epochs: 30
keep_every: 10
