"""One launch of a run: puts the parts together, trains, and says how it ended."""

import os
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from ..classifier.ensemble import Ensemble
from ..classifier.network import Network
from ..classifier.prediction import Classifier
from ..common.errors import RESUMES, UserError
from ..common.logging import log
from ..data_prep.shards.reader import PreparedData
from ..data_prep.unlabelled import with_unlabelled
from ..distributed.group import RankGroup, init_group
from ..distributed.stopping import Stopped, StopRequests, StopVote, tell_batch_script
from ..loading.loader import Loader
from ..reports.history import read_summary
from ..reports.out_of_fold import write_answers
from .caching import cache_activations, cache_inputs
from .first_model import FirstModel, fit_first_model, revised
from .meter import Meter, Stopwatch
from .own_parts import OwnParts, per_sample
from .run import folder
from .run.background import BackgroundWriter
from .run.checkpoints import Checkpointer, FileCheckpointer, NullCheckpointer, Stateful
from .run.overwriting import replace_run
from .run.resume import Start, find_start
from .run.tracking import NullTracker, RunTracker, Tracker
from .run.wandb_logger import WandbLogger
from .scoring.evaluation import Evaluator
from .scoring.familiarity import store_familiarity
from .scoring.leaks import Holdout
from .settings.declared import CheckpointSettings, HardwareSettings, TrackingSettings, TrainSettings
from .settings.inputs import ImageStatistics
from .settings.memory import check_shape
from .settings.resolved import ResolvedSettings
from .settings.resources import check_batch, chosen, plan_step, set_up_runtime
from .starting_weights import inherited_rows, send_models
from .step.lora import add_lora
from .step.teacher import Teacher
from .step.train_step import TrainStep
from .trainer import Trainer, TrainState


def train(
    settings: TrainSettings, data: PreparedData, own: OwnParts, stop_requests: StopRequests
) -> dict[str, Any]:
    """Returns the run's summary, whose status is `finished` or `stopped`."""
    data = with_unlabelled(data, settings.unlabelled)
    with init_group(settings.timeout) as group, ExitStack() as stack:
        if len(set(group.gather(data.manifest.fingerprint()))) > 1:
            raise UserError("The ranks found different data. Give every node the same --data.")
        start = group.broadcast_from_main(lambda: find_start(settings, data, stack))
        if start:
            Job(settings, start, data, group, stack, own, stop_requests).run()
        elif group.is_main:
            tell_batch_script("finished")
        return group.broadcast_from_main(lambda: read_summary(settings.output))


