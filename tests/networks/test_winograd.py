import pytest
import torch
import torch.nn.functional as F

from composite.networks import winograd
from composite.networks.winograd import WinogradConv2d, convolve_tiles


def compute_output_and_gradients(convolve, x, weight, upstream):
    x, weight = x.clone().requires_grad_(), weight.clone().requires_grad_()
    output = convolve(x, weight)
    return output, *torch.autograd.grad(output, (x, weight), upstream.to(output.dtype))


@pytest.mark.parametrize("side", [*range(3, 14), 16, 21])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_output_and_gradients_match_direct_convolution(side, layout, monkeypatch):
    monkeypatch.setattr(winograd, "_CHUNK_SIZE", 2 * 7 * side**2)  # chunks of 2, 2 and 1 images
    generator = torch.Generator().manual_seed(side)
    shapes = (5, 6, side, side), (7, 6, 3, 3), (5, 7, side, side)
    tensors = [torch.randn(s, generator=generator).contiguous(memory_format=layout) for s in shapes]
    actual = compute_output_and_gradients(convolve_tiles, *tensors)
    expected = compute_output_and_gradients(
        lambda x, weight: F.conv2d(x, weight, padding=1), *(t.double() for t in tensors)
    )
    for result, reference in zip(actual, expected, strict=True):
        assert (result - reference).norm() < 1e-5 * reference.norm()
    assert actual[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("shape", "is_autocast", "expected_call_count"),
    [
        ((32, 32, 8, 8), False, 1),
        ((32, 32, 8, 8), True, 0),
        ((1, 32, 8, 8), False, 0),
        ((0, 32, 8, 8), False, 0),
        ((32, 32, 16, 16), False, 0),
        ((64, 32, 8, 6), False, 0),
        ((2048, 32, 1, 1), False, 0),
    ],
)
def test_layer_uses_tiles_only_on_large_float32_batches_of_small_square_maps(
    shape, is_autocast, expected_call_count, monkeypatch
):
    calls = []
    monkeypatch.setattr(
        winograd, "convolve_tiles", lambda *a: calls.append(a) or convolve_tiles(*a)
    )
    torch.manual_seed(0)
    layer, x = WinogradConv2d(32, 4), torch.randn(shape)
    with torch.autocast("cpu", enabled=is_autocast):
        expected = F.conv2d(x, layer.weight, padding=1)
        torch.testing.assert_close(layer(x), expected, atol=1e-4, rtol=0)
    assert len(calls) == expected_call_count


def test_export_has_one_convolution_for_any_batch_size():
    inputs, dynamic_shapes = (torch.zeros(32, 32, 8, 8),), ({0: torch.export.Dim("batch")},)
    program = torch.export.export(WinogradConv2d(32, 4), inputs, dynamic_shapes=dynamic_shapes)
    operators = [node.target for node in program.graph.nodes if node.op == "call_function"]
    assert operators == [torch.ops.aten.conv2d.default]
