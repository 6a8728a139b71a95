/* A number of pods for each domain of a topology. Only the domains that have some are kept, in order. */
#include "kernels.h"
#include <structmember.h>

#define FEW 16 /* so many domains are quicker to look for one after another than to look up for each node */

VECTORISED void paint_columns(uint8_t *restrict out, const Layout layout, const uint8_t *restrict values) {
    Size others = 0;
    EACH(d, layout.narrow ? layout.width : 0) others += values[d] != values[0];
    if (!layout.narrow || others > FEW) {
        EACH(i, layout.nodes) out[i] = values[domain_of(&layout, i)];
        return;
    }
    memset(out, values[0], layout.nodes);
    EACH(d, layout.width) {
        const uint8_t domain = d, change = values[d] ^ values[0];
        if (change)
            EACH(i, layout.nodes) out[i] ^= layout.narrow[i] == domain ? change : 0;
    }
}

void paint(uint8_t *out, const Layout *layout, const uint8_t *values) { paint_columns(out, *layout, values); }

VECTORISED bool any_in(uint8_t domain, const uint8_t *ids, const uint8_t *among, Size n) {
    uint8_t any = false;
    EACH(i, n) any |= among[i] & (ids[i] == domain);
    return any;
}

Size mark_domains(uint8_t *marks, const Layout *layout, const uint8_t *among) {
    Size found = 0;
    memset(marks, false, layout->width);
    EACH_BLOCK(at, n, layout->nodes) {
        if (found == layout->inhabited) break;
        if (layout->width <= FEW) {
            EACH(d, layout->width)
                if (!marks[d]) found += marks[d] = any_in(d, layout->narrow + at, among + at, n);
            continue;
        }
        for (Size i = at; i < at + n && found < layout->inhabited; i++)
            if (!marks[domain_of(layout, i)] && among[i]) marks[domain_of(layout, i)] = true, found++;
    }
    return found;
}

/* Where the domain's entry is, or would go. */
static Size place_of(const Counts *counts, uint32_t domain) {
    Size low = 0;
    for (Size left = counts->length; left; left /= 2)
        low += counts->entries[low + left / 2].domain < domain ? left - left / 2 : 0;
    return low;
}

Counts *counts_from(PyObject *given, Size nodes) {
    if (Py_IS_TYPE(given, &CountsType) && ((Counts *)given)->layout.nodes == nodes) return (Counts *)given;
    return (void *)PyErr_Format(PyExc_ValueError, "expected Counts of the same nodes");
}

/* The domain in which the row's pods count; -1 after an error. */
static Size counted_domain(const Counts *counts, Size row) {
    if (row >= 0 && row < counts->layout.nodes && counts->counted[row] < counts->layout.width)
        return counts->counted[row];
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_IndexError, "no such row");
    return -1;
}

bool add_at(Counts *counts, Size row, Size pods) {
    const Size domain = counted_domain(counts, row);
    if (domain <= 0 || !pods) return domain >= 0;
    const Size place = place_of(counts, domain);
    const bool is_new = place == counts->length || counts->entries[place].domain != domain;
    if (counts->within) counts->within[domain - 1] = (is_new ? 0 : counts->entries[place].pods) + pods <= counts->limit;
    if (is_new) {
        if (counts->length == counts->capacity) {
            Entry *larger = PyMem_Realloc(counts->entries, (2 * counts->capacity + 4) * sizeof(Entry));
            if (!larger) return PyErr_NoMemory();
            counts->entries = larger, counts->capacity = 2 * counts->capacity + 4;
        }
        memmove(&counts->entries[place + 1], &counts->entries[place], (counts->length++ - place) * sizeof(Entry));
        counts->entries[place] = (Entry){domain, pods};
    } else if (!(counts->entries[place].pods += pods))
        memmove(&counts->entries[place], &counts->entries[place + 1], (--counts->length - place) * sizeof(Entry));
    return true;
}

static KERNEL(add) {
    TAKES(2);
    const Size row = PyLong_AsSsize_t(args[0]), pods = PyLong_AsSsize_t(args[1]);
    return !PyErr_Occurred() && add_at((Counts *)self, row, pods) ? Py_NewRef(Py_None) : NULL;
}