class Job:
    def __init__(
        self,
        asked: TrainSettings,
        start: Start,
        data: PreparedData,
        group: RankGroup,
        stack: ExitStack,
        own: OwnParts,
        stop_requests: StopRequests,
    ) -> None:
        self.asked, self.data, self.group, self.own = asked, data, group, own
        self.record, self.checkpoint = start.record, start.state
        self.settings = settings = self._resolve()
        spec = self.record.spec
        self.network = Network(spec, dropout=settings.dropout)
        self.network.load_state_dict(self.checkpoint["network"], strict=not settings.lora)
        self.network.to(group.device)
        hardware_settings = asked.part(HardwareSettings)
        self.runtime = runtime = set_up_runtime(hardware_settings, group, spec.preprocessing.shape)
        check_batch(settings.schedule.batch_size, group.size)
        with torch.no_grad():
            for shape in settings.schedule.shapes | {spec.preprocessing.shape}:
                check_shape(self.network, runtime.hardware, shape)
        self.loss = spec.task.loss(
            data.manifest, settings.label_smoothing, settings.class_weights, group.device
        )
        self.holdout = group.broadcast_from_main(lambda: Holdout.of(asked, data, start.replaces))
        if own.loss:
            self.loss = per_sample(own.loss, group.device)
        if start.replaces:  # Only now, so that a mistake in the settings deletes nothing.
            group.broadcast_from_main(lambda: replace_run(self.record, asked, data))
        self.stop_requests = stack.enter_context(stop_requests)
        splits = list(data.manifest.splits)
        self.loader = stack.enter_context(
            Loader(data, splits, spec, group, settings.augmentation, runtime.workers)
        )
        self.evaluator = Evaluator(
            self.loader,
            group,
            runtime.hardware,
            runtime.inference_batch,
            self.stop_requests.pending,
            self.holdout.ids,
        )
        self.state, self.stopwatch = TrainState(), Stopwatch()
        self.results: dict[str, Any] = {}
        self.parts: dict[str, Stateful] = {"position": self.state, "stopwatch": self.stopwatch}
        self.tracker: Tracker = NullTracker()
        self.checkpointer: Checkpointer = NullCheckpointer()
        if group.is_main:
            output, tracking = asked.output, asked.part(TrackingSettings)
            folder.write_launch(self.record, asked, data, {})
            self.holdout.write(output)
            self.wandb = stack.enter_context(
                WandbLogger(tracking, output, self.record.id, self._facts())
            )
            self.writer = stack.enter_context(BackgroundWriter())
            precision, select_by = runtime.hardware.precision, self.record.recipe["select_by"]
            self.tracker = self.parts["tracker"] = RunTracker(
                output, self.wandb, precision, select_by, self.writer, own.on_row
            )
        self._restore(self.parts)

    def run(self) -> None:
        self.group.watchdog.before_ending(lambda: self._summarise("failed"))
        self._summarise("running")
        status = "failed"
        try:
            trainer = self._begin()
            trainer.train()
            self._conclude(trainer)
            self.checkpointer.wait()
            status = "finished"
        except Stopped:
            self.checkpointer.save(self.state.step)
            self.checkpointer.wait()
            log.info("Stopped and saved at step %d. %s", self.state.step, RESUMES)
            status = "stopped"
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"{self.group.device} ran out of memory. Add a smaller --device-batch or "
                f"--cache-share, which leaves the recipe as it is. {RESUMES}"
            ) from error
        finally:
            self._summarise(status)
        self.group.wait_while(self.tracker.is_uploading)

    def _begin(self) -> Trainer:
        """A new run gets a first model, so that there is one to use while the epochs run."""
        is_new, first = "position" not in self.checkpoint, None
        with self.stopwatch.timing("head"):
            cache_inputs(self.network, self.settings, self.evaluator, self.asked.cache_share)
            if is_new and self.settings.has_first_model:
                first = self._fit_first_model()
        if self.record.awaits_probe:
            self._settle(first)
        trainer = self._trainer()
        if first:
            trainer.record_validation(first.network, first.scores)
        return trainer

    def _fit_first_model(self) -> FirstModel:
        asked, settings, network = self.asked, self.settings, self.network
        framings = [network.spec.preprocessing.framing]
        is_open = self.record.awaits_probe and not (
            asked.framing or asked.init_from or asked.teacher
        )
        if is_open and settings.head_samples and not settings.is_head_only(network):
            framings = self.group.broadcast_from_main(
                lambda: ImageStatistics.of(self.data.split("train")).framings()
            )
        kept_rows = self.group.broadcast_from_main(lambda: inherited_rows(asked, network.spec))
        return fit_first_model(network, framings, settings, self.evaluator, self.loss, kept_rows)

    def _settle(self, first: FirstModel | None) -> None:
        """Make the choices that waited for the linear probe."""
        record = self.record
        if first and self.settings.head_samples:
            record = self.group.broadcast_from_main(
                lambda: revised(self.record, first, self.asked, self.data)
            )
        self.record = replace(record, awaits_probe=False)
        self.network = self.network.with_preprocessing(record.spec.preprocessing)
        self.settings = self._resolve()
        made = (
            f"{name} {value}"
            for name, value in record.choices().items()
            if value != record.requested[name]
        )
        log.info("Chosen: %s", ", ".join(made))

    def _resolve(self) -> ResolvedSettings:
        recipe = self.record.recipe | {"transform": self.own.transform}
        train = self.data.manifest.splits["train"]
        return ResolvedSettings.of(recipe, self.record.spec.preprocessing, train)

    def _trainer(self) -> Trainer:
        asked, settings, group, network = self.asked, self.settings, self.group, self.network
        schedule, hardware = settings.schedule, self.runtime.hardware
        network.freeze_stages(settings.frozen_stages)
        if settings.lora:
            add_lora(network, settings.lora, schedule.seed)
        labelled = self.data.manifest.splits["train"].labelled
        teacher = Teacher.of(asked.teacher, network.spec.task, labelled, hardware, group)
        plan = plan_step(asked.part(HardwareSettings), settings, network, hardware, group)
        step = TrainStep(network, self.loss, settings, hardware, plan, group, teacher)
        if "position" in self.checkpoint:
            self._restore(step.parts())
        self.checkpoint.clear()  # Frees a second copy of the weights.
        if group.is_main:
            fitted = chosen(self.runtime, plan)
            folder.write_launch(self.record, asked, self.data, fitted)
            self.wandb.configure(self.record.config(asked) | fitted)
            self.checkpointer = FileCheckpointer(
                asked.part(CheckpointSettings),
                asked.output,
                self.parts | step.parts(),
                schedule.steps_per_epoch,
                self.writer,
            )
        metric, may_overflow = network.spec.task.training_metric, hardware.precision == "fp16"
        return Trainer(
            schedule=schedule,
            patience=settings.patience,
            val_at_train_size=settings.val_at_train_size,
            state=self.state,
            group=group,
            loader=self.loader,
            step=step,
            evaluator=self.evaluator,
            activation_cache=cache_activations(settings, group, asked.cache_share),
            meter=Meter(group, self.stopwatch, schedule, metric, asked.log_every, may_overflow),
            stopwatch=self.stopwatch,
            tracker=self.tracker,
            checkpointer=self.checkpointer,
            stop_vote=StopVote(self.stop_requests, group),
        )

    def _restore(self, parts: dict[str, Stateful]) -> None:
        for name in parts.keys() & self.checkpoint.keys():
            parts[name].load_state_dict(self.checkpoint[name])

    def _conclude(self, trainer: Trainer) -> None:
        """Score the best model on the test split, once, and write the report."""
        output, evaluator = self.asked.output, self.evaluator
        self.tracker.wait_for_best()
        [best] = send_models(self.group, [output])
        network, calibration = best.network, best.metadata.calibration
        val = self.tracker.best_scores
        if self.group.broadcast_from_main(lambda: val is None):
            val = trainer.score(network, "val", calibration)
        if "test" in self.holdout.ids and (test := trainer.score(network, "test", calibration)):
            trainer.log_scores("test", test)
            self.results["test"] = test.summary()
        with self.stopwatch.timing("validation"):
            if samples := self.asked.familiar_samples:
                labelled = self.data.manifest.splits["train"].labelled
                store_familiarity(network, evaluator, min(samples, labelled), output / "model")
            is_fold = self.asked.fold is not None
            answers = evaluator.outputs(network, "val", calibration) if is_fold else []
        if not val:
            return
        from ..reports.report import write_report  # Only the main process pays for matplotlib.

        images, ids = self.data.split("val"), self.holdout.ids["val"]
        if answers:
            write_answers(output, [images.source_path(*at) for at in images.locate(ids)], *answers)
        self.wandb.log_results(val)
        self._summarise("running")
        classifier = Classifier(Ensemble([best]), self.runtime.hardware)
        seen = self.loader.examples(self.settings.schedule)
        write_report(output, classifier, val, images, seen, ids)
        log.info("Best val %s The model is in %s", val.conclusion(), output / "model")

    def _facts(self) -> dict[str, Any]:
        return {
            "world_size": self.group.size,
            "precision": self.runtime.hardware.precision,
            "data_fingerprint": self.data.manifest.fingerprint(),
            "val_fingerprint": self.holdout.val_fingerprint,
            "slurm_job_id": os.environ.get("SLURM_JOB_ID"),
        }

    def _summarise(self, status: str) -> None:
        progress = {"steps": self.state.step, "seconds": self.stopwatch.state_dict()}
        self.tracker.summarise(status, self.results | progress | self._facts())
