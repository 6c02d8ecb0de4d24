"""The training loops that shardtune is measured against. Each prints a JSON line for each epoch."""

import argparse
import json
import multiprocessing
import os
import time
from functools import partial
from pathlib import Path

import timm
import torch
from timm.data import create_dataset, create_loader, resolve_model_data_config
from timm.optim import create_optimizer_v2
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from shardtune.classifier.hardware import Hardware, best_device
from shardtune.classifier.lenet import LeNet5

DEVICE = best_device()
CORES = len(os.sched_getaffinity(0))
WORKERS = min(CORES, 16)
SIZE = 224
AUGMENTED = (transforms.RandomResizedCrop(SIZE, (0.5, 1)), transforms.RandomHorizontalFlip())
CENTRED = (transforms.Resize(256), transforms.CenterCrop(SIZE))
FLIPS = {"none": (0, 0), "mirror": (0.5, 0), "both": (0.5, 0.5)}


class Classes:
    """Images in class folders."""

    def __init__(self, data, smoothing):
        self.data, self.loss = data, partial(cross_entropy, label_smoothing=smoothing)
        self.outputs = len(list((data / "train").iterdir()))

    def dataset(self, split):
        return create_dataset("", str(self.data / split))

    def scores(self, logits, labels):
        right = (logits.argmax(1) == labels).double()
        recalls = labels.bincount(right) / labels.bincount()
        return {"accuracy": float(right.mean()), "balanced_accuracy": float(recalls.nanmean())}


class Table:
    """Tags or numbers, from rows of path, split and targets. timm's loader carries row numbers."""

    def __init__(self, data, rows):
        self.data, self.rows = data, rows
        self.targets = torch.tensor([targets for _, _, targets in rows]).float()
        self.outputs = self.targets.shape[1]
        if self.outputs == 1:
            train = self.targets[[split == "train" for _, split, _ in rows]]
            self.targets = (self.targets - train.mean()) / train.std()

    def dataset(self, split):
        dataset = create_dataset("", str(self.data))
        numbered = enumerate(self.rows)
        dataset.reader.samples = [(self.data / row[0], n) for n, row in numbered if row[1] == split]
        return dataset

    def loss(self, logits, rows):
        loss = mse_loss if self.outputs == 1 else binary_cross_entropy_with_logits
        return loss(logits.float(), self.targets[rows.cpu()].to(logits.device))

    def scores(self, logits, rows):
        from sklearn.metrics import average_precision_score, r2_score

        if self.outputs == 1:
            return {"r2": r2_score(self.targets[rows], logits)}
        return {"mean_average_precision": average_precision_score(self.targets[rows], logits)}


def new_model(options):
    outputs = options.task.outputs
    return timm.create_model(options.model, options.pretrained, num_classes=outputs).to(DEVICE)


def image_folder(folder, steps=AUGMENTED):
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    transform = transforms.Compose([*steps, transforms.ToTensor(), normalise])
    return datasets.ImageFolder(folder, transform)


def train_epoch(model, batches, optimizer, hardware, scaler, task, schedule):
    """Returns images a second."""
    is_plain = all(each.is_contiguous() for each in model.train().parameters())
    layout = torch.contiguous_format if is_plain else torch.channels_last
    start, count = time.perf_counter(), 0
    for images, labels in batches:
        with hardware.autocast():
            logits = model(images.to(DEVICE, memory_format=layout))
            loss = task.loss(logits, labels.to(DEVICE))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if schedule:
            schedule.step()
        count += len(labels)
    loss.item()  # Waits for the device.
    return count / (time.perf_counter() - start)


@torch.no_grad()
def score(model, val, hardware, task):
    model.eval()
    with hardware.autocast():
        pairs = [(model(images.to(DEVICE)).float().cpu(), labels.cpu()) for images, labels in val]
    return task.scores(*map(torch.cat, zip(*pairs, strict=True)))


def fit(model, train, val, optimizer, options, precision="fp32", schedule=None, every=1):
    """Validates after `every` epochs, and keeps the best weights."""
    hardware, best = Hardware.of(DEVICE, precision), 0
    scaler = torch.GradScaler(DEVICE.type, enabled=hardware.precision == "fp16")
    for epoch in range(1, options.epochs + 1):
        rate = train_epoch(model, train, optimizer, hardware, scaler, options.task, schedule)
        scores = score(model, val, hardware, options.task) if val and epoch % every == 0 else {}
        if (headline := next(iter(scores.values()), 0)) > best:
            best = headline
            torch.save(model.state_dict(), options.output / "best.pt")
        row = {f"val/{name}": value for name, value in scores.items()}
        print(json.dumps(row | {"train/images_per_second": rate}), flush=True)


