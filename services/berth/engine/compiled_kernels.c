/* Twins of plain_kernels.py, which says what each one gives. The loops are written so that the compiler vectorises them. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdint.h>

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTORISED
#endif

#define BLOCK 512 /* nodes at a time, so that scratch arrays stay in the first cache */
#define RUN 128
#define MAX_ASKS 128
#define MAX_BUFFERS 128
#define EACH(i, n) for (Py_ssize_t i = 0; i < (n); i++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* ---- Arguments. After an error every later step does nothing, and `finish` raises it. ---- */

typedef struct {
    int count;
    Py_buffer views[MAX_BUFFERS];
} Borrowed;

/* The items of a contiguous array. If *length is not negative the array must have that many; it is set either way. */
static void *borrow(Borrowed *held, PyObject *array, Py_ssize_t item_size, Py_ssize_t *length, int flags) {
    if (PyErr_Occurred()) return NULL;
    if (held->count == MAX_BUFFERS) return PyErr_Format(PyExc_ValueError, "too many arrays");
    Py_buffer *view = &held->views[held->count];
    if (PyObject_GetBuffer(array, view, flags | PyBUF_C_CONTIGUOUS) < 0) return NULL;
    held->count++;
    if (view->itemsize != item_size || (*length >= 0 && view->len != *length * item_size))
        return PyErr_Format(PyExc_ValueError, "an array has the wrong type or length");
    *length = view->len / item_size;
    return view->buf;
}

static PyObject *finish(Borrowed *held, PyObject *result) {
    while (held->count) PyBuffer_Release(&held->views[--held->count]);
    if (PyErr_Occurred()) Py_CLEAR(result);
    return result;
}

VECTORISED static int all_below(const uint32_t *indices, Py_ssize_t n, Py_ssize_t bound) {
    uint32_t top = 0;
    EACH(i, n) top = MAX(top, indices[i]);
    return !n || top < bound;
}

/* Like `borrow`, for indices into something of `bound` items. None gives NULL. */
static const uint32_t *borrow_indices(Borrowed *held, PyObject *array, Py_ssize_t *length, Py_ssize_t bound) {
    const uint32_t *indices = array == Py_None ? NULL : borrow(held, array, 4, length, 0);
    if (indices && !all_below(indices, *length, bound)) PyErr_SetString(PyExc_IndexError, "index out of range");
    return indices;
}

static PyObject *const *items_of(PyObject *tuple, Py_ssize_t count) {
    if (PyTuple_Check(tuple) && PyTuple_GET_SIZE(tuple) == count) return PySequence_Fast_ITEMS(tuple);
    PyErr_Format(PyExc_TypeError, "expected a tuple of %zd", count);
    return NULL;
}

#define KERNEL(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t given)
#define BEGIN(wanted)                                                                            \
    if (given != (wanted)) return PyErr_Format(PyExc_TypeError, "expected %d arguments", wanted); \
    Borrowed held;                                                                               \
    held.count = 0;                                                                              \
    Py_ssize_t n = -1
#define DONE finish(&held, Py_NewRef(Py_None))

/* ---- Resources ---- */

typedef struct {
    const double *room, *used;
    double amount, weight;
} Ask;

/* Judges the n nodes from `at` on. */
typedef void Rule(uint8_t *restrict out, Py_ssize_t at, Py_ssize_t n, const Ask *asks, Py_ssize_t count);

#define READ(ask) const double *room = (ask).room + at, *used = (ask).used + at, amount = (ask).amount

VECTORISED static void fit_rule(uint8_t *restrict out, Py_ssize_t at, Py_ssize_t n, const Ask *asks, Py_ssize_t count) {
    uint64_t lacking[BLOCK]; /* the sign bits of what would be left, or-ed together */
    EACH(i, n) lacking[i] = 0;
    EACH(r, count) {
        READ(asks[r]);
        EACH(i, n) lacking[i] |= (union { double number; uint64_t bits; }){room[i] - (used[i] + amount)}.bits;
    }
    EACH(i, n) out[i] = ~lacking[i] >> 63;
}

