/* A rule's column for each recent size of pod. Few nodes change between two pods of a size, and only those are redone.
 */
#include "kernels.h"

#define MOST_KEPT 256

typedef struct {
    PyObject *name;
    Size line;
    int weight, always;
} Weighed;

typedef struct {
    PyObject_HEAD
    const Rule *rule;
    PyObject *resources;
    uint8_t curve[101];
    /* What follows holds for one ledger. */
    Ledger *ledger;
    Weighed weighed[MAX_WEIGHED];
    Ask *asks;
    PyObject *kept; /* by requests: [column, the ledger's mark when it was right], or None if it was asked about once */
} RequestColumns;

static bool follow(RequestColumns *columns, PyObject *given) {
    if (!Py_IS_TYPE(given, &LedgerType)) return PyErr_Format(PyExc_TypeError, "expected a Ledger");
    Ledger *ledger = (Ledger *)given;
    Py_CLEAR(columns->ledger);
    PyDict_Clear(columns->kept);
    EACH(r, PyTuple_GET_SIZE(columns->resources)) {
        Weighed *each = &columns->weighed[r];
        PyObject *written = PyTuple_GET_ITEM(columns->resources, r);
        if (!parts_of(written, 3) || !PyArg_ParseTuple(written, "Uip", &each->name, &each->weight, &each->always))
            return false;
        if ((each->line = line_of(ledger, each->name)) < 0) return false;
    }
    PyMem_Free(columns->asks);
    if (!(columns->asks = PyMem_New(Ask, MAX(ledger->resources, MAX_WEIGHED)))) return PyErr_NoMemory();
    columns->ledger = (Ledger *)Py_NewRef(given);
    return true;
}

static void add_ask(Question *question, const Ledger *ledger, Size line, int weight) {
    Ask *ask = &question->asks[question->count++];
    /* A scored line is mostly the same as its resource's. Reading that leaves less to hold in the processor's cache. */
    const Size alike = line == SCORED_CPU ? CPU : line == SCORED_MEMORY ? MEMORY : line;
    *ask = (Ask){ledger->line[alike], ledger->amounts[line], weight};
    if (ledger->scored_apart)
        ask->line.used = ledger->line[line].used, ask->line.rough_used = ledger->line[line].rough_used;
}

/* -1 after an error. Resources that no node offers share one line, so only the requests themselves can tell those
 * apart. */
static int asks_for(const Ledger *ledger, const Weighed *resource) {
    if (resource->line != UNOFFERED || !ledger->amounts[UNOFFERED]) return ledger->amounts[resource->line] != 0;
    PyObject *amount = PyObject_CallMethod(ledger->requests, "of", "O", resource->name);
    const int any = amount ? PyObject_IsTrue(amount) : -1;
    Py_XDECREF(amount);
    return any;
}

/* For the ledger's last requests. */
static bool fill_in(Question *question, const RequestColumns *columns) {
    const Ledger *ledger = columns->ledger;
    if (columns->rule == &RULES[FIT]) {
        EACH(line, ledger->resources)
            if (ledger->amounts[line] > 0 && line != SCORED_CPU && line != SCORED_MEMORY)
                add_ask(question, ledger, line, 1);
        return true;
    }
    bool any_asked = false;
    EACH(r, PyTuple_GET_SIZE(columns->resources)) {
        const Weighed *each = &columns->weighed[r];
        const int asked = asks_for(ledger, each);
        if (asked < 0) return false;
        if (asked || each->always) add_ask(question, ledger, each->line, each->weight);
        any_asked |= asked;
    }
    if (columns->rule == &RULES[BALANCE] && !any_asked) question->count = 0;
    return true;
}

static void sweep(const Rule *rule, const Question *question, uint8_t *out, Size nodes) {
    rule->estimate(question, out, nodes);
    for (uint8_t *at = out; (at = memchr(at, UNSURE, out + nodes - at)); at++) *at = rule->evaluate(question, at - out);
}

