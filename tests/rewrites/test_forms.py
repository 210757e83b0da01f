"""Every form of every rewrite against the float64 reference, whether or not it would be offered."""

import dataclasses

import pytest

from autotuned.base.errors import BackendError
from autotuned.core.epilogue import Epilogue
from autotuned.core.families import heuristics_of
from autotuned.core.plan import Task
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.operators.conv.rewrites.folding import Folding, mirror_image
from autotuned.operators.conv.rewrites.products import Patches
from autotuned.operators.conv.rewrites.reposed import MergedGroups, OtherLayout, PaddedGroups, SpaceToDepth
from tests.support.families import own_families
from tests.support.plans import check_plan
from tests.support.problems import pick, random_convolution

every_direction = pytest.mark.parametrize("direction", DIRECTIONS)
both_layouts = pytest.mark.parametrize("channels_last", [False, True])


def check_forms(device, rng, rewrite, draw, on_cpu=40, on_gpu=2):
    """`draw` gives a convolution and a form; those that don't go together are drawn again."""
    family, left = rewrite(own_families(device)), on_cpu if device.name == "cpu" else on_gpu
    while left:
        conv, form = draw()
        if not (recipe := family.recipe(conv, form)):
            continue
        # The core is not what is on trial here, so it is the plainest that the device has.
        core = max(heuristics_of(own_families(device), Task(recipe.core, device)), key=lambda core: core.last_resort)
        plan = family.build(Task(conv, device), f"{form}/{core.detail}", {})
        check_plan(device, plan, conv, rng, f"{form}/{core.detail}")
        left -= 1


def maybe_mirrored(rng, direction, channels_last):
    conv = random_convolution(rng, direction=direction, channels_last=channels_last)
    return conv, mirror_image(conv) is not None and pick(rng, False, True, True)


@both_layouts
@every_direction
def test_any_folding_gives_the_same_convolution(device, rng, direction, channels_last):
    def draw():
        conv, mirrored = maybe_mirrored(rng, direction, channels_last)
        axes = (
            *(pick(rng, "k", "u", "1") for _ in range(conv.rank - 1)),
            pick(rng, "k", "u", "1", "2", "3", "4", "j2", "j3"),
        )
        return conv, str(Folding(axes, pick(rng, 1, 4, 8, 16), pick(rng, False, True, True), mirrored=mirrored))

    check_forms(device, rng, SpaceToDepth, draw)


@both_layouts
@every_direction
def test_unrolled_windows_are_a_matmul(device, rng, direction, channels_last):
    def draw():
        conv, mirrored = maybe_mirrored(rng, direction, channels_last)
        folding = Folding(("u",) * conv.rank, pick(rng, 1, 8), pick(rng, False, True), mirrored=mirrored)
        return conv, f"{folding}{pick(rng, '', '.s2', '.s3') if direction == 'backward_weight' else ''}"

    check_forms(device, rng, Patches, draw)


@both_layouts
def test_a_matmul_adds_the_bias_itself(device, rng, channels_last):
    def draw():
        conv = random_convolution(rng, direction="forward", channels_last=channels_last, epilogue=Epilogue(bias=True))
        return conv, str(Folding(("u",) * conv.rank, pick(rng, 1, 8)))

    check_forms(device, rng, Patches, draw, 10, 1)


@both_layouts
@every_direction
@pytest.mark.parametrize("rewrite", [OtherLayout, MergedGroups, PaddedGroups])
def test_groups_stay_apart(device, rng, rewrite, direction, channels_last):
    def draw():
        conv = random_convolution(rng, direction=direction, channels_last=channels_last)
        change = {"merged": pick(rng, 2, 3, 4)} if rewrite is MergedGroups else {"channels_last": not channels_last}
        change = {"multiple": pick(rng, 4, 8)} if rewrite is PaddedGroups else change
        return conv, str(Folding(("k",) * conv.rank, **change))

    check_forms(device, rng, rewrite, draw, 15, 1)


@pytest.mark.parametrize("form", ["", "uxu", "uxuxu.c8.nhwc", "kxu.c8.nhwc", "uxu.c7.nhwc", "uxu.c8.nhwc.s0"])
def test_a_form_that_does_not_fit_is_refused(device, rng, form):
    conv = random_convolution(rng, 2, direction="forward")
    conv = dataclasses.replace(conv, groups=1, w=(conv.w[0], conv.x[1], *conv.w[2:]))
    with pytest.raises(BackendError, match="form"):
        Patches(own_families(device)).build(Task(conv, device), f"{form}/any/kernel", {})