static inline __attribute__((always_inline)) void mean_share(
    uint8_t *restrict out, Py_ssize_t at, Py_ssize_t n, const Ask *asks, Py_ssize_t count, int of_free) {
    float total[BLOCK], weights[BLOCK]; /* small whole numbers, so single precision is exact */
    EACH(i, n) total[i] = weights[i] = 0;
    EACH(r, count) {
        READ(asks[r]);
        const float weight = asks[r].weight;
        EACH(i, n) {
            double taken = MIN(used[i] + amount, room[i]), part = of_free ? room[i] - taken : taken;
            total[i] += (float)(int32_t)(part * 100 / MAX(room[i], 1)) * weight;
            weights[i] += room[i] > 0 ? weight : 0;
        }
    }
    EACH(i, n) out[i] = (int32_t)(total[i] / MAX(weights[i], 1));
}

VECTORISED static void least_rule(uint8_t *restrict out, Py_ssize_t at, Py_ssize_t n, const Ask *asks, Py_ssize_t count) {
    mean_share(out, at, n, asks, count, 1);
}

VECTORISED static void most_rule(uint8_t *restrict out, Py_ssize_t at, Py_ssize_t n, const Ask *asks, Py_ssize_t count) {
    mean_share(out, at, n, asks, count, 0);
}

static inline double share(double room, double wanted) {
    double of_room = wanted / MAX(room, 1);
    return MIN(of_room, 1);
}

static double deviation(Py_ssize_t row, const Ask *asks, Py_ssize_t count) {
    double shares[MAX_ASKS], sum = 0, squares = 0;
    int offered = 0;
    EACH(r, count)
        if (asks[r].room[row] > 0) sum += shares[offered++] = share(asks[r].room[row], asks[r].used[row] + asks[r].amount);
    if (offered < 3) return offered == 2 ? fabs(shares[0] - shares[1]) / 2 : 0;
    EACH(r, offered) squares += (shares[r] - sum / offered) * (shares[r] - sum / offered);
    return sqrt(squares / offered);
}

VECTORISED static void balance_rule(uint8_t *restrict out, Py_ssize_t at, Py_ssize_t n, const Ask *asks, Py_ssize_t count) {
    if (count != 2) {
        EACH(i, n) out[i] = (int32_t)((1 - deviation(at + i, asks, count)) * 100);
        return;
    }
    READ(asks[0]);
    const double *room2 = asks[1].room + at, *used2 = asks[1].used + at, amount2 = asks[1].amount;
    EACH(i, n) {
        double gap = fabs(share(room[i], used[i] + amount) - share(room2[i], used2[i] + amount2));
        out[i] = (int32_t)((1 - (MIN(room[i], room2[i]) > 0 ? gap / 2 : 0)) * 100);
    }
}

static PyObject *by_resources(PyObject *const *args, Py_ssize_t given, Rule *rule) {
    BEGIN(5);
    Py_ssize_t cells = -1, changed = -1, count = PyTuple_Size(args[3]);
    uint8_t *out = borrow(&held, args[0], 1, &n, PyBUF_WRITABLE);
    const double *room = borrow(&held, args[1], 8, &cells, 0), *used = borrow(&held, args[2], 8, &cells, 0);
    const uint32_t *rows = borrow_indices(&held, args[4], &changed, n);
    if (count > MAX_ASKS) PyErr_Format(PyExc_ValueError, "more than %d resources", MAX_ASKS);
    Ask asks[MAX_ASKS];
    for (Py_ssize_t r = 0, line; r < count && !PyErr_Occurred(); r++) {
        PyObject *const *ask = items_of(PyTuple_GET_ITEM(args[3], r), 3);
        if (!ask) break;
        line = PyLong_AsSsize_t(ask[0]), asks[r].amount = PyLong_AsDouble(ask[1]), asks[r].weight = PyLong_AsDouble(ask[2]);
        if (line < 0 || (n && line >= cells / n)) PyErr_SetString(PyExc_IndexError, "no such line");
        else asks[r].room = room + line * n, asks[r].used = used + line * n;
    }
    if (PyErr_Occurred()) return DONE;
    if (args[4] != Py_None) EACH(i, changed) rule(out + rows[i], rows[i], 1, asks, count);
    else for (Py_ssize_t at = 0; at < n; at += BLOCK) rule(out + at, at, MIN(BLOCK, n - at), asks, count);
    return DONE;
}