static PyObject *caught_up(const RequestColumns *columns, const Question *question, PyObject *kept) {
    const Ledger *ledger = columns->ledger;
    PyObject *column = PyList_GET_ITEM(kept, 0), *now = PyLong_FromSsize_t(ledger->mark);
    if (!now) return NULL;
    Size mark = PyLong_AsSsize_t(PyList_GET_ITEM(kept, 1));
    uint8_t *out = bytes_of(column);
    if (ledger->mark - mark > MIN(ledger->nodes / 16 + 8, JOURNAL)) sweep(columns->rule, question, out, ledger->nodes);
    else
        for (; mark < ledger->mark; mark++) {
            const Size row = ledger->journal[mark % JOURNAL];
            out[row] = columns->rule->evaluate(question, row);
        }
    PyList_SetItem(kept, 1, now);
    return Py_NewRef(column);
}

/* A column is kept from the second pod on. For one-off sizes it would only crowd the processor's cache. */
static PyObject *made_anew(const RequestColumns *columns, const Question *question, PyObject *requests, bool seen) {
    const Ledger *ledger = columns->ledger;
    PyObject *column = new_column(ledger->nodes, columns->rule == &RULES[FIT] ? NPY_BOOL : NPY_UINT8);
    if (!column) return NULL;
    sweep(columns->rule, question, bytes_of(column), ledger->nodes);
    if (PyDict_GET_SIZE(columns->kept) >= MOST_KEPT) PyDict_Clear(columns->kept);
    PyObject *kept = seen ? Py_BuildValue("[On]", column, ledger->mark) : Py_NewRef(Py_None);
    if (!kept || PyDict_SetItem(columns->kept, requests, kept)) Py_CLEAR(column);
    Py_XDECREF(kept);
    return column;
}

PyObject *column_for(PyObject *request_columns, PyObject *requests, PyObject *ledger) {
    RequestColumns *columns = (RequestColumns *)request_columns;
    if (ledger != (PyObject *)columns->ledger && !follow(columns, ledger)) return NULL;
    Question question = {columns->asks, 0, columns->curve};
    if (!amounts_of(columns->ledger, requests) || !fill_in(&question, columns)) return NULL;
    if (!question.count) Py_RETURN_NONE;
    PyObject *kept = PyDict_GetItemWithError(columns->kept, requests);
    if (kept && kept != Py_None) return caught_up(columns, &question, kept);
    return PyErr_Occurred() ? NULL : made_anew(columns, &question, requests, kept);
}

static KERNEL(get) {
    TAKES(2);
    return column_for(self, args[0], args[1]);
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    const char *name, *curve = NULL;
    PyObject *resources = NULL;
    Size points = 101;
    if (!PyArg_ParseTuple(args, "s|O!y#", &name, &PyTuple_Type, &resources, &curve, &points)) return NULL;
    const Rule *rule = NULL;
    EACH(r, RULE_COUNT)
        if (!strcmp(RULES[r].name, name)) rule = &RULES[r];
    if (!rule || points != 101 || (resources && PyTuple_GET_SIZE(resources) > MAX_WEIGHED))
        return PyErr_Format(PyExc_ValueError, "expected a rule, at most %d resources, and 101 scores", MAX_WEIGHED);
    RequestColumns *columns = (RequestColumns *)type->tp_alloc(type, 0);
    if (!columns) return NULL;
    columns->rule = rule, columns->resources = resources ? Py_NewRef(resources) : PyTuple_New(0);
    if (curve) memcpy(columns->curve, curve, points);
    if (!(columns->kept = PyDict_New())) Py_CLEAR(columns);
    return (PyObject *)columns;
}

static void destroy(PyObject *self) {
    RequestColumns *columns = (RequestColumns *)self;
    Py_XDECREF(columns->resources), Py_XDECREF(columns->ledger), Py_XDECREF(columns->kept);
    PyMem_Free(columns->asks);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject RequestColumnsType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "berth.engine.kernels.compiled.RequestColumns",
    .tp_basicsize = sizeof(RequestColumns),
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){METHOD(get), {0}},
};
