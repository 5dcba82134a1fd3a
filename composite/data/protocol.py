"""The sizes of the sessions and the order of the classes."""

from dataclasses import asdict, dataclass
from typing import Self

from composite.errors import SettingsError

_MINIMA = {"base_classes": 2, "ways": 1, "shots": 1, "class_seed": 0}


@dataclass(frozen=True)
class Protocol:
    """The options of these names. None stands for the data set's default."""

    base_classes: int | None = None
    ways: int | None = None
    shots: int | None = None
    class_seed: int | None = None

    def __post_init__(self) -> None:
        for name, value in self.get_given_values().items():
            if type(value) is not int or value < _MINIMA[name]:
                raise SettingsError(
                    f"{format_option(name)} must be an integer of at least {_MINIMA[name]}; "
                    f"got {value!r}."
                )

    def __bool__(self) -> bool:
        return bool(self.get_given_values())

    def get_given_values(self) -> dict[str, int]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def apply_defaults(self, defaults: Self) -> Self:
        return type(self)(**defaults.get_given_values() | self.get_given_values())

    def resolve_sizes(
        self, class_count: int, defaults: tuple[int, int, int]
    ) -> tuple[int, int, int]:
        """Return the base classes, ways and shots. Given sizes must make equal increments."""
        base, ways = self.base_classes or defaults[0], self.ways or defaults[1]
        novel_count = class_count - base
        if self.base_classes and novel_count < 1:
            raise SettingsError(
                f"--base-classes {base} leaves none of the {class_count} classes for an increment."
            )
        if (self.base_classes or self.ways) and novel_count % ways:
            divisors = [n for n in range(1, novel_count + 1) if novel_count % n == 0]
            raise SettingsError(
                f"{base} base classes leave {novel_count} of {class_count}, which do not divide "
                f"into increments of {ways}. Change --base-classes, or give --ways one of: "
                f"{', '.join(map(str, divisors))}."
            )
        return base, ways, self.shots or defaults[2]


def format_option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


DEFAULT_PROTOCOL = Protocol()
