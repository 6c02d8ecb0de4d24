import pytest
import torch

from shardtune.loading.batches import Batch
from shardtune.loading.mixing import Mixing


@pytest.mark.parametrize("mixing", [Mixing(mixup=1), Mixing(cutmix=1)])
@pytest.mark.parametrize("seed", range(3))
def test_each_target_weighs_as_much_as_its_image_shows_and_no_filler_shows(mixing, seed):
    torch.manual_seed(seed)
    greys = torch.tensor([10, 20, 40, 250])
    images = greys.byte()[:, None, None, None].repeat(1, 8, 12, 3)
    batch = Batch(torch.arange(4), images, greys, torch.tensor([1.0, 1, 1, 0]))
    mixed, weighted_targets = mixing.apply(batch, batch.weights)
    expected = sum(targets * weights for targets, weights in weighted_targets)
    torch.testing.assert_close(mixed.mean((1, 2, 3))[:3], expected[:3])
    assert expected[3] == 0
    assert mixed[:3].max() <= 40
    assert not torch.equal(mixed, images.float())
