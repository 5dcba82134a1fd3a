"""Every setting, declared once. A data set's config overrides these defaults."""

from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, JsonValue, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]
OptionTables = dict[str, dict[str, JsonValue]]
"""The values of each part's `Options`, by the part's name."""

TIMM_PREFIX = "timm/"
"""In resolved settings, the `network.backbone` of every timm model starts with this."""
IDENTITY_BACKBONE = "identity"
SELECTED_SPACE_KEYS = ("backbone_weight", "base_weight", "new_weight", "shrinkage", "patch_scales")
"""The settings that `space.select` can change."""


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def replace(self, **changes: object) -> Self:
        """Return a copy with `changes`, which are not validated."""
        return self.model_copy(update=changes)

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _reject_misplaced_boolean(cls, value: object, info: pydantic.ValidationInfo) -> object:
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool) and field.annotation is not bool:
            raise ValueError("it is not a boolean setting")
        return value


class Options(_Section):
    """The base class of a registered part's own settings: a pydantic model."""


class NetworkSettings(_Section):
    backbone: str = "convnet"
    """A name in `BACKBONES`, a timm model name, the path of its weights, or "identity"."""
    weights: str = ""
    """For a timm model, a local file or directory of weights that replaces the download."""
    input_width: NonNegativeInt = 0
    """For the backbone "identity", the width of the feature vectors. Training sets it."""
    shared_stages: int | Literal["all"] = "all"
    """Backbone stages in the frozen trunk. 0 makes two whole networks; -1 shares all but one."""
    independent: bool = False
    """Give the new-knowledge network its own backbone, trained after the base-knowledge one."""
    crop: Annotated[float, Field(ge=0.5, le=1)] = 1
    """The center crop that the network takes, as a fraction of the image's side."""
    last_relu: bool = True
    """Keep the backbone's last ReLU."""
    projector: tuple[PositiveInt, ...] = (1024, 256)
    """Widths of the layers that follow the backbone in each network. It may be empty."""
    adapter: PositiveInt = 64
    """For a timm model, the rank of the adapter that replaces the projector."""
    scale: PositiveFloat = 10
    """The softmax head's logits are this multiple of the cosines to the class proxies."""
    learn_scale: bool = False
    """Train the scale, starting from its setting."""
    head: Literal["cosine", "linear"] = "cosine"
    """A cosine head normalizes its proxies, and a linear head does not."""

    @property
    def is_timm(self) -> bool:
        return self.backbone.startswith(TIMM_PREFIX)

    @property
    def is_identity(self) -> bool:
        return self.backbone == IDENTITY_BACKBONE

    @pydantic.field_validator("backbone", "weights")
    @classmethod
    def _reject_control_characters(cls, value: str) -> str:
        if any(character < " " for character in value):  # "a\new.pth" is valid TOML
            raise ValueError("it has a control character; write Windows paths in single quotes")
        return value


class LossSettings(_Section):
    terms: dict[str, NonNegativeFloat]
    """The weight of each loss term, by its name in `TERMS`."""
    smoothing: Fraction = 0
    """Label smoothing in the `cosine` term."""
    triplet_margin: NonNegativeFloat = 0.2
    """The margin of the `triplet` term."""
    margin: NonNegativeFloat = 0.5
    """The margin of the `margin` and `ranking` terms."""
    hardest: PositiveInt = 2
    """Hard negatives per image in the `margin` and `ranking` terms."""
    relation_norm: Literal["squared", "l1", "huber"] = "squared"
    """ERL's penalty on a change in an angle. l1 and huber take cubic time in the exemplar count."""
    temperature: PositiveFloat = 2
    """The softmax temperature of the `logit-distillation` term."""
    options: OptionTables = {}
    """A term's own setting."""

    @pydantic.model_validator(mode="after")
    def _require_term(self) -> Self:
        if not any(self.terms.values()):
            raise ValueError("give at least one term a weight above 0")
        return self


class OptimizerSettings(_Section):
    name: Literal["muon", "adam", "sgd"]
    """Muon updates the hidden weight matrices, and Adam then updates the other parameters."""
    rate: PositiveFloat
    """The peak learning rate."""
    adam_rate: PositiveFloat = 0.015
    """With Muon, the peak learning rate of the parameters that Adam updates."""
    weight_decay: NonNegativeFloat = 0
    """With Muon, it applies to Muon's matrices only."""
    rise: Fraction = 0.05
    """Fraction of the steps in the linear warm-up from zero."""
    fall: Fraction = 0.7
    """Fraction of the steps in the final linear decay to zero."""
    drops: tuple[Fraction, ...] = ()
    """Fractions of the steps after each of which the learning rate is divided by 10."""


