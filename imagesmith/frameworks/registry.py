"""The recipe of each framework, built in or from a plugin."""

from functools import cache

from imagesmith.compat import plugins
from imagesmith.compat.plugins import Plugin
from imagesmith.frameworks.recipe import Recipe


@cache
def recipes() -> dict[str, Recipe]:
    """Returns the recipe of every framework, by the framework's name."""
    return {name: _load_recipe(plugin) for name, plugin in plugins.frameworks().items()}


@cache
def aliases() -> dict[str, str]:
    """Returns the framework's name for each alias, such as torch for pytorch."""
    names = {}
    for name, recipe in recipes().items():
        for alias in recipe.aliases:
            names[alias] = name
    return names


def framework_of_package(package: str) -> str | None:
    """Returns the name of the framework that this package is, or None for any other package."""
    for name, recipe in recipes().items():
        if recipe.is_package(package):
            return name
    return None


def _load_recipe(plugin: Plugin) -> Recipe:
    """Imports a plugin's recipe.py, and makes an instance of the Recipe class that it defines."""
    if not plugin.data.get("releases"):
        raise plugin.broken("its data lists no releases")
    module = plugin.load("recipe")
    for member in vars(module).values():
        is_recipe = isinstance(member, type) and issubclass(member, Recipe)
        if is_recipe and member.__module__ == module.__name__:
            recipe: Recipe = member(plugin)
            return recipe
    raise plugin.broken("its recipe.py defines no subclass of Recipe")
