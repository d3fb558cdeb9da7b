import numpy as np
import pytest

from splitplan import compare_arrays


def unrelated(size):
    return np.random.default_rng(size).standard_normal((2, size)).astype("f4")


@pytest.mark.parametrize("huge", [1e4, -1e9, 1e33])
@pytest.mark.parametrize(("size", "count"), [(4, 1), (20, 8), (1000, 16), (300_000, 500)])
def test_huge_values_carry_no_pass(size, count, huge):
    actual, reference = unrelated(size)
    places = np.random.default_rng(0).choice(size, count, replace=False)
    actual[places] = reference[places] = huge
    result = compare_arrays(actual, reference)
    assert result.cosine > 0.999 and not result.passed
    ours, theirs = np.delete(actual, places).astype("f8"), np.delete(reference, places).astype("f8")
    cosine = ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)
    assert f"cosine is {cosine:.6f}" in result.failures[0]
    assert compare_arrays(actual, reference, allow_outliers=True).passed
    assert compare_arrays(reference * 1.01, reference).passed


@pytest.mark.parametrize("scales", [(1e-7, 1e-7), (1, 0), (0, 1)])
def test_the_rest_may_be_tiny_or_zero(scales):
    actual, reference = unrelated(1000) * np.array(scales)[:, None]
    actual[:3] = reference[:3] = 1e30, 1e20, 1e10
    assert not compare_arrays(actual, reference).passed


def test_peaks_that_networks_really_give_still_pass():
    logits, noise = unrelated(1000)
    logits[7] = 12
    softmax = np.exp(logits) / np.exp(logits).sum()
    assert compare_arrays(np.round(softmax * 255) / 255, softmax).passed
    one_hot = 100 * (np.arange(1000) == 7)
    assert compare_arrays(one_hot + noise / 1000, one_hot).passed
    massive = np.append(logits, 8000)
    assert compare_arrays(massive.astype("f2"), massive).passed
    boxes_and_faint_scores = np.append([300, 200, 50, 80], np.full(80, 1e-9))
    assert compare_arrays(boxes_and_faint_scores.astype("f2"), boxes_and_faint_scores).passed
