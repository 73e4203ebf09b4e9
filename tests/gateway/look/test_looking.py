"""Looking, on made-up scenes at five frames a second."""

import av
import cv2
import numpy as np
import pytest

from gateway.cameras.decoded import DecodedPicture
from gateway.inputs.image.picture import EncodedPicture
from gateway.look.area import Area
from gateway.look.health import BLACK, COVERED, FROZEN
from gateway.look.looker import Looker
from gateway.look.looks import Feedback, Gone, Look
from gateway.settings.image import polygons
from rig.video import BLUE, RED, crossing, jpeg, yard

GREY_RED = (190, 90, 90)  # about as bright as the yard


def decoded(pixels):
    planes = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2YUV_I420)
    return DecodedPicture(av.VideoFrame.from_ndarray(planes, "yuv420p"))


def redness(look):
    pixels = look.pixels.astype(int)
    return (pixels[..., 0] - pixels[..., 2] > 60).mean()


def by_colour(look):
    return Feedback(look.track, sure=True, background=redness(look) < 0.01)


def unsure(look):
    return Feedback(look.track, sure=False, background=False)


class Watched:
    def __init__(self, draw, seconds, mode="motion", area=None, answer=by_colour, fps=5, picture=decoded):
        self.looker, self.looks, self.ends = Looker(mode, area or Area()), [], []
        for n in range(round(seconds * fps)):
            for found in self.looker.see(picture(draw(n / fps)), 1000 + n / fps):
                (self.looks if isinstance(found, Look) else self.ends).append(found)
                if isinstance(found, Look):
                    self.looker.take(answer(found))
        self.times = [round(look.time_s - 1000, 1) for look in self.looks]
        self.tracks = {look.track for look in self.looks}


def arriving(t, leaves_s=1e9):
    """Walks in from 2 s to 5 s, stands, and walks on."""
    return [(RED, min(t - 2, 3) * 60 - 40 + max(t - leaves_s, 0) * 60, 80, 40, 50)] if t >= 2 else []


@pytest.mark.parametrize("picture", [decoded, lambda pixels: EncodedPicture(jpeg(pixels))])
def test_a_thing_that_crosses_is_one_track_that_is_seen_soon_and_ends(picture):
    seen = Watched(lambda t: yard(t, crossing(t, 2, 8)), 11, picture=picture)
    first = seen.looks[0]
    assert len(seen.tracks) == 1 and len(seen.looks) <= 2
    assert seen.times[0] <= 3.2  # it is fully in view at 2.7
    assert redness(first) > 0.3
    assert first.box[1::2] == pytest.approx((80 / 180, 130 / 180), abs=0.03)
    assert seen.ends == [Gone(first.track, pytest.approx(1007.8, abs=0.3))]


def test_a_person_30_pixels_tall_is_cropped_from_a_1080p_frame():
    size = (1920, 1080)
    seen = Watched(lambda t: yard(t, [(RED, 900 + 25 * t, 500, 10, 30)] * (t > 1.1), size), 3)
    assert len(seen.tracks) == 1
    assert max(seen.looks[0].pixels.shape) < 64 and redness(seen.looks[0]) > 0.08


def test_an_unsure_thing_gets_another_look_before_the_cloud_may_be_asked():
    seen = Watched(lambda t: yard(t, crossing(t, 2, 8)), 4, answer=unsure)
    assert [look.may_ask for look in seen.looks] == [False, True]
    assert seen.times[1] <= 3.6


def test_an_unsure_thing_that_leaves_before_another_look_still_goes_to_the_cloud():
    seen = Watched(lambda t: yard(t, [(RED, -10, 80, 40, 50)] * (2 <= t < 2.7)), 5, answer=unsure)
    assert [look.may_ask for look in seen.looks] == [False, True]
    assert len(seen.ends) == 1


def test_a_thing_is_looked_at_again_when_it_comes_nearer():
    seen = Watched(lambda t: yard(t, [(RED, 40 + 15 * t, 20 + 5 * t, 8 * t, 12 * t)] * (t > 1.5)), 8)
    assert len(seen.tracks) == 1
    assert seen.looks[-1].pixels.size > 3 * seen.looks[0].pixels.size


