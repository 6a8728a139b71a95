"""import-linter checks the layers of packages. This checks single modules, within a package too."""

import graphlib

import grimp
import pytest


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count: they hide a circle from Python, but not from a reader."""
    graph = grimp.build_graph("berth", exclude_type_checking_imports=False, cache_dir=None)
    # grimp takes the import of a compiled module for one of its package, which may be the importer.
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail("a circle of imports: " + " -> ".join(reversed(error.args[1])))
