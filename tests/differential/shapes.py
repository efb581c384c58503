"""What a manifest may hold, from which a seeded generator draws values and edits. Every draw is valid."""

import copy
from dataclasses import dataclass, field


@dataclass
class OneOf:
    """A value that is edited as a whole."""

    values: list

    def draw(self, random):
        return copy.deepcopy(random.choice(self.values))

    def edit(self, value, random):
        return self.draw(random)


@dataclass
class Map:
    optional: dict
    required: dict = field(default_factory=dict)

    def draw(self, random):
        chosen = {name: shape for name, shape in self.optional.items() if random.random() < 0.6}
        drawn = {name: shape.draw(random) for name, shape in (self.required | chosen).items()}
        return drawn | {name: None for name in chosen if random.random() < 0.12}

    def edit(self, value, random):
        """Sets, nulls, removes or edits one key, or removes all that can go."""
        shapes, luck = self.required | self.optional, random.random()
        if luck < 0.08:
            return {name: value[name] for name in self.required}
        [name] = random.choices(list(shapes), [_size(shape) for shape in shapes.values()])
        if value.get(name) is None:
            return value | {name: shapes[name].draw(random)}
        if name in self.optional and luck < 0.2:
            return value | {name: None}
        if name in self.optional and luck < 0.32:
            return {key: each for key, each in value.items() if key != name}
        return value | {name: shapes[name].edit(value[name], random)}


@dataclass
class Items:
    """A list with at most one item of each shape. An item's required fields say which one it is."""

    shapes: list
    least: int = 0

    def draw(self, random):
        chosen = random.sample(self.shapes, random.randint(self.least, len(self.shapes)))
        return [shape.draw(random) for shape in chosen]

    def edit(self, value, random):
        luck, value = random.random(), list(value)
        if luck < 0.12:
            return value[: self.least]
        if luck < 0.2:
            return random.sample(value, len(value))
        shape = random.choice(self.shapes)
        at = next((at for at, item in enumerate(value) if _is_of(shape, item)), None)
        if at is None:
            value.insert(random.randint(0, len(value)), shape.draw(random))
        elif luck < 0.45 and len(value) > self.least:
            del value[at]
        else:
            value[at] = shape.edit(value[at], random)
        return value


def one_of(*values):
    return OneOf(list(values))


def item(optional=None, **identity):
    return Map(optional or {}, {name: one_of(value) for name, value in identity.items()})


def _is_of(shape, value):
    return all(value[name] in each.values for name, each in shape.required.items())


def _size(shape):
    """So that edits reach the depths as often as the top."""
    if isinstance(shape, Map):
        return 1 + sum(map(_size, (shape.required | shape.optional).values()))
    if isinstance(shape, Items):
        return 1 + sum(map(_size, shape.shapes))
    return int(len(shape.values) > 1) or 0.1
