"""The registry of methods. A method is a set of overrides of the default settings.

`lucir`, `fact` and `nc-fscil` change base training. All others can share one base network.
"""

from composite.settings.overrides import SettingsOverrides

_ONE_BACKBONE: SettingsOverrides = {"network.independent": False}
_ONE_NETWORK = {"space": {"backbone_weight": 0, "base_weight": 0, "new_weight": 1}, **_ONE_BACKBONE}
_SOFTMAX = _ONE_NETWORK | {"classifier": "softmax"}
_NO_REPLAY = {"increment.replay_base": 0, "increment.replay_shots": 0}
_NO_GRAPH = {"increment.graph_sample": 0}
_NO_OLD_IMAGES = {"space.old_means": "sdc", "space.refit": False}
_NO_MEMORY = {"memory.per_class": 0, **_NO_OLD_IMAGES}
_NOTHING_FROZEN = {
    "network.shared_stages": 0,
    "increment.train_old_proxies": True,
    "increment.update_batch_norm": True,
}
_NO_TRAINING = {"increment.steps": 0, **_ONE_NETWORK, **_NO_MEMORY, "space.old_means": "fixed"}
_NO_EXTRA_CLASSES = {"base.augment": {"rotated": 0, "paired": 0}}


def _define_method(*parts: SettingsOverrides, **terms: float) -> SettingsOverrides:
    """Merge `parts`, and make `terms` the only loss terms of the increments."""
    weights = {name.replace("_", "-"): weight for name, weight in terms.items()}
    overrides = {"increment.loss.terms": {"cosine": 0, "relation": 0, "margin": 0} | weights}
    return overrides | {key: value for part in parts for key, value in part.items()}


METHODS: dict[str, SettingsOverrides] = {
    "erdil-star": {},
    "frozen": {"increment.steps": 0, **_ONE_BACKBONE},
    "sdc": _define_method(_ONE_NETWORK, _NO_MEMORY, triplet=1),
    "fsc": _define_method(_NO_MEMORY, triplet=1, feature_distillation=1),
    "finetune": _define_method(_SOFTMAX, _NO_MEMORY, _NOTHING_FROZEN, cosine=1),
    "joint": _define_method(
        _SOFTMAX,
        _NOTHING_FROZEN,
        _NO_GRAPH,
        {"memory.per_class": "all", "increment.pooled": True, "increment.steps": 120},
        cosine=1,
    ),
    "dl": _define_method(_SOFTMAX, _NO_REPLAY, cosine=1, logit_distillation=1),
    "fdl": _define_method(_SOFTMAX, _NO_REPLAY, cosine=1, feature_distillation=50),
    "icarl": _define_method(
        _SOFTMAX,
        _NO_GRAPH,
        {"memory.selection": "herding", "space.old_means": "exemplars"},
        {"increment.train_old_proxies": True},
        sigmoid=1,
    ),
    "lucir": _define_method(
        _SOFTMAX,
        _NO_GRAPH,
        {"memory.selection": "herding"},
        {"network": {"last_relu": False, "learn_scale": True, "scale": 1}},
        cosine=1,
        less_forget=5,
        ranking=1,
    ),
    "topic": _define_method(
        _SOFTMAX,
        _NO_REPLAY,
        _NO_OLD_IMAGES,
        {"memory.gas_nodes": 400},
        cosine=1,
        anchor=0.5,
        min_max=0.005,
    ),
    "erl": _define_method(_SOFTMAX, _NO_REPLAY, cosine=1, relation=100),
    "erl-ml": _define_method(_SOFTMAX, _NO_REPLAY, cosine=1, relation=100, margin=1),
    "erl-nce": _define_method(_SOFTMAX, {"increment.replay_base": 0}, cosine=1, relation=100),
    "erl++": _define_method(
        _SOFTMAX, {"increment.replay_base": 0}, cosine=1, relation=100, margin=1
    ),
    "cec": _NO_TRAINING | {"classifier": "cec"},
    "fact": {
        **_NO_TRAINING,
        **_NO_EXTRA_CLASSES,
        "classifier": "fact",
        "base_rows": "means",
        "base.objective": "fact",
        "base.loss.terms": {"relation": 0, "virtual": 0.001, "forecast": 0.001},
    },
    "teen": _NO_TRAINING | {"space.calibrator": "teen", "space.calibration": 0},
    "nc-fscil": _define_method(
        _SOFTMAX,
        _NO_GRAPH,
        _NO_EXTRA_CLASSES,
        {"base.objective": "simplex-frame", "base_rows": "trained"},
        {"base.loss.terms": {"cosine": 0, "relation": 0, "dot-regression": 10}},
        {"memory.selection": "herding", "increment.replay_means": True},
        {"increment.steps": 100, "increment.optimiser.rate": 1e-3},
        {"increment.loss.options.dot-regression.balanced": True},
        dot_regression=10,
    ),
}
