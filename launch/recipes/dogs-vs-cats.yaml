# A flat folder of cat.0.jpg and dog.0.jpg. With --labels FILE.csv, the table gives the labels.
label_pattern: '^([A-Za-z]+)\.\d'
val_fraction: 0.2
model: inception_v3.tv_in1k
image_size: 299
freeze: backbone
dropout: 0.5
optimizer: adam
lr: 1e-4
epochs: 30
patience: 5