class AugmentSettings(_Section):
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.125
    """The maximum random translation, as a fraction of the image's side."""
    mirror: bool = True
    """Flip half of the images horizontally."""
    jitter: Fraction = 0.2
    """Strength of the random brightness and contrast changes."""
    distortions: NonNegativeInt = 0
    """RandAugment operations per image. They improve long runs only."""
    rotated: Annotated[float, Field(ge=0, le=0.75)] = 0.25
    """Fraction of each batch rotated by 90, 180 or 270 degrees. Each rotation is an extra class."""
    paired: Annotated[float, Field(ge=0, le=0.25)] = 0
    """Fraction of each batch that blends two images. Each pair of classes is an extra class."""
    cutmix: Fraction = 0
    """Fraction of each batch with a square from another image, if the two above leave as many."""


class TuningSettings(_Section):
    blocks: NonNegativeInt = 0
    """Last blocks of a timm transformer to fine-tune. Above 0, other models tune the last stage."""
    min_held_out: PositiveInt = 10
    """A fifth of the images is held out. With fewer than this many, there is no fine-tuning."""
    epochs: PositiveFloat = 20
    """Passes over the images, each with one view per image."""
    max_steps: PositiveInt = 1000
    """The limit on the steps of all epochs together."""
    batch_size: Annotated[int, Field(ge=3)] = 16
    """Views per step. They are ERL's exemplars too."""
    patch_fraction: PositiveFraction = 0.125
    """The random fraction of a vision transformer's patch tokens that each step uses."""
    cache_megabytes: PositiveInt = 1000
    """The limit on the cached inputs of those blocks, and so on the images that train them."""
    scale: PositiveFloat = 16
    """The logits are this multiple of the cosines to the class proxies."""
    loss: LossSettings = LossSettings(terms={"cosine": 1, "relation": 30}, smoothing=0.1)
    optimiser: OptimizerSettings = OptimizerSettings(name="adam", rate=3e-4, rise=0.1, fall=0.9)


class BaseSettings(_Section):
    epochs: PositiveInt = 47
    """Passes over the base images."""
    new_epoch_ratio: PositiveFloat = 1
    """With `network.independent`, the new-knowledge network's epochs as a multiple of `epochs`."""
    compile: bool = False
    """Train through torch.compile, which needs a C++ compiler and pays off in long runs only."""
    embedded: PositiveInt | Literal["all"] = "all"
    """Maximum images per class in its prototype. A timm model is trained on these only."""
    adapter_steps: NonNegativeInt = 50
    """For a timm model that is not fine-tuned, its adapter's steps, which replace `epochs`."""
    batch_size: Annotated[int, Field(ge=2)] = 512
    """Images per step, summed over all processes, excluding exemplars."""
    small_epochs: Fraction = 0.5
    """Initial fraction of the epochs that train at 3/4 of the image size."""
    small_crop: PositiveFraction = 1
    """Those epochs take random crops of at least this fraction of the side."""
    graph_from: Fraction = 0.5
    """Fraction of the epochs after which exemplars are selected and ERL starts."""
    graph_per_class: PositiveInt = 20
    """Exemplars per class in that graph, selected by degree."""
    graph_refresh: PositiveInt = 2
    """Epochs between recomputations of the graph's vertices."""
    graph_sample: Annotated[int, Field(ge=3)] = 16
    """Exemplars sampled for ERL in each step."""
    objective: str = "classification"
    """A name in `OBJECTIVES`: the proxies and outputs that the loss terms get."""
    options: OptionTables = {}
    """The objective's own setting."""
    tuning: TuningSettings = TuningSettings()
    augment: AugmentSettings = AugmentSettings()
    loss: LossSettings = LossSettings(terms={"cosine": 1, "relation": 1}, smoothing=0.1)
    optimiser: OptimizerSettings = OptimizerSettings(name="muon", rate=0.06, weight_decay=0.1)


class IncrementSettings(_Section):
    steps: NonNegativeInt = 50
    """Training steps per increment. With 0, new classes are added by their prototypes only."""
    batch_size: PositiveInt = 128
    """Maximum new shots per step."""
    replay_shots: NonNegativeInt = 100
    """Maximum shots of earlier increments replayed per step."""
    replay_base: NonNegativeInt = 100
    """Maximum exemplars of base classes replayed per step."""
    replay_means: bool = False
    """Replay the mean trunk features of each class's exemplars, in place of the exemplars."""
    pooled: bool = False
    """Instead, draw `batch_size` images uniformly from the union of shots and exemplars."""
    graph_sample: NonNegativeInt | Literal["all"] = 128
    """Exemplars per step for ERL and the other terms that need no label. "all" is exact."""
    train_old_proxies: bool = False
    """Train the softmax head's proxies of old classes too."""
    update_batch_norm: bool = False
    """Normalize by each batch's statistics, and update the running statistics."""
    loss: LossSettings = LossSettings(terms={"cosine": 1, "relation": 100, "margin": 1})
    optimiser: OptimizerSettings = OptimizerSettings(name="adam", rate=1e-4)


