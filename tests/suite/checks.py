"""Today's checks."""

from imagesmith.compat import plugins
from imagesmith.suite.catalog import load_checks


def checks_for(framework):
    return load_checks(framework, plugins.frameworks()[framework].package)


def every_check():
    return [check for framework in plugins.frameworks() for check in checks_for(framework)]


def library_checks():
    libraries = [each for each in plugins.libraries().values() if "framework" in each.data]
    return [check for each in libraries for check in load_checks(each.name, each.package)]
