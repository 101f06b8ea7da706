"""Tests that BatchNorm's statistics, and nothing else, are found in networks without names."""

import re

import numpy as np
import pytest
import torch
import torchvision
import transformers

import fedagg


def found_in(arrays):
    """Returns the positions of the float tensors that a server optimiser skips.

    Tensors with two or more dimensions are shrunk to one value first.
    """
    model = [a if a.ndim < 2 else np.zeros((1,) * a.ndim, a.dtype) for a in map(np.asarray, arrays)]
    update = [np.asarray(a + a.dtype.type(1)) for a in model]
    options = {"learning_rate": 0.5}
    aggregator = fedagg.Aggregator(optimizer="fedavgm", optimizer_options=options)
    result = aggregator.aggregate([update], reference=model).model
    pairs = enumerate(zip(result, update, strict=True))
    return [i for i, (ours, theirs) in pairs if ours.dtype.kind == "f" and (ours == theirs).all()]


def expected_in(names):
    return [
        i for i, name in enumerate(names) if re.search("running_|moving_|^(mean|variance)$", name)
    ]


def state_of(network):
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def trained(network, *shape):
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        network(torch.randn(*shape)).square().mean().backward()
        optimizer.step()
    return network


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "name",
    ["resnet18", "mobilenet_v3_small", "efficientnet_b0", "densenet121", "convnext_tiny", "swin_t"],
)
def test_torchvision(name):
    state = state_of(torchvision.models.get_model(name))
    assert found_in(state.values()) == expected_in(state)


@pytest.mark.parametrize("listing", ["as it is", "sorted", "without counters", "all floats"])
@pytest.mark.parametrize("steps", ["fresh", "trained"])
def test_the_ways_in_which_clients_list_a_pytorch_model(listing, steps):
    network = torchvision.models.resnet18()
    state = state_of(trained(network, 4, 3, 32, 32) if steps == "trained" else network)
    state = dict(sorted(state.items())) if listing == "sorted" else state
    expected = expected_in(state)
    if listing == "without counters":
        state = {name: array for name, array in state.items() if "num_batches" not in name}
        expected = expected_in(state)
    if listing == "all floats":
        state = {name: array.astype(np.float32) for name, array in state.items()}
        expected = [i for i, name in enumerate(state) if re.search("running_|num_batches", name)]
    assert found_in(state.values()) == expected


def test_pytorch_layers_of_every_kind():
    nn = torch.nn
    layers = [nn.Linear(8, 8), nn.ReLU(), nn.BatchNorm1d(8), nn.LayerNorm(8), nn.Linear(8, 8)]
    layers += [nn.BatchNorm1d(8, affine=False), nn.PReLU(8), nn.Linear(8, 8), nn.RMSNorm(8)]
    layers += [nn.Linear(8, 8), nn.GroupNorm(2, 8), nn.Linear(8, 1), nn.BatchNorm1d(1)]
    network = nn.Sequential(*layers)
    for state in (state_of(network), state_of(trained(network, 16, 8))):
        assert found_in(state.values()) == expected_in(state)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["ResNet50", "MobileNetV2", "EfficientNetB0", "InceptionV3"])
def test_keras_applications(name):
    import keras

    network = getattr(keras.applications, name)(weights=None)
    assert found_in(network.get_weights()) == expected_in(w.name for w in network.weights)


@pytest.mark.filterwarnings("ignore")
def test_a_trained_keras_network(rng):
    import keras

    keras.utils.set_random_seed(0)
    norm, dense = keras.layers.BatchNormalization, keras.layers.Dense
    layers = [dense(16), norm(), keras.layers.PReLU(), dense(16, "relu"), norm(), dense(16)]
    layers += [keras.layers.LayerNormalization(), dense(16), norm(scale=False), dense(1)]
    network = keras.Sequential([keras.Input((4,)), *layers])
    network.compile("adam", "mse")
    for _ in ("fresh", "trained"):
        assert found_in(network.get_weights()) == expected_in(w.name for w in network.weights)
        network.fit(rng.normal(size=(256, 4)), rng.normal(size=256), verbose=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "kind", ["bert", "gpt2", "llama", "gemma2", "qwen3", "t5", "vit", "dinov2", "rwkv"]
)
def test_fresh_transformers_have_none(kind):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
    config = transformers.AutoConfig.for_model(kind, **sizes, num_key_value_heads=4, pad_token_id=0)
    assert found_in(state_of(transformers.AutoModel.from_config(config)).values()) == []


def test_pytorchs_own_transformer_has_none():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    network = torch.nn.TransformerEncoder(layer, 2, torch.nn.LayerNorm(16))
    assert found_in(state_of(network).values()) == []
    assert found_in(state_of(trained(network, 2, 5, 16)).values()) == []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        "sentence-transformers/all-MiniLM-L6-v2",
        "facebook/dinov2-small",
        "microsoft/resnet-50",
    ],
)
def test_pretrained_models(name):
    try:
        state = state_of(transformers.AutoModel.from_pretrained(name))
    except OSError:
        pytest.skip("the model cannot be downloaded")
    assert found_in(state.values()) == expected_in(state)


@pytest.mark.parametrize(
    ("vectors", "positions"),
    [
        ([0, 1], "1,2"),  # This could also be a bias and an RMSNorm.
        ([0, 0, 1], "2,3"),  # This could also be a bias and MobileBERT's norm.
        ([1, -0.1, -0.2, -0.4], "3,4"),  # An optimiser has made the variance negative.
    ],
)
def test_a_pattern_in_doubt_is_an_error_that_gives_the_choices(vectors, positions):
    with pytest.raises(ValueError, match=f'buffers="{positions}" and .* buffers="none"'):
        found_in([np.eye(2), *(np.full(2, value, float) for value in vectors)])
