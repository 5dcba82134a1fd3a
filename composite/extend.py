"""The registries that a script can extend, and the types of their entries."""

from composite.data.benchmarks import BENCHMARKS, Benchmark
from composite.data.collection import Collection
from composite.memory.selection import SELECTORS
from composite.networks.backbones import BACKBONES, Backbone
from composite.settings.schema import Options
from composite.space.calibrators import CALIBRATORS
from composite.space.decision_rules import CLASSIFIERS
from composite.trainers.methods import METHODS
from composite.trainers.objectives import OBJECTIVES, Objective
from composite.trainers.terms import TERMS, Step

__all__ = ["BACKBONES", "BENCHMARKS", "CALIBRATORS", "CLASSIFIERS", "METHODS", "OBJECTIVES"]
__all__ += ["SELECTORS", "TERMS"]
__all__ += ["Backbone", "Benchmark", "Collection", "Objective", "Options", "Step"]
