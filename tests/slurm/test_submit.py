import shlex
from pathlib import Path

import pytest
from support import shardtune

from shardtune.launch.flags import read_yaml

RUN = ["--data", "photos", "--output", "my $run", "--model", "lenet5"]
LAUNCH = Path(__file__).parents[2] / "launch"


@pytest.fixture(autouse=True)
def no_slurm(tmp_path, monkeypatch):
    """These tests must never reach the queue of a real cluster."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path))


def dry_run(*words):
    reply = shardtune("submit", "--dry-run", *words)
    assert reply.returncode == 0, reply.stderr
    command = shlex.split(reply.stdout)
    place = next(place for place, word in enumerate(command) if word.endswith(".sbatch"))
    assert Path(command[place]).is_file()
    return command[:place], Path(command[place]).stem, command[place + 1 :]


def test_a_dry_run_prints_a_command_that_a_shell_reads_back():
    slurm = ["--nodes", 2, "--gpus-per-node", "a100:4", "--sbatch=--constraint=a|b"]
    flags, script, words = dry_run(*slurm, "--", *RUN)
    assert {"--nodes=2", "--gpus-per-node=a100:4", "--cpus-per-task=32"} < set(flags)
    assert (flags[-1], script, words) == ("--constraint=a|b", "multi-node", RUN)


def test_a_sweep_has_a_task_for_each_trial_and_checks_them_all():
    Path("trials").write_text("# Rates\n--lr 0.1\n\n--lr 0.01\n")
    flags, script, words = dry_run("--sweep", "trials", "--", *RUN)
    assert (flags[-1], script, words) == ("--array=1-2", "sweep", ["trials", "my $run", *RUN])
    Path("trials").write_text("--lr 0.1\n--lr fast\n")
    assert "--lr cannot be 'fast'" in shardtune("submit", "--sweep", "trials", "--", *RUN).stderr


def test_folds_become_an_array():
    flags, script, _ = dry_run("--", *RUN, "--folds", 5)
    assert (flags[-1], script) == ("--array=0-4", "folds")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", *RUN, "--epoch", 3], "unrecognized arguments: --epoch"),
        (["--", *RUN, "--data", "nowhere"], "There is no folder nowhere"),
        (["--dry-run", "--", *RUN, "--model", "resnet19"], "resnet19"),
        (["--nodes", 9, "--", *RUN, "--batch-size", 8], "too few for 9 ranks"),
        (["--", *RUN, "--output", "photos/run"], "lies in the source"),
        (["--", *RUN, "--init-from", "nowhere"], "nowhere holds no model"),
        (["--nodes", 2], "--data is required"),
        (["--", *RUN, "--nproc", 2], "--gpus-per-node"),
        (["--gpus-per-node", "all", "--", *RUN], "--gpus-per-node cannot be 'all'"),
        (["--sbatch", "exclusive", "--", *RUN], "is not a flag"),
        (["--", *RUN], "There is no sbatch here"),
    ],
)
def test_mistakes_are_found_before_queueing(words, message):
    reply = shardtune("submit", *words)
    assert reply.returncode == 1
    assert message in reply.stderr


def test_the_ends_of_the_wandb_sweeps_ranges_are_valid_settings():
    parameters = read_yaml(LAUNCH / "sweep.yaml")["parameters"]
    Path(parameters["data"]["value"]).mkdir()
    for end in ("min", "max"):
        words = [
            f"--{name}={each.get(end) or each.get('value') or each['values'][0]}"
            for name, each in parameters.items()
        ]
        assert dry_run("--", *words)[2] == words


@pytest.mark.parametrize("path", sorted(LAUNCH.glob("accelerate/*")), ids=lambda path: path.stem)
def test_accelerate_reads_its_configs(path):
    from accelerate.commands.config.config_args import load_config_from_file

    config = load_config_from_file(str(path))
    assert (config.num_processes > 1) == (config.distributed_type == "MULTI_GPU")


def test_more_gpus_than_the_batch_feeds_get_advice(data):
    def notices(*settings):
        slurm = ("--dry-run", "--nodes", 2, "--gpus-per-node", 4)
        return shardtune("submit", *slurm, "--", *RUN, "--data", data, *settings).stderr

    assert "only 1 of 8 GPUs busy. --batch-size 512" in notices()
    assert "busy" not in notices("--batch-size", 512)
