/* Scores from weighted counts of pods. */
#include "kernels.h"

/* Turns n raw values into scores. */
typedef void Scale(uint8_t *restrict out, const double *raw, Size n, Range range);

VECTORISED void stretched(uint8_t *restrict out, const double *raw, Size n, Range r) {
    if (!(r.high > r.low)) memset(out, 0, n);
    else
        EACH(i, n) out[i] = (int32_t)(100 * ((MIN(MAX(raw[i], r.low), r.high) - r.low) / (r.high - r.low)));
}

VECTORISED void inverted(uint8_t *restrict out, const double *raw, Size n, Range r) {
    const double low = floor(r.low + 0.5), high = floor(r.high + 0.5);
    if (!(high > 0)) memset(out, 100, n);
    else
        EACH(i, n) out[i] = (int32_t)(100 * (high + low - floor(MIN(MAX(raw[i], low), high) + 0.5)) / high);
}

VECTORISED void keep_only(uint8_t *restrict out, const uint8_t *among, Size nodes) {
    EACH(i, nodes) out[i] = among[i] ? out[i] : 0;
}

typedef struct {
    const WeightedCounts *weighted_counts;
    Size count, nodes, width; /* of the widest layout */
    const uint8_t *among;
    Scale *scale;
    double *by_node, *by_domain; /* scratch, as is the next */
    uint8_t *bytes;
} Scoring;

#define EACH_PULL(pull, s) \
    for (const WeightedCounts *pull = (s).weighted_counts; pull < (s).weighted_counts + (s).count; pull++)
#define EACH_HOST(entry, s)                  \
    EACH_PULL(pull, s)                       \
        if (one_each(&pull->counts->layout)) \
            EACH_ENTRY(entry, pull->counts)

void add_by_node(double *sums, const Counts *counts, double weight, double *by_domain) {
    const Layout *layout = &counts->layout;
    if (one_each(layout)) {
        EACH_ENTRY(host, counts) sums[host->domain - 1] += host->pods * weight;
        return;
    }
    EACH(d, layout->width) by_domain[d] = 0;
    EACH_ENTRY(entry, counts) by_domain[entry->domain] = entry->pods * weight;
    EACH(i, layout->nodes) sums[i] += by_domain[domain_of(layout, i)];
}

static void score_each_node(uint8_t *out, const Scoring s, const double *bases, double base) {
    EACH(i, s.nodes) s.by_node[i] = bases ? bases[i] : base;
    EACH_PULL(pull, s) add_by_node(s.by_node, pull->counts, pull->weight, s.by_domain);
    s.scale(out, s.by_node, s.nodes, range_of(s.by_node, s.among, s.nodes));
}

/* The usual weighted_counts are by one layout of zones or racks, and by a few hosts. Then all other nodes of a domain
 * score alike, and there is only one sum to work out for each domain, and one for each of those hosts. */
static void score_each_domain(uint8_t *out, const Scoring s, const Layout *shared, double base) {
    const Size width = shared ? shared->width : 1;
    EACH(d, width) s.by_domain[d] = base;
    EACH_PULL(pull, s)
        if (!one_each(&pull->counts->layout))
            EACH_ENTRY(entry, pull->counts) s.by_domain[entry->domain] += entry->pods * pull->weight;
    uint8_t *others = memcpy(out, s.among, s.nodes);
    EACH_HOST(host, s) {
        const Size row = host->domain - 1;
        others[row] = false, s.by_node[row] = s.by_domain[shared ? domain_of(shared, row) : 0];
    }
    EACH_HOST(host, s) s.by_node[host->domain - 1] += host->pods * pull->weight;

    if (shared) mark_domains(s.bytes, shared, others);
    else s.bytes[0] = memchr(others, true, s.nodes) != NULL;
    Range range = range_of(s.by_domain, s.bytes, width);
    EACH_HOST(host, s) {
        const double sum = s.by_node[host->domain - 1];
        if (s.among[host->domain - 1]) range = (Range){MIN(range.low, sum), MAX(range.high, sum)};
    }

    s.scale(s.bytes, s.by_domain, width, range);
    if (shared) paint(out, shared, s.bytes);
    else memset(out, s.bytes[0], s.nodes);
    EACH_HOST(host, s) s.scale(&out[host->domain - 1], &s.by_node[host->domain - 1], 1, range);
}

static void score(uint8_t *out, const Scoring s, const double *bases, double base) {
    const Layout *shared = NULL;
    Size hosts = 0;
    bool several = false;
    EACH_PULL(pull, s) {
        const Layout *layout = &pull->counts->layout;
        if (one_each(layout)) hosts += pull->counts->length;
        else if (!shared) shared = layout;
        else several |= memcmp(layout, shared, sizeof(Layout)) != 0;
    }
    if (bases || several || hosts > s.nodes / 4) score_each_node(out, s, bases, base);
    else score_each_domain(out, s, shared, base);
    keep_only(out, s.among, s.nodes);
}

bool normalize_into(uint8_t *out, const WeightedCounts *weighted_counts, Size count, PyObject *base,
                    const uint8_t *among, Size nodes, bool reversed) {
    Scoring s = {weighted_counts, count, nodes, .width = 1, .among = among, .scale = reversed ? inverted : stretched};
    const double *bases = NULL;
    if (base && !PyFloat_Check(base) && !(bases = items_of(base, NPY_DOUBLE, &nodes))) return false;
    EACH_PULL(pull, s)
        if (!one_each(&pull->counts->layout)) s.width = MAX(s.width, pull->counts->layout.width);
    if (!(s.by_node = PyMem_New(double, s.nodes + 2 * s.width))) return PyErr_NoMemory();
    s.by_domain = s.by_node + s.nodes, s.bytes = (uint8_t *)(s.by_domain + s.width);
    score(out, s, bases, base && !bases ? PyFloat_AS_DOUBLE(base) : 0);
    PyMem_Free(s.by_node);
    return true;
}

bool read_weighted_counts(WeightedCounts *out, PyObject *pair, Size nodes) {
    PyObject *const *parts = parts_of(pair, 2);
    if (!parts || !(out->counts = counts_from(parts[0], nodes))) return false;
    out->weight = PyFloat_Check(parts[1]) ? PyFloat_AS_DOUBLE(parts[1]) : PyLong_AsDouble(parts[1]);
    return !PyErr_Occurred();
}

static PyObject *scored(PyObject *const *args, Size given, bool reversed) {
    TAKES(3);
    Size nodes = -1, read = 0;
    const Size count = PyList_Size(args[0]);
    const uint8_t *among = count < 0 ? NULL : items_of(args[2], NPY_BOOL, &nodes);
    if (!among) return NULL;
    WeightedCounts *weighted_counts = PyMem_New(WeightedCounts, count);
    if (!weighted_counts) return PyErr_NoMemory();
    while (read < count && read_weighted_counts(&weighted_counts[read], PyList_GET_ITEM(args[0], read), nodes)) read++;
    PyObject *column = read == count ? new_column(nodes, NPY_UINT8) : NULL;
    if (column && !normalize_into(bytes_of(column), weighted_counts, count, args[1], among, nodes, reversed))
        Py_CLEAR(column);
    PyMem_Free(weighted_counts);
    return column;
}

KERNEL(normalize) { return scored(args, given, false); }
KERNEL(normalize_reversed) { return scored(args, given, true); }
