/* What each node has and uses, and which rows have changed. */
#include "kernels.h"
#include <structmember.h>

#define EXACT_BELOW 0x1p53
#define ESTIMABLE_BELOW 0x1p43 /* see NUDGE in rules.c */

Size line_of(Ledger *ledger, PyObject *resource) {
    PyObject *known = PyDict_GetItemWithError(ledger->lines, resource);
    const Size line = known ? PyLong_AsSsize_t(known) : UNOFFERED;
    if (PyErr_Occurred()) return -1;
    if (line >= 0 && line < ledger->resources) return line;
    PyErr_SetString(PyExc_IndexError, "no such line");
    return -1;
}

static PyObject *requests_field, *scored_cpu_field, *scored_memory_field;

static bool add_amount(double *sum, PyObject *number) {
    const double amount = PyLong_AsDouble(number);
    *sum += amount;
    return amount != -1 || !PyErr_Occurred();
}

static bool add_field(double *sum, PyObject *requests, PyObject *field) {
    PyObject *number = PyObject_GetAttr(requests, field);
    const bool added = number && add_amount(sum, number);
    Py_XDECREF(number);
    return added;
}

static bool add_requests(Ledger *ledger, PyObject *requests) {
    PyObject *pairs = PyObject_GetAttr(requests, requests_field);
    const Size count = pairs ? PyTuple_Size(pairs) : -1;
    Size done = 0;
    for (; done < count; done++) {
        PyObject *const *request = parts_of(PyTuple_GET_ITEM(pairs, done), 2);
        const Size line = request ? line_of(ledger, request[0]) : -1;
        if (line < 0 || !add_amount(&ledger->amounts[line], request[1])) break;
    }
    Py_XDECREF(pairs);
    return done == count;
}

const double *amounts_of(Ledger *ledger, PyObject *requests) {
    double *amounts = ledger->amounts;
    if (requests == ledger->requests) return amounts;
    Py_CLEAR(ledger->requests);
    EACH(line, ledger->resources) amounts[line] = line == PODS;
    if (!add_field(&amounts[SCORED_CPU], requests, scored_cpu_field) ||
        !add_field(&amounts[SCORED_MEMORY], requests, scored_memory_field) || !add_requests(ledger, requests))
        return NULL;
    ledger->requests = Py_NewRef(requests);
    return amounts;
}

bool stays_exact(const Ledger *ledger, Size row, int sign) {
    bool exact = true;
    for (Size line = PODS; line < ledger->resources; line++)
        if (ledger->amounts[line])
            exact &= ledger->line[line].used[row] + MAX(sign * ledger->amounts[line], 0) < EXACT_BELOW;
    return exact;
}

void charge_row(Ledger *ledger, Size row, int sign) {
    const double *amounts = ledger->amounts;
    ledger->scored_apart |= amounts[SCORED_CPU] != amounts[CPU] || amounts[SCORED_MEMORY] != amounts[MEMORY];
    for (Size line = PODS; line < ledger->resources; line++) {
        if (!amounts[line]) continue;
        const Line *of = &ledger->line[line];
        const double after = of->used[row] += sign * amounts[line];
        of->rough_used[row] = after;
        double *spare = &of->spare[row / BLOCK];
        *spare = sign > 0 ? MIN(of->allocatable[row] - after, *spare) : NAN;
    }
    ledger->journal[ledger->mark++ % JOURNAL] = row;
}

static KERNEL(charge) {
    TAKES(3);
    Ledger *ledger = (Ledger *)self;
    const Size row = PyLong_AsSsize_t(args[1]), sign = PyLong_AsSsize_t(args[2]);
    if (PyErr_Occurred() || !amounts_of(ledger, args[0])) return NULL;
    if (row < 0 || row >= ledger->nodes) return PyErr_Format(PyExc_IndexError, "no such row");
    const bool exact = stays_exact(ledger, row, sign);
    charge_row(ledger, row, sign);
    return PyBool_FromLong(exact);
}

static KERNEL(changed_since) {
    TAKES(1);
    const Ledger *ledger = (Ledger *)self;
    Size mark = PyLong_AsSsize_t(args[0]);
    if (mark < 0) return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_IndexError, "no such mark");
    if (ledger->mark - mark > JOURNAL) Py_RETURN_NONE;
    PyObject *rows = PySet_New(NULL);
    for (; rows && mark < ledger->mark; mark++) {
        PyObject *row = PyLong_FromLong(ledger->journal[mark % JOURNAL]);
        if (!row || PySet_Add(rows, row)) Py_CLEAR(rows);
        Py_XDECREF(row);
    }
    return rows;
}

