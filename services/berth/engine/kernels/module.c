#define IMPORTS_NUMPY
#include "kernels.h"

#define VERSION 1 /* see __init__.py */

static PyMethodDef kernels[] = {
    METHOD(normalize),
    METHOD(normalize_reversed),
    METHOD(all_of),
    METHOD(count),
    METHOD(highest),
    METHOD(best),
    METHOD(place_run),
    METHOD(fragmentation_costs),
    METHOD(least_fragmenting),
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "berth.engine.kernels.compiled", .m_size = -1,
                                 .m_methods = kernels};

PyMODINIT_FUNC PyInit_compiled(void) {
    import_array();
    PyObject *module = PyModule_Create(&definition);
    PyTypeObject *types[] = {&LedgerType, &RequestColumnsType, &CountsType};
    EACH(t, 3)
        if (module && PyModule_AddType(module, types[t])) Py_CLEAR(module);
    if (module && PyModule_AddIntMacro(module, VERSION)) Py_CLEAR(module);
    return module;
}
