"""Variables that are denoised together. Each keeps its own part and tiles, and the first writes for all."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sparsenb.engine import variables
from sparsenb.engine.plan import ReadWindow
from sparsenb.files.inputs import Input
from sparsenb.files.part import Part, Stack
from sparsenb.files.passes import Denoise, DenoiseTogether, Pass, read_together


def chosen_parts(inputs: Sequence[Input]) -> dict[int, Part]:
    """Those to denoise, by their images' indices."""
    jobs = {input.index: input.job() for input in inputs if not input.copied}
    variables.check_one_grid(jobs.values())
    parts = {at: Part(inputs[at], inputs[at].image(), job) for at, job in jobs.items()}
    places = {at: (parts[at].image.name, parts[at].image.grid) for at in jobs}
    for members in variables.stacks(jobs, places):
        if len(members) > 1:
            images = tuple(parts[at].image for at in members)
            job = variables.stacked_job([jobs[at] for at in members], [image.name for image in images])
            stack = Stack(job, images, tuple(members))
            parts |= {at: replace(parts[at], stack=stack) for at in members}
    return parts


def _teams(parts: Sequence[Part]) -> list[list[int]]:
    """The positions of the parts of each stack, in its order, and of each other part alone."""
    position = {part.input.index: at for at, part in enumerate(parts)}
    found = dict.fromkeys(part.stack.indices if part.stack else (part.input.index,) for part in parts)
    return [[position[index] for index in team] for team in found]


def teams(parts: Sequence[Part]) -> list[list[Part]]:
    return [[parts[at] for at in team] for team in _teams(parts)]


def reader(team: Sequence[Part]) -> ReadWindow:
    """For the windows of the job that the parts share."""
    images = [part.input.to_denoise(part.unpacked) for part in team]
    return functools.partial(read_together, images) if team[0].stack else images[0].read_masked


def planned(parts: Sequence[Part], map_over: Callable[..., Iterable[list[Part]]] = map) -> list[Part]:
    """Each with its plan. `map_over` may make several at once."""
    found = {part.input.index: part for team in map_over(_planned_together, teams(parts)) for part in team}
    return [found[part.input.index] for part in parts]


def _planned_together(team: Sequence[Part]) -> list[Part]:
    stack = team[0].stack
    if stack is None or stack.plan:
        return [part.planned() for part in team]
    plan = team[0].plan_from(reader(team))
    return [
        replace(part, stack=replace(stack, plan=plan)).with_plan(variables.variable_plan(plan, at, part.job))
        for at, part in enumerate(team)
        if part.job
    ]


def together(parts: Sequence[Part], pyramids: Sequence[Sequence[Pass]]) -> list[list[Pass]]:
    """Each part's passes, in which those that denoise a stack's variables share their work."""
    result = list(map(list, pyramids))
    for team in _teams(parts):
        if (stack := parts[team[0]].stack) is None or stack.plan is None:
            continue
        sources = tuple((parts[at].input, parts[at].unpacked) for at in team)
        firsts = {place: pyramids[at][0] for place, at in enumerate(team) if pyramids[at]}
        writes = [(place, first) for place, first in firsts.items() if isinstance(first, Denoise)]
        for number, (place, own) in enumerate(writes):
            written = ((place, own),) if number else tuple(reversed(writes))
            result[team[place]][0] = DenoiseTogether(stack.plan, sources, written, follows=number > 0)
    return result


def in_turn(passes: Sequence[Pass]) -> list[list[Pass]]:
    """Two rounds. The second has work only if a resumed run has lost a tile of one variable among several."""
    later = [isinstance(each, DenoiseTogether) and each.follows for each in passes]
    return [
        [each for each, is_later in zip(passes, later, strict=True) if is_later == turn] for turn in (0, 1)
    ]
