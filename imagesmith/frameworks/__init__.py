"""One folder for each framework: its releases, its recipe, its adapter and its checks.

The names below are public, for the recipes of plugins.
"""

from imagesmith.frameworks.recipe import Build, Recipe, Wheel, toolkit_wheels

__all__ = ["Build", "Recipe", "Wheel", "toolkit_wheels"]