KERNEL(fit) { return by_resources(args, given, fit_rule); }
KERNEL(least_allocated) { return by_resources(args, given, least_rule); }
KERNEL(most_allocated) { return by_resources(args, given, most_rule); }
KERNEL(balance) { return by_resources(args, given, balance_rule); }

/* ---- Topology domains ---- */

typedef struct {
    const uint32_t *ids, *domains;
    const int32_t *counts;
    Py_ssize_t width, entries;
    double number;
} Counted;

static Counted borrow_counts(Borrowed *held, PyObject *const *args, Py_ssize_t n) {
    Counted c = {.entries = -1};
    if (PyErr_Occurred()) return c;
    c.width = PyLong_AsSsize_t(args[2]);
    c.number = PyFloat_AsDouble(args[5]);
    c.ids = borrow_indices(held, args[1], &n, c.width);
    c.domains = borrow_indices(held, args[3], &c.entries, args[1] == Py_None ? MIN(c.width, n + 1) : c.width);
    c.counts = borrow(held, args[4], 4, &c.entries, 0);
    if (args[3] == Py_None) PyErr_SetString(PyExc_TypeError, "expected an array of domains");
    return c;
}

static void *zeros(Py_ssize_t count, size_t size) {
    if (PyErr_Occurred()) return NULL;
    void *table = PyMem_Calloc(count, size);
    return table ? table : PyErr_NoMemory();
}

static void gather(uint8_t *restrict out, const uint8_t *table, const uint32_t *ids, Py_ssize_t n) {
#pragma GCC unroll 8
    EACH(i, n) out[i] = table[ids[i]];
}

/* For as few domains as zones are, the table fits in one word, and looking up is a shift. */
VECTORISED static void look_up(uint8_t *restrict out, const uint8_t *table, Py_ssize_t width, const uint32_t *ids, Py_ssize_t n) {
    uint32_t bits = 0;
    EACH(d, MIN(width, 32)) bits |= (uint32_t)table[d] << d;
    if (width <= 32) EACH(i, n) out[i] = bits >> ids[i] & 1;
    else gather(out, table, ids, n);
}

KERNEL(at_most) {
    BEGIN(6);
    uint8_t *restrict out = borrow(&held, args[0], 1, &n, PyBUF_WRITABLE);
    const Counted c = borrow_counts(&held, args, n);
    uint8_t *table = zeros(c.width, 1);
    if (!table) return DONE;
    memset(table, c.number >= 0, c.width);
    EACH(e, c.entries) table[c.domains[e]] = c.counts[e] <= c.number;
    if (c.ids) look_up(out, table, c.width, c.ids, n);
    else if (c.width > n) memcpy(out, table + 1, n);
    else PyErr_SetString(PyExc_IndexError, "fewer domains than nodes");
    PyMem_Free(table);
    return DONE;
}

VECTORISED static void add_looked_up(double *restrict out, const double *table, const uint32_t *ids, Py_ssize_t n) {
    EACH(i, n) out[i] += table[ids[i]];
}