@pytest.mark.parametrize(("shape", "within_s"), [((40, 50), 0.6), ((8, 20), 1.2)])
def test_things_that_appear_in_one_place_again_and_again_are_all_seen(shape, within_s):
    starts_s = [3 + 4.27 * n for n in range(6)]
    seen = Watched(lambda t: yard(t, [(RED, 100, 60, *shape)] * any(0 <= t - each < 1.5 for each in starts_s)), 28)
    assert seen.times == pytest.approx(starts_s, abs=within_s)


def test_two_things_that_part_are_each_looked_at():
    seen = Watched(
        lambda t: yard(
            t, [(RED, 20 * t, 80, 30, 40), (BLUE, 20 * t + 30, 80 - 25 * max(t - 4, 0), 30, 40)] * (t > 1.5)
        ),
        7,
    )
    assert len({look.track for look in seen.looks if look.time_s > 1004}) == 2


def test_a_thing_that_stands_still_keeps_its_track_as_the_light_changes():
    seen = Watched(lambda t: yard(t, arriving(t, leaves_s=60), light=1 - min(t, 50) / 150), 66)
    assert len(seen.tracks) == 1 and len(seen.looks) <= 4
    assert [end.seen_s for end in seen.ends] == [pytest.approx(1063, abs=0.5)]


def test_a_parked_car_becomes_part_of_the_scene_and_leaves_no_ghost():
    seen = Watched(lambda t: yard(t, arriving(t, leaves_s=330)), 350, fps=2)
    assert [round(end.seen_s - 1000, -1) for end in seen.ends if end.seen_s < 1329] == [300]
    assert not [t for t in seen.times if 10 < t < 330]
    assert {end.track for end in seen.ends} == seen.tracks and seen.ends[-1].seen_s < 1338


def test_a_thing_that_was_there_from_the_start_leaves_no_ghost_whatever_the_model_says():
    seen = Watched(lambda t: yard(t, arriving(t + 5, leaves_s=8)), 12, answer=unsure)
    assert seen.tracks and {end.track for end in seen.ends} == seen.tracks


def shaken(t):
    x, y = np.random.default_rng(round(t * 10)).integers(0, 9, 2)
    return yard(t, size=(328, 188))[y : y + 180, x : x + 320]


def under_a_cloud(t):
    shade = 1 - 0.5 / (1 + np.exp((np.arange(320) - 60 * (t - 2)) / 15))
    return yard(t, light=shade[None, :, None])


def infrared(t, things=()):
    pixels = yard(t, things)
    return pixels if t < 8 else (255 - pixels[::-1].mean(axis=2, keepdims=True)).astype(np.uint8).repeat(3, axis=2)


def water(t):
    pixels = yard(t)
    ripples = np.random.default_rng(round(t * 10)).integers(60, 200, (20, 40, 1), np.uint8)
    pixels[100:] = cv2.resize(ripples, (320, 80))[..., None]
    return pixels


def under_a_shadow(t):
    shade = np.ones((180, 320), np.float32)
    shade[60:120, max(round(40 * t - 140), 0) : max(round(40 * t - 60), 0)] = 0.6
    cobbles = np.random.default_rng(0).integers(-40, 40, (90, 160, 1)).repeat(2, 0).repeat(2, 1)
    return np.clip((yard(t) + cobbles) * cv2.blur(shade, (7, 7))[..., None], 0, 255).astype(np.uint8)


NO_NEWS = {
    "a shadow": under_a_shadow,
    "noise": yard,
    "a lamp": lambda t: yard(t, light=1 if t < 4 else 0.4),
    "a cloud": under_a_cloud,
    "shaking": shaken,
    "infrared": infrared,
    "water": water,
    "a flicker": lambda t: yard(t, [(RED, 100, 80, 40, 50)] * (t == 4)),
    "a new resolution": lambda t: cv2.resize(yard(t), (320, 180) if t < 4 else (256, 144) if t < 8 else (320, 240)),
}


@pytest.mark.parametrize("name", NO_NEWS)
def test_what_is_not_a_thing_gets_no_look(name):
    assert Watched(NO_NEWS[name], 12, answer=unsure).times == []


def test_a_thing_is_seen_in_heavy_noise_that_begins_at_once():
    def draw(t):
        noise = np.random.default_rng(round(t * 10)).normal(0, 10 * (t > 3), (90, 160, 1)).repeat(2, 0).repeat(2, 1)
        return np.clip(yard(t, crossing(t, 20, 25, BLUE)) + noise, 0, 255).astype(np.uint8)

    seen = Watched(draw, 24)
    assert 1 <= len(seen.times) <= 6 and any(20 < t < 22 for t in seen.times)