class MemorySettings(_Section):
    per_class: NonNegativeInt | Literal["all"] = 20
    """Maximum exemplars stored per class."""
    selection: str = "degree"
    """A name in `SELECTORS`."""
    gas_nodes: NonNegativeInt = 0
    """Above 0, a neural gas of this size replaces the two above, with one exemplar per node."""


class SpaceSettings(_Section):
    backbone_weight: NonNegativeFloat = 0.75
    """Weight of the pooled features, before the projectors: those of each backbone."""
    base_weight: NonNegativeFloat = 0.125
    """Weight of the base-knowledge network's output."""
    new_weight: NonNegativeFloat = 0.125
    """Weight of the new-knowledge network's output."""
    new_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """With `network.independent`, the second network's share of the weights. 0.5 is neutral."""
    mirror: bool = True
    """Average the features of each image and its horizontal flip."""
    zoom: Annotated[float, Field(ge=0, lt=1)] = 0
    """Above 0, each training image has one more view: a center crop of this fraction."""
    square_root: bool = False
    """Take the square root of the pooled features, which reduces the skew that a ReLU leaves."""
    whiten: bool = True
    """Center the features, and whiten them by the base classes' within-class covariance."""
    shrinkage: PositiveFraction = 0.8
    """Shrinkage of that covariance toward a multiple of the identity."""
    patch_scales: tuple[NonNegativeFloat, NonNegativeFloat] = (1, 1)
    """With `refit`, factors for a vision transformer's early and last patch means."""
    select: bool = False
    """With `refit`, let cross-validation change the weights, `shrinkage` and `patch_scales`."""
    refit: bool = False
    """Refit the whitening and the prototypes to all stored features after each change."""
    calibrator: str = "none"
    """A name in `CALIBRATORS`. It moves the prototypes, before the offset below applies."""
    options: OptionTables = {}
    """The calibrator's own setting."""
    calibration: NonNegativeFloat = 1
    """Multiplies the offset that compensates a prototype of few images. 0 disables it."""
    calibration_floor: PositiveInt = 4
    """A class of fewer images gets the offset of this many. A larger one attracts other classes."""
    old_means: Literal["drift", "exemplars", "sdc", "fixed"] = "drift"
    """Old prototypes follow their exemplars' drift, their mean, the shots' drift, or nothing."""
    sdc_sigma: PositiveFloat = 0.2
    """With sdc, the width of the Gaussian kernel that weights each shot's drift."""

    def get_network_shares(self, is_independent: bool) -> tuple[float, ...]:
        return (1 - self.new_share, self.new_share) if is_independent else (1,)

    @pydantic.model_validator(mode="after")
    def _require_part(self) -> Self:
        if not self.backbone_weight + self.base_weight + self.new_weight:
            raise ValueError("give at least one of the three weights a value above 0")
        return self


class Settings(_Section):
    method: str = "erdil-star"
    """A name in `METHODS`, which maps it to overrides of the other settings."""
    seed: NonNegativeInt = 0
    """Determines the shots, the initial weights, the batches and their augmentation."""
    classifier: str = "ncm"
    """A name in `CLASSIFIERS`: the default classifier of `train` and `eval`."""
    options: OptionTables = {}
    """The classifier's own setting."""
    base_rows: Literal["means", "trained"] = "means"
    """The softmax head's proxies for base classes. Those of new classes start as means."""
    image_size: Annotated[int, Field(ge=8, le=1024)] = 32
    """Every image is resized to a square with this side, in pixels."""
    network: NetworkSettings = NetworkSettings()
    base: BaseSettings = BaseSettings()
    increment: IncrementSettings = IncrementSettings()
    memory: MemorySettings = MemorySettings()
    space: SpaceSettings = SpaceSettings()

    @property
    def stores_all_samples(self) -> bool:
        return self.memory.per_class == "all" and not self.memory.gas_nodes

    @pydantic.model_validator(mode="after")
    def _require_exemplars(self) -> Self:
        has_exemplars_per_class = self.memory.per_class and not self.memory.gas_nodes
        if self.space.old_means in ("drift", "exemplars") and not has_exemplars_per_class:
            raise ValueError(
                f"space.old_means = {self.space.old_means} requires exemplars of every class; "
                "set it to sdc or fixed, or raise memory.per_class"
            )
        if self.space.refit and not self.stores_all_samples:
            raise ValueError('space.refit requires memory.per_class = "all"')
        return self
