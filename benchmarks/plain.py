"""What each command does, as a short script would do it: `plain.py JOB RUN [FOLDER]`."""

import json
import multiprocessing
import sys
from pathlib import Path


def network(run):
    import timm
    from safetensors.torch import load_file

    spec = json.loads((run / "model/model.json").read_text())
    model = timm.create_model(spec["architecture"], num_classes=len(spec["classes"]))
    model.load_state_dict(load_file(run / "model/model.safetensors"))
    return model.eval(), spec["preprocessing"]


def read(path):
    from PIL import Image

    with Image.open(path) as image:
        image.draft("RGB", (256, 256))
        return image.convert("RGB")


def images_in(folder, rule):
    from torchvision import datasets, transforms

    interpolation = transforms.InterpolationMode(rule["interpolation"])
    steps = [
        transforms.Resize(rule["shape"], interpolation),
        transforms.ToTensor(),
        transforms.Normalize(rule["mean"], rule["std"]),
    ]
    return datasets.ImageFolder(folder, transforms.Compose(steps), loader=read)


def outputs(model, data, workers=2):
    """With the fast settings."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device, memory_format=torch.channels_last)
    is_mixed = device == "cuda" or torch.cpu._is_avx512_bf16_supported()
    loader = torch.utils.data.DataLoader(data, 32, num_workers=workers)
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, is_mixed):
        batches = (images.to(device, memory_format=torch.channels_last) for images, _ in loader)
        return torch.cat([model(images).float().cpu() for images in batches])


def answers(model, rule, folder, workers=2):
    """Each file, its label and the model's answer."""
    data = images_in(folder, rule)
    said = outputs(model, data, workers).argmax(1).tolist()
    return [(path, label, answer) for (path, label), answer in zip(data.samples, said, strict=True)]


def predict_twice(run, folder):
    members = network(run), network(run)
    print(sum(outputs(model, images_in(folder, rule)).softmax(1) for model, rule in members))


def heat_maps(run, folder, output):
    """Class activation maps, which a network that ends in a mean gives without gradients."""
    import torch
    from matplotlib import colormaps
    from PIL import Image

    model, rule = network(run)
    data, head = images_in(folder, rule), model.get_classifier().requires_grad_(False)
    model.reset_classifier(0, "")
    for number, maps in enumerate(outputs(model, data)):
        heat = torch.einsum("c,chw", head.weight[head(maps.mean((1, 2))).argmax()], maps)
        colours = colormaps["jet"]((heat / heat.max()).numpy(), bytes=True)
        image = read(data.samples[number][0])
        tint = Image.fromarray(colours).convert("RGB").resize(image.size)
        Image.blend(image, tint, 0.5).save(output / f"{number}.png", compress_level=1)


def audit(run, folder):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    model, rule = network(run)
    model.reset_classifier(0)
    data = images_in(folder, rule)
    features, labels = outputs(model, data).numpy(), data.targets
    chances = cross_val_predict(LogisticRegression(), features, labels, method="predict_proba")
    print(chances[range(len(labels)), labels].argsort())


def evaluate(run, folder):
    rows = answers(*network(run), folder)
    print(sum(label == answer for _, label, answer in rows) / len(rows))


def predict(run, folder):
    for path, _, answer in answers(*network(run), folder):
        print(path, answer)


def resume(run, folder):
    import torch

    torch.load(max(run.glob("checkpoints/*.pt")))
    evaluate(run, folder)


def export(run, output):
    import torch

    model, rule = network(run)
    torch.onnx.export(model, (torch.zeros(1, 3, *rule["shape"]),), output)


def compare(run, output):
    from matplotlib import pyplot

    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    for metric in ("train/loss", "val/accuracy"):
        pyplot.plot([row[metric] for row in rows if metric in row])
    pyplot.savefig(output)


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")  # Faster than Python's default.
    jobs = {
        job.__name__: job
        for job in (evaluate, predict, predict_twice, heat_maps, audit, resume, export, compare)
    }
    jobs[sys.argv[1]](*map(Path, sys.argv[2:]))