static bool sum_by_domain(int32_t *sums, const Counts *counts, PyObject *by_node, PyObject *rows) {
    PyObject *name, *pods;
    for (Size place = 0; PyDict_Next(by_node, &place, &name, &pods);) {
        PyObject *row = PyDict_GetItemWithError(rows, name);
        const Size domain = row ? counted_domain(counts, PyLong_AsSsize_t(row)) : 0;
        if (domain > 0) sums[domain] += PyLong_AsLong(pods);
        if (PyErr_Occurred()) return false;
    }
    return true;
}

static KERNEL(load) {
    TAKES(2);
    if (!PyDict_Check(args[0]) || !PyDict_Check(args[1])) return PyErr_Format(PyExc_TypeError, "expected two dicts");
    Counts *counts = (Counts *)self;
    const Size most = MIN(PyDict_GET_SIZE(args[0]), counts->layout.width);
    int32_t *sums = PyMem_Calloc(counts->layout.width, sizeof(int32_t));
    Entry *entries = PyMem_New(Entry, most + 1);
    const bool summed = sums && entries ? sum_by_domain(sums, counts, args[0], args[1]) : !!PyErr_NoMemory();
    if (summed) {
        PyMem_Free(counts->entries), PyMem_Free(counts->within);
        counts->within = NULL, counts->entries = entries, counts->capacity = most + 1, counts->length = 0;
        EACH(domain, counts->layout.width)
            if (sums[domain] && counts->length < most) entries[counts->length++] = (Entry){domain, sums[domain]};
    } else PyMem_Free(entries);
    PyMem_Free(sums);
    return summed ? Py_NewRef(Py_None) : NULL;
}

static KERNEL(at) {
    TAKES(1);
    const Counts *counts = (Counts *)self;
    const Size domain = counted_domain(counts, PyLong_AsSsize_t(args[0]));
    if (domain < 0) return NULL;
    const Size place = place_of(counts, domain);
    return PyLong_FromLong(
        place < counts->length && counts->entries[place].domain == domain ? counts->entries[place].pods : 0);
}

static KERNEL(most) {
    const Counts *counts = (Counts *)self;
    int32_t pods = 0;
    EACH_ENTRY(entry, counts) pods = MAX(pods, entry->pods);
    return PyLong_FromLong(pods);
}

Size fewest_of(const Counts *counts) {
    if (!counts->length || counts->length < counts->domains) return 0;
    int32_t pods = INT32_MAX;
    EACH_ENTRY(entry, counts) pods = MIN(pods, entry->pods);
    return pods;
}

static KERNEL(fewest) { return PyLong_FromSsize_t(fewest_of((Counts *)self)); }

static void mark_hosts(uint8_t *restrict out, Counts *counts, Size limit) {
    const Size nodes = counts->layout.nodes;
    if (counts->within && counts->limit == limit) {
        memcpy(out, counts->within, nodes);
        return;
    }
    memset(out, limit >= 0, nodes);
    EACH_ENTRY(host, counts) out[host->domain - 1] = host->pods <= limit;
    if (!counts->within && counts->length > nodes / 16) counts->within = PyMem_Malloc(nodes);
    if (counts->within) memcpy(counts->within, out, nodes), counts->limit = limit;
}

bool mark_at_most(uint8_t *restrict out, Counts *counts, Size limit) {
    const Layout *layout = &counts->layout;
    if (one_each(layout)) return mark_hosts(out, counts, limit), true;
    uint8_t *restrict within = PyMem_Malloc(layout->width);
    if (!within) return PyErr_NoMemory();
    memset(within, limit >= 0, layout->width);
    EACH_ENTRY(entry, counts) within[entry->domain] = entry->pods <= limit;
    paint(out, layout, within);
    PyMem_Free(within);
    return true;
}

static KERNEL(at_most) {
    TAKES(1);
    Counts *counts = (Counts *)self;
    const Size limit = PyLong_AsSsize_t(args[0]);
    PyObject *column = PyErr_Occurred() ? NULL : new_column(counts->layout.nodes, NPY_BOOL);
    if (column && !mark_at_most(bytes_of(column), counts, limit)) Py_CLEAR(column);
    return column;
}

