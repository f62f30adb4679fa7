"""Each recipe picks operands from a builder, adds a few nodes, and returns their results. It raises `Unfit` to decline."""

from ..builder import Recipe
from . import control, elementwise, images, indexing, products, quantised, rare, reductions, views

# How often each is tried.
RECIPES: dict[Recipe, float] = {
    recipe: weight
    for family in (control, elementwise, images, indexing, products, quantised, rare, reductions, views)
    for recipe, weight in family.RECIPES.items()
}