def test_a_thing_is_seen_after_the_switch_to_infrared():
    seen = Watched(lambda t: infrared(t, crossing(t, 10, 15, BLUE)), 15)
    assert seen.times and seen.times[0] < 11.5


def test_a_camera_that_sends_a_frame_now_and_then_has_each_new_thing_classified_at_once():
    seen = Watched(lambda t: yard(t, [(RED, 100, 80, 40, 50)] * (t == 30)), 60, fps=0.1)
    assert seen.times == [30] and seen.looks[0].may_ask and len(seen.ends) == 1


@pytest.mark.parametrize("picture", [decoded, lambda pixels: EncodedPicture(jpeg(pixels))])
@pytest.mark.parametrize("mode", ["motion", "changes", "frames"])
def test_nothing_outside_the_region_or_inside_ignore_is_seen(mode, picture):
    area = Area((0, 0.4, 1, 1), polygons([[0, 0.75, 0.5, 1], [[0.5, 0.75], [1, 0.75], [1, 1], [0.5, 1]]]))

    def draw(t):
        secrets = [(RED, 40 * t, 0, 90, 64), (RED, 300 - 40 * t, 135, 90, 45)]
        return yard(t, secrets + crossing(t, 3, 7, BLUE))

    seen = Watched(draw, 7, mode, area, picture=picture)
    assert max(map(redness, seen.looks)) == 0
    assert any(t > 3 for t in seen.times)
    assert mode == "frames" or not [t for t in seen.times if 0 < t < 3]


def test_every_track_ends_when_the_stream_is_lost():
    seen = Watched(lambda t: yard(t, arriving(t)), 6)
    assert seen.looker.interrupt() == [Gone(seen.looks[0].track, 1005.8)]


def test_a_change_of_state_is_classified_once_it_is_steady():
    def draw(t):
        return yard(t, [(GREY_RED, 100, 60, 12, 12)] * (t == 2 or 5 <= t < 9))

    seen = Watched(draw, 12, "changes")
    assert seen.times == [0, 5.2, 9.2]
    assert seen.looks[1].pixels.shape == (180, 320, 3) and seen.looks[1].box is None


def test_heavy_noise_is_no_change_even_in_the_first_frames():
    def draw(t):
        noise = np.random.default_rng(round(t * 10)).normal(0, 5, (90, 160, 1)).repeat(2, 0).repeat(2, 1)
        return np.clip(yard(t, [(RED, 100, 60, 20, 20)] * (t >= 10)) + noise, 0, 255).astype(np.uint8)

    assert Watched(draw, 12, "changes").times == [0, 10.2]


def test_a_slow_change_is_seen():
    seen = Watched(lambda t: yard(t, [((128 + t / 2, 128, 128), 100, 60, 60, 60)]), 50, "changes")
    assert len([look for look in seen.looks if look.may_ask]) >= 2


@pytest.mark.parametrize(("mode", "asked"), [("changes", 3), ("motion", 0)])
def test_an_hour_of_a_still_noisy_scene_asks_the_cloud_little(mode, asked):
    frames = [decoded(yard(t, size=(160, 90))) for t in range(7)]
    seen = Watched(lambda t: frames[round(t) % 7], 3600, mode, answer=unsure, fps=1, picture=lambda frame: frame)
    assert sum(look.may_ask for look in seen.looks) == asked
    assert len(seen.looks) == (60 if mode == "changes" else 0)
    assert seen.looker.health.problem is None


@pytest.mark.parametrize("mode", ["motion", "changes", "frames"])
@pytest.mark.parametrize(
    ("problem", "draw"),
    [
        (BLACK, lambda t: yard(t, light=0.02)),
        (COVERED, lambda t: cv2.blur(yard(t), (150, 150))),
        (FROZEN, lambda t: yard(0)),
        (None, lambda t: yard(t, light=0.4)),
    ],
)
def test_a_useless_picture_is_reported_until_it_is_mended(problem, draw, mode):
    seen = Watched(lambda t: yard(t) if t < 3 else draw(t), 40, mode, fps=1)
    assert seen.looker.health.problem == problem
    seen.looker.see(decoded(yard(41)), 1041)
    assert seen.looker.health.problem is None