Size count_domains(const Counts *counts, const uint8_t *among) {
    const Layout *layout = &counts->layout;
    if (one_each(layout)) return count_of(among, layout->nodes);
    uint8_t *marks = PyMem_Malloc(layout->width);
    if (!marks) return PyErr_NoMemory(), -1;
    const Size found = mark_domains(marks, layout, among);
    PyMem_Free(marks);
    return found;
}

static KERNEL(domains_among) {
    TAKES(1);
    const Counts *counts = (Counts *)self;
    const uint8_t *among = items_of(args[0], NPY_BOOL, &(Size){counts->layout.nodes});
    const Size found = among ? count_domains(counts, among) : -1;
    return found < 0 ? NULL : PyLong_FromSsize_t(found);
}

static KERNEL(by_node) {
    const Counts *counts = (Counts *)self;
    double *by_domain = PyMem_New(double, counts->layout.width);
    PyObject *column =
        by_domain ? PyArray_ZEROS(1, &(npy_intp){counts->layout.nodes}, NPY_DOUBLE, 0) : PyErr_NoMemory();
    if (column) add_by_node((double *)bytes_of(column), counts, 1, by_domain);
    PyMem_Free(by_domain);
    return column;
}

static KERNEL(copy) {
    const Counts *counts = (Counts *)self;
    Counts *twin = (Counts *)PyObject_CallOneArg((PyObject *)&CountsType, counts->topology);
    if (!twin || !counts->length) return (PyObject *)twin;
    if (!(twin->entries = PyMem_New(Entry, counts->length))) return Py_DECREF(twin), PyErr_NoMemory();
    memcpy(twin->entries, counts->entries, (twin->length = twin->capacity = counts->length) * sizeof(Entry));
    return (PyObject *)twin;
}

static int has_any(PyObject *self) { return ((Counts *)self)->length > 0; }

/* See `Topology.layout`. */
static bool read_layout(Counts *counts) {
    Layout *layout = &counts->layout;
    PyObject *counted, *ids;
    layout->nodes = -1;
    if (!parts_of(counts->written_layout, 5) ||
        !PyArg_ParseTuple(counts->written_layout, "OnOnn", &counted, &counts->domains, &ids, &layout->width,
                          &layout->inhabited) ||
        !(counts->counted = items_of(counted, NPY_INT32, &layout->nodes)))
        return false;
    if (ids == Py_None ? layout->width != layout->nodes + 1 : layout->width < 1)
        return PyErr_Format(PyExc_ValueError, "a layout has the wrong width");
    if (ids == Py_None) return true;
    if (layout->width <= 256) return (layout->narrow = items_of(ids, NPY_UINT8, &layout->nodes));
    return (layout->wide = items_of(ids, NPY_INT32, &layout->nodes));
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *const *given = parts_of(args, 1);
    Counts *counts = given ? (Counts *)type->tp_alloc(type, 0) : NULL;
    if (!counts) return NULL;
    counts->topology = Py_NewRef(given[0]);
    if (!(counts->written_layout = PyObject_GetAttrString(given[0], "layout")) || !read_layout(counts))
        Py_CLEAR(counts);
    return (PyObject *)counts;
}

static void destroy(PyObject *self) {
    Counts *counts = (Counts *)self;
    Py_DECREF(counts->topology), Py_XDECREF(counts->written_layout);
    PyMem_Free(counts->entries), PyMem_Free(counts->within);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject CountsType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "berth.engine.kernels.compiled.Counts",
    .tp_basicsize = sizeof(Counts),
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_as_number = &(PyNumberMethods){.nb_bool = has_any},
    .tp_methods =
        (PyMethodDef[]){
            METHOD(add),
            METHOD(load),
            METHOD(at),
            METHOD(most),
            METHOD(fewest),
            METHOD(at_most),
            METHOD(domains_among),
            METHOD(by_node),
            METHOD(copy),
            {0},
        },
    .tp_members = (PyMemberDef[]){{"topology", T_OBJECT_EX, offsetof(Counts, topology), READONLY, NULL}, {0}},
};
