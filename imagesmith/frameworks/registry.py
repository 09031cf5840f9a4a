"""The recipe of each framework, built in or from a plugin."""

from functools import cache

from imagesmith.compat import plugins
from imagesmith.compat.plugins import Plugin
from imagesmith.frameworks.recipe import Recipe


@cache
def recipes() -> dict[str, Recipe]:
    return {name: _recipe_of(plugin) for name, plugin in plugins.frameworks().items()}


@cache
def aliases() -> dict[str, str]:
    return {alias: name for name, recipe in recipes().items() for alias in recipe.aliases}


def _recipe_of(plugin: Plugin) -> Recipe:
    if not plugin.data.get("releases"):
        raise plugin.broken("its data lists no releases")
    module = plugin.load("recipe")
    for kind in vars(module).values():
        is_recipe = isinstance(kind, type) and issubclass(kind, Recipe)
        if is_recipe and kind.__module__ == module.__name__:
            recipe: Recipe = kind(plugin)
            return recipe
    raise plugin.broken("its recipe.py defines no subclass of Recipe")
