"""The tasks that make a Dask array's plan."""

import operator
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from sparsenb.arrays.chunked.graph import Layer
from sparsenb.arrays.chunked.mosaic import Mosaic
from sparsenb.arrays.chunked.reloading import loaded_after
from sparsenb.arrays.messages import announce
from sparsenb.engine.job import Job
from sparsenb.engine.plan import Plan
from sparsenb.engine.planning import after_survey, plan_from_sample, windows_to_plan
from sparsenb.engine.survey import Survey, windows_to_survey
from sparsenb.geometry.tiling import Window
from sparsenb.noise import NoiseModel
from sparsenb.support.array_types import Array

_AWAITED = NoiseModel.gaussian(0)  # stands in for a model that a task is still to compute
_MOST_ANNOUNCED_TOGETHER = 4


def plan_for(job: Job, array: da.Array) -> Delayed:
    """Tasks fed by the sample's windows, by any noise model that is still to be computed, and by frames."""
    models: list[Any] = [noise for noise in job.settings.stated_noises if isinstance(noise, Delayed)]
    awaited = [isinstance(noise, Delayed) for noise in job.settings.stated_noises]
    settings = job.settings.with_noises(lambda noise: _AWAITED if isinstance(noise, Delayed) else noise)
    job = job.with_settings(settings)
    name = f"sparsenb-plan-{dask.base.tokenize(job, array.name, models, awaited)}"
    layer = Layer(name, array)
    sample = List(*map(layer.pixels, windows_to_plan(job)))
    layer.add(name, _plan, job, sample, awaited, *(TaskRef(model.key) for model in models))
    plan = layer.as_delayed(models)
    glimpse, runs = windows_to_survey(job)
    return _surveyed(plan, array, sample, glimpse, runs) if runs else plan


def _plan(job: Job, windows: list[Array], awaited: list[bool], *models: NoiseModel) -> Plan:
    is_awaited, computed = iter(awaited), iter(models)
    settings = job.settings.with_noises(lambda noise: next(computed) if next(is_awaited) else noise)
    return plan_from_sample(job.with_settings(settings), windows)


def _surveyed(
    plan: Delayed, array: da.Array, sample: List, glimpse: Sequence[Window], runs: Sequence[Window]
) -> Delayed:
    name, planned = f"{plan.key}-glimpse", TaskRef(plan.key)
    layer = Layer(name, array)
    survey = layer.add(name, Survey.after_glimpse, planned, List(*map(layer.pixels, glimpse)))
    glimpsed = layer.as_delayed([plan])
    # A graph cannot know if the runs are needed. They are loaded once that is known, and dropped if not.
    later = loaded_after(array, glimpsed)
    if later is not array:
        later = da.map_blocks(_if_surveyed, later, glimpsed, meta=later._meta)
    name = f"{plan.key}-surveyed"
    layer = Layer(name, later)
    for number, run in enumerate(runs):
        survey = layer.add((f"{plan.key}-run", number), _with_run, survey, layer.mosaic(run), run)
    layer.add(name, after_survey, planned, sample, survey)
    return layer.as_delayed([plan, glimpsed])


def _if_surveyed(chunk: Array, survey: Survey) -> Array:
    """Or else its shape, with no memory behind it."""
    return chunk if survey else np.broadcast_to(np.uint8(0), chunk.shape)


def _with_run(survey: Survey, held: Mosaic, run: Window) -> Survey:
    return survey.with_run(held.read(run)) if survey else survey


def announced(plans: Sequence[Any], names: Sequence[str]) -> list[Delayed]:
    """The same plans, which come with their messages. A few share one, for which each waits for the rest."""
    if len(plans) > _MOST_ANNOUNCED_TOGETHER:
        return [announced([plan], [name])[0] for plan, name in zip(plans, names, strict=True)]
    keys = [plan.key for plan in plans]
    name = f"sparsenb-announce-{dask.base.tokenize(keys, names)}"
    together = Task(name, announce, List(*map(TaskRef, keys)), list(names))
    each = [Task(f"{name}-{at}", operator.getitem, together.ref(), at) for at in range(len(plans))]
    graph = HighLevelGraph.from_collections(name, {task.key: task for task in (together, *each)}, plans)
    return [Delayed(task.key, graph, layer=name) for task in each]