def tutorial_sgd(model):
    return torch.optim.SGD([each for each in model.parameters() if each.requires_grad], 1e-3, 0.9)


def frozen(options):
    """The last layer only, in fp32, by SGD."""
    model = new_model(options).requires_grad_(False)
    model.get_classifier().requires_grad_(True)
    train, val = image_folder(options.data / "train"), image_folder(options.data / "val", CENTRED)
    train, val = (DataLoader(each, 32, shuffle=True, num_workers=WORKERS) for each in (train, val))
    fit(model, train, val, tutorial_sgd(model), options)


def lenet(options):
    """LeNet-5 in batches of 4, by SGD, with a look at test/ after every fifth epoch."""
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
    train, test = (datasets.ImageFolder(options.data / split, steps) for split in ("train", "test"))
    model = LeNet5(len(train.classes)).to(DEVICE)
    # Workers would only slow such small batches down.
    train, test = DataLoader(train, 4, shuffle=True), DataLoader(test, 256)
    fit(model, train, test, tutorial_sgd(model), options, every=5)


def plain(options):
    """ImageFolder in fp32, as tutorials write it."""
    model, data = new_model(options), image_folder(options.data / "train")
    loader = DataLoader(data, options.batch_size, shuffle=True, num_workers=WORKERS)
    fit(model, loader, None, torch.optim.AdamW(model.parameters()), options)


def expert(options):
    """timm's loader and optimizer, with mixed precision where it is native, and channels_last."""
    torch.backends.cudnn.benchmark = True
    model = new_model(options).to(memory_format=torch.channels_last)
    config = resolve_model_data_config(model) | {"input_size": (3, options.size, options.size)}
    config |= {"crop_pct": 1.0, "crop_mode": "squash"} if options.whole else {}

    def loader(split, **augmentation):
        data = options.task.dataset(split)
        shared = {"batch_size": options.batch_size, "num_workers": WORKERS, "device": DEVICE}
        pinned = DEVICE.type == "cuda"
        return create_loader(data, **config, **shared, **augmentation, pin_memory=pinned)

    hflip, vflip = FLIPS[options.flips]
    scale = (0.8 if options.whole else 0.5, 1)
    train = loader("train", is_training=True, scale=scale, hflip=hflip, vflip=vflip, color_jitter=0)
    if options.whole:  # Squashed first, so that a random crop is of the whole image.
        squash = transforms.Resize((options.size, options.size))
        train.dataset.transform.transforms.insert(0, squash)
    optimizer = create_optimizer_v2(model, "adamw", lr=1e-3, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(train))
    fit(model, train, loader("val"), optimizer, options, "auto", schedule)


def ready(options):
    """The eager ceiling: shardtune's hardware settings, on one tensor that is on the device."""
    model = new_model(options).to(memory_format=torch.channels_last)
    Hardware.tuned(DEVICE, CORES)
    torch.backends.cudnn.benchmark = True
    shape = options.batch_size, options.size, options.size, 3
    images = torch.randn(shape, device=DEVICE).permute(0, 3, 1, 2)
    labels = torch.randint(2, shape[:1], device=DEVICE)
    steps = len(list(options.data.glob("train/*/*"))) // options.batch_size
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    fit(model, [(images, labels)] * steps, None, optimizer, options, "auto")


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")  # Faster than Python's default.
    loops = {loop.__name__: loop for loop in (plain, expert, ready, frozen, lenet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loop", choices=loops)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--pretrained", type=lambda word: word == "true", default=True)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--size", type=int, default=SIZE)
    parser.add_argument("--flips", choices=FLIPS, default="mirror")
    parser.add_argument("--whole", action="store_true", help="resize without a centre crop")
    parser.add_argument("--table", type=Path, help="JSON rows of path, split and targets")
    arguments = parser.parse_args()
    if arguments.table:
        arguments.task = Table(arguments.data, json.loads(arguments.table.read_text()))
    else:
        arguments.task = Classes(arguments.data, smoothing=0.1 * (arguments.loop == "expert"))
    torch.manual_seed(arguments.seed)
    loops[arguments.loop](arguments)