static bool named(PyObject **field, const char *name) { return *field || (*field = PyUnicode_InternFromString(name)); }

static bool prepare_line(Ledger *ledger, Size index) {
    const Size nodes = ledger->nodes, blocks = nodes / BLOCK + 1;
    Line *line = &ledger->line[index];
    if (!(line->percent = PyMem_Malloc((nodes + blocks) * sizeof(double) + 2 * nodes * sizeof(float) + nodes)))
        return false;
    line->spare = line->percent + nodes;
    line->rough_used = (float *)(line->spare + blocks), line->rough_percent = line->rough_used + nodes;
    line->odd = (uint8_t *)(line->rough_percent + nodes);
    line->allocatable = (double *)bytes_of(ledger->allocatable_matrix) + index * nodes;
    line->used = (double *)bytes_of(ledger->used_matrix) + index * nodes;
    EACH(b, blocks) line->spare[b] = NAN;
    EACH(i, nodes) line->percent[i] = 100 / MAX(line->allocatable[i], 1);
    EACH(i, nodes) line->rough_used[i] = line->used[i], line->rough_percent[i] = line->percent[i];
    EACH(i, nodes) line->odd[i] = line->allocatable[i] > 0 && line->allocatable[i] < ESTIMABLE_BELOW ? 0 : UNSURE;
    return true;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *lines, *allocatable, *used;
    Size cells = -1;
    if (!named(&requests_field, "requests") || !named(&scored_cpu_field, "scored_cpu") ||
        !named(&scored_memory_field, "scored_memory") ||
        !PyArg_ParseTuple(args, "O!OO", &PyDict_Type, &lines, &allocatable, &used) ||
        !items_of(allocatable, NPY_DOUBLE, &cells) || !items_of(used, NPY_DOUBLE, &cells))
        return NULL;
    const Size resources = PyArray_DIM((PyArrayObject *)allocatable, 0);
    if (resources < FIRST_LINES) return PyErr_Format(PyExc_ValueError, "too few lines");
    Ledger *ledger = (Ledger *)type->tp_alloc(type, 0);
    if (!ledger) return NULL;
    ledger->lines = Py_NewRef(lines), ledger->resources = resources, ledger->nodes = cells / resources;
    ledger->allocatable_matrix = Py_NewRef(allocatable), ledger->used_matrix = Py_NewRef(used);
    bool ready = (ledger->line = PyMem_Calloc(resources, sizeof(Line))) &&
                 (ledger->amounts = PyMem_New(double, resources)) && (ledger->journal = PyMem_New(int32_t, JOURNAL));
    EACH(line, resources) ready = ready && prepare_line(ledger, line);
    if (ready) {
        const size_t two_lines = 2 * ledger->nodes * sizeof(double);
        ledger->scored_apart = memcmp(ledger->line[SCORED_CPU].used, ledger->line[CPU].used, two_lines);
        return (PyObject *)ledger;
    }
    Py_DECREF(ledger);
    return PyErr_NoMemory();
}

static void destroy(PyObject *self) {
    Ledger *ledger = (Ledger *)self;
    Py_DECREF(ledger->lines), Py_DECREF(ledger->allocatable_matrix), Py_DECREF(ledger->used_matrix),
        Py_XDECREF(ledger->requests);
    EACH(line, ledger->line ? ledger->resources : 0) PyMem_Free(ledger->line[line].percent);
    PyMem_Free(ledger->line), PyMem_Free(ledger->amounts), PyMem_Free(ledger->journal);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject LedgerType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "berth.engine.kernels.compiled.Ledger",
    .tp_basicsize = sizeof(Ledger),
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){METHOD(charge), METHOD(changed_since), {0}},
    .tp_members =
        (PyMemberDef[]){
            {"lines", T_OBJECT_EX, offsetof(Ledger, lines), READONLY, NULL},
            {"allocatable", T_OBJECT_EX, offsetof(Ledger, allocatable_matrix), READONLY, NULL},
            {"used", T_OBJECT_EX, offsetof(Ledger, used_matrix), READONLY, NULL},
            {"mark", T_PYSSIZET, offsetof(Ledger, mark), READONLY, NULL},
            {0},
        },
};