KERNEL(add_counts) {
    BEGIN(6);
    double *out = borrow(&held, args[0], 8, &n, PyBUF_WRITABLE);
    const Counted c = borrow_counts(&held, args, n);
    if (PyErr_Occurred()) return DONE;
    if (!c.ids) {
        EACH(e, c.entries) if (c.domains[e]) out[c.domains[e] - 1] += c.counts[e] * c.number;
        return DONE;
    }
    double *table = zeros(c.width, sizeof(double));
    if (!table) return DONE;
    EACH(e, c.entries) table[c.domains[e]] = c.counts[e] * c.number;
    add_looked_up(out, table, c.ids, n);
    PyMem_Free(table);
    return DONE;
}

KERNEL(mark_domains) {
    BEGIN(4);
    Py_ssize_t width = -1, missing = PyLong_AsSsize_t(args[3]);
    uint8_t *out = borrow(&held, args[0], 1, &width, PyBUF_WRITABLE);
    const uint8_t *among = borrow(&held, args[2], 1, &n, 0);
    const uint32_t *ids = borrow_indices(&held, args[1], &n, width);
    if (PyErr_Occurred() || !ids) return DONE;
    memset(out, 0, width);
    for (Py_ssize_t i = 0; i < n && missing; i++)
        if (!out[ids[i]] && among[i]) out[ids[i]] = 1, missing--;
    return DONE;
}

KERNEL(by_domain) {
    BEGIN(3);
    Py_ssize_t width = -1;
    uint8_t *out = borrow(&held, args[0], 1, &n, PyBUF_WRITABLE);
    const uint8_t *table = borrow(&held, args[1], 1, &width, 0);
    const uint32_t *ids = borrow_indices(&held, args[2], &n, width);
    if (!PyErr_Occurred() && ids) gather(out, table, ids, n);
    return DONE;
}

/* ---- Scores ---- */

typedef struct {
    double low, high;
} Range;

VECTORISED static Range range_of(const double *raw, const uint8_t *among, Py_ssize_t n) {
    Range range = {INFINITY, -INFINITY};
    for (Py_ssize_t at = 0; at < n; at += BLOCK) {
        const Py_ssize_t end = MIN(at + BLOCK, n);
        /* Most blocks lie within the range so far, and that can be seen without looking at the flags. */
        int64_t outside = 0;
        for (Py_ssize_t i = at; i < end; i++) outside |= -(int64_t)((raw[i] < range.low) | (raw[i] > range.high));
        if (outside)
            for (Py_ssize_t i = at; i < end; i++) {
                if (raw[i] < range.low && among[i]) range.low = raw[i];
                if (raw[i] > range.high && among[i]) range.high = raw[i];
            }
    }
    return range;
}

VECTORISED static void stretch_loop(uint8_t *restrict out, const double *raw, const uint8_t *among, Py_ssize_t n) {
    const Range r = range_of(raw, among, n);
    if (!(r.high > r.low)) memset(out, 0, n);
    else EACH(i, n) out[i] = (int32_t)(100 * ((MIN(MAX(raw[i], r.low), r.high) - r.low) / (r.high - r.low))) * among[i];
}

VECTORISED static void invert_loop(uint8_t *restrict out, const double *raw, const uint8_t *among, Py_ssize_t n) {
    const Range r = range_of(raw, among, n);
    const double low = floor(r.low + 0.5), high = floor(r.high + 0.5);
#define INVERTED(value) (int32_t)(high > 0 ? 100 * (high + low - floor(MIN(MAX(value, low), high) + 0.5)) / high : 100)
    /* A workload is on few hosts, so most runs of nodes have one value, and need one division. */
    for (Py_ssize_t at = 0; at < n; at += RUN) {
        const Py_ssize_t end = MIN(at + RUN, n);
        const uint8_t first = INVERTED(raw[at]);
        int64_t differ = 0;
        for (Py_ssize_t i = at; i < end; i++) differ |= -(int64_t)(raw[i] != raw[at]);
        if (differ) for (Py_ssize_t i = at; i < end; i++) out[i] = INVERTED(raw[i]) * among[i];
        else for (Py_ssize_t i = at; i < end; i++) out[i] = first * among[i];
    }
}

