/* What the C files share. plain.py says what each kernel gives. Loops are written for the compiler to vectorise. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL berth_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"))) static
#else
#define VECTORISED __attribute__((noinline)) static
#endif
#define INLINED static inline __attribute__((always_inline))

typedef Py_ssize_t Size;

#define BLOCK 512 /* nodes at a time, so that scratch arrays stay in the first cache */
#define EACH(i, n) for (Size i = 0; i < (n); i++)
#define EACH_BLOCK(at, n, nodes) for (Size at = 0, n; (n = MIN(BLOCK, (nodes) - at)) > 0; at += n)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* ---- Arguments. What gives NULL or false has raised an error. ---- */

#define KERNEL(name) PyObject *name(PyObject *self, PyObject *const *args, Size given)
#define TAKES(wanted) \
    if (given != (wanted)) return PyErr_Format(PyExc_TypeError, "expected %d arguments", wanted)

/* The items of a contiguous array. If *length is not negative the array must have that many; it is set either way. */
INLINED void *items_of(PyObject *object, int type, Size *length) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (PyArray_Check(object) && PyArray_TYPE(array) == type && PyArray_ISCARRAY_RO(array) && PyArray_NDIM(array)) {
        const Size has = PyArray_NDIM(array) == 1 ? PyArray_DIM(array, 0) : PyArray_SIZE(array);
        if (*length < 0 || *length == has) return *length = has, PyArray_DATA(array);
    }
    return PyErr_Format(PyExc_ValueError, "an array has the wrong type or length");
}

INLINED PyObject *const *parts_of(PyObject *tuple, Size count) {
    if (PyTuple_Check(tuple) && PyTuple_GET_SIZE(tuple) == count) return PySequence_Fast_ITEMS(tuple);
    return (void *)PyErr_Format(PyExc_TypeError, "expected a tuple of %zd", count);
}

INLINED PyObject *new_column(Size nodes, int type) { return PyArray_SimpleNew(1, &(npy_intp){nodes}, type); }
INLINED uint8_t *bytes_of(PyObject *column) { return PyArray_DATA((PyArrayObject *)column); }

/* ---- ledger.c ---- */

#define JOURNAL 65536

enum { UNOFFERED, PODS, SCORED_CPU, SCORED_MEMORY, CPU, MEMORY, FIRST_LINES };

#define UNSURE 255

/* One resource. All but the first two are for the estimates in rules.c. */
typedef struct {
    double *allocatable, *used;
    double *percent; /* 100 / allocatable */
    double *spare;   /* for each block, the least that a node has left; NaN if that is not known */
    uint8_t *odd;    /* UNSURE for a node that has none of the resource, or too much for an estimate; or else 0 */
    float *rough_used, *rough_percent; /* in single precision, which takes half the time to go through */
} Line;

typedef struct {
    PyObject_HEAD
    PyObject *lines, *allocatable_matrix, *used_matrix;
    Size resources, nodes, mark;
    Line *line;
    bool scored_apart;  /* whether any pod has counted for more on a scored line than on its resource's own */
    int32_t *journal;   /* a ring of rows */
    PyObject *requests; /* the last one that was asked about, */
    double *amounts;    /* and what it asks for on each line */
} Ledger;

extern PyTypeObject LedgerType;
Size line_of(Ledger *ledger, PyObject *resource); /* -1 after an error */
const double *amounts_of(Ledger *ledger, PyObject *requests);
/* These two are about the last requests that were asked about. */
bool stays_exact(const Ledger *ledger, Size row, int sign);
void charge_row(Ledger *ledger, Size row, int sign);

/* ---- rules.c ---- */

typedef struct {
    Line line;
    double amount;
    int weight;
} Ask;

typedef struct {
    Ask *asks;
    Size count;
    const uint8_t *curve;
} Question;

#define MAX_WEIGHED 64

typedef struct {
    const char *name;
    uint8_t (*evaluate)(const Question *, Size row);
    /* For all nodes at once: what `evaluate` would say, or UNSURE. */
    void (*estimate)(const Question *, uint8_t *restrict out, Size nodes);
} Rule;

enum { FIT, LEAST, MOST, CURVE, BALANCE, RULE_COUNT };
extern const Rule RULES[RULE_COUNT];

/* ---- columns.c ---- */

extern PyTypeObject RequestColumnsType;
PyObject *column_for(PyObject *request_columns, PyObject *requests, PyObject *ledger);

/* ---- counts.c ---- */

typedef struct {
    const uint8_t *narrow; /* each node's domain is in one of these; with neither, node i is domain i + 1 */
    const uint32_t *wide;
    Size nodes, width, inhabited;
} Layout;

typedef struct {
    uint32_t domain;
    int32_t pods;
} Entry;

typedef struct {
    PyObject_HEAD
    Entry *entries;
    Size length, capacity;
    Layout layout;
    const uint32_t *counted; /* each node's domain, or 0 if its pods do not count */
    Size domains;            /* in which pods can count */
    uint8_t *within;         /* if each node is a domain and many have pods: the last answer of `mark_at_most`, */
    Size limit;              /* for this limit, kept up to date */
    PyObject *topology, *written_layout;
} Counts;

#define EACH_ENTRY(entry, counts) \
    for (const Entry *entry = (counts)->entries, *end = entry + (counts)->length; entry < end; entry++)

INLINED bool one_each(const Layout *layout) { return !layout->narrow && !layout->wide; }

/* The bound costs less here than checking all ids beforehand would. */
INLINED Size domain_of(const Layout *layout, Size row) {
    return MIN(layout->narrow ? layout->narrow[row] : layout->wide[row], layout->width - 1);
}

extern PyTypeObject CountsType;
void paint(uint8_t *out, const Layout *layout, const uint8_t *values);         /* gives each node its domain's value */
Size mark_domains(uint8_t *marks, const Layout *layout, const uint8_t *among); /* and gives their number */
Counts *counts_from(PyObject *given, Size nodes);
bool add_at(Counts *counts, Size row, Size pods);
Size fewest_of(const Counts *counts);
bool mark_at_most(uint8_t *out, Counts *counts, Size limit);
Size count_domains(const Counts *counts, const uint8_t *among); /* -1 after an error */

/* ---- weighted_counts.c ---- */

typedef struct {
    const Counts *counts;
    double weight;
} WeightedCounts;

bool read_weighted_counts(WeightedCounts *out, PyObject *pair, Size nodes);
bool normalize_into(uint8_t *out, const WeightedCounts *weighted_counts, Size count, PyObject *base,
                    const uint8_t *among, Size nodes, bool reversed);
void add_by_node(double *sums, const Counts *counts, double weight, double *scratch_by_domain);
KERNEL(normalize);
KERNEL(normalize_reversed);

/* ---- choice.c ---- */

typedef struct {
    double low, high;
} Range;

typedef struct {
    const uint8_t *column;
    uint32_t weight;
} Weighted;

#define MAX_COLUMNS 128

void keep_both(uint8_t *out, const uint8_t *mask, Size nodes);
Size best_row(const uint8_t *among, Size nodes, const Weighted *scores, Size count); /* -1 if there is none */
Range range_of(const double *raw, const uint8_t *among, Size nodes);
Size count_of(const uint8_t *mask, Size nodes);

KERNEL(all_of);
KERNEL(count);
KERNEL(highest);
KERNEL(best);

/* ---- runs.c ---- */

KERNEL(place_run);

/* ---- fragmentation.c ---- */

KERNEL(fragmentation_costs);
KERNEL(least_fragmenting);

#define METHOD(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}