static PyObject *normalised(PyObject *const *args, Py_ssize_t given, typeof(stretch_loop) *loop) {
    BEGIN(3);
    uint8_t *out = borrow(&held, args[0], 1, &n, PyBUF_WRITABLE);
    const double *raw = borrow(&held, args[1], 8, &n, 0);
    const uint8_t *among = borrow(&held, args[2], 1, &n, 0);
    if (!PyErr_Occurred()) loop(out, raw, among, n);
    return DONE;
}

KERNEL(stretch) { return normalised(args, given, stretch_loop); }
KERNEL(invert) { return normalised(args, given, invert_loop); }

KERNEL(highest) {
    BEGIN(2);
    const double *raw = borrow(&held, args[0], 8, &n, 0);
    const uint8_t *among = borrow(&held, args[1], 1, &n, 0);
    return finish(&held, PyErr_Occurred() ? NULL : PyFloat_FromDouble(range_of(raw, among, n).high));
}

#define BEST_ROW(name, Total)                                                                                       \
    VECTORISED static Py_ssize_t name(                                                                              \
        const uint8_t *among, Py_ssize_t nodes, const uint8_t **columns, const uint32_t *weights, Py_ssize_t count) { \
        Py_ssize_t row = -1;                                                                                        \
        Total record = 0, total[BLOCK];                                                                             \
        for (Py_ssize_t at = 0; at < nodes; at += BLOCK) {                                                          \
            const Py_ssize_t n = MIN(BLOCK, nodes - at);                                                            \
            Total top = 0;                                                                                          \
            EACH(i, n) total[i] = 1;                                                                                \
            EACH(c, count) EACH(i, n) total[i] += (Total)(columns[c][at + i] * (Total)weights[c]);                  \
            EACH(i, n) total[i] *= among[at + i], top = MAX(top, total[i]);                                         \
            if (top > record)                                                                                       \
                for (record = top, row = at; total[row - at] != top;) row++;                                        \
        }                                                                                                           \
        return row;                                                                                                 \
    }

BEST_ROW(best_of_small_totals, uint16_t) /* twice as many to a vector */
BEST_ROW(best_of_any_totals, uint32_t)

KERNEL(best) {
    BEGIN(2);
    const uint8_t *among = borrow(&held, args[0], 1, &n, 0), *columns[MAX_BUFFERS];
    uint32_t weights[MAX_BUFFERS];
    Py_ssize_t count = PyErr_Occurred() ? 0 : PyList_Size(args[1]);
    PyObject *const *pair;
    for (Py_ssize_t c = 0; c < count && !PyErr_Occurred() && (pair = items_of(PyList_GET_ITEM(args[1], c), 2)); c++)
        weights[c] = PyLong_AsLong(pair[1]), columns[c] = borrow(&held, pair[0], 1, &n, 0);
    if (PyErr_Occurred()) return DONE;
    uint64_t most = 1;
    EACH(c, count) most += (uint64_t)UINT8_MAX * weights[c];
    Py_ssize_t row = (most <= UINT16_MAX ? best_of_small_totals : best_of_any_totals)(among, n, columns, weights, count);
    return finish(&held, PyLong_FromSsize_t(row));
}

#define EXPORT(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}

static PyMethodDef kernels[] = {
    EXPORT(fit),           EXPORT(least_allocated), EXPORT(most_allocated), EXPORT(balance),
    EXPORT(at_most),       EXPORT(add_counts),      EXPORT(mark_domains),   EXPORT(by_domain),
    EXPORT(stretch),       EXPORT(invert),          EXPORT(best),           EXPORT(highest),
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "berth.engine.compiled_kernels", .m_methods = kernels};

PyMODINIT_FUNC PyInit_compiled_kernels(void) { return PyModuleDef_Init(&module); }
