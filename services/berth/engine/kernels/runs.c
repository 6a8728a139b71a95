/* A run of pods, each filtered, scored and charged by its recipe. recipe.py has the tuples that are read here. */
#include "kernels.h"

#define EACH_ITEM(item, tuple) \
    for (PyObject **item = ((PyTupleObject *)(tuple))->ob_item, **end = item + Py_SIZE(tuple); item < end; item++)

#define LEADERS 3
#define RECIPE_DEPTH 6
#define CACHE_LINE 64
#define NEARBY 128 /* rows */

typedef struct {
    PyObject *ledger, *names;
    Size nodes;
    PyObject *feasible_column;
    uint8_t *feasible, *scratch;
    /* Of the present pod. */
    PyObject *recipe, *requests;
    bool by_row;                  /* its formulas so far judge each node by that node's own row of the ledger */
    Size masks;                   /* that have gone into `feasible` */
    Size count;                   /* of the scorers that have an opinion, as are the next three */
    Weighted scores[MAX_COLUMNS]; /* with no column for a score that is the same on all nodes */
    PyObject *given[MAX_COLUMNS]; /* what each gave: a column, or that one score */
    PyObject *plugins[MAX_COLUMNS];
    /* If the pod before was judged by row, and had the same recipe and requests: its choice. No other row has changed
     * since, so `feasible` and the totals still hold for all others. Otherwise the row is -1. */
    Size last_row;
    long last_total;
} Run;

static bool is_tuple(PyObject *given) {
    return PyTuple_Check(given) || PyErr_Format(PyExc_TypeError, "expected a tuple");
}

/* ---- Filters ---- */

static void keep(Run *run, const uint8_t *mask) {
    if (run->last_row >= 0) run->feasible[run->last_row] &= mask[run->last_row];
    else if (run->masks++) keep_both(run->feasible, mask, run->nodes);
    else memcpy(run->feasible, mask, run->nodes);
}

static bool keep_mask(Run *run, PyObject *given) {
    const uint8_t *mask = items_of(given, NPY_BOOL, &run->nodes);
    if (mask) keep(run, mask);
    return mask;
}

static bool keep_within(Run *run, PyObject *limit) {
    PyObject *const *parts = parts_of(limit, 4);
    Counts *counts = parts ? counts_from(parts[0], run->nodes) : NULL;
    if (!counts) return false;
    const Size pods = PyLong_AsSsize_t(parts[1]) + (parts[2] == Py_True ? fewest_of(counts) : 0), nodes = run->nodes;
    uint8_t *within = run->scratch;
    if (PyErr_Occurred() || !mark_at_most(within, counts, pods)) return false;
    if (parts[3] == Py_True)
        EACH(i, nodes) within[i] ^= 1;
    keep(run, within);
    return true;
}

static bool apply_filter(Run *run, PyObject *formula) {
    if (PyTuple_Check(formula)) return run->by_row = false, keep_within(run, formula);
    if (!Py_IS_TYPE(formula, &RequestColumnsType)) return keep_mask(run, formula);
    PyObject *fits = column_for(formula, run->requests, run->ledger);
    const bool kept = fits && keep_mask(run, fits);
    Py_XDECREF(fits);
    return kept;
}

/* ---- Scores. Each gives a column, one number, None for no opinion, or NULL after an error. ---- */

static PyObject *normalized(Run *run, WeightedCounts *weighted_counts, Size count, PyObject *base,
                            const uint8_t *among) {
    PyObject *column = PyErr_Occurred() ? NULL : new_column(run->nodes, NPY_UINT8);
    if (column && !normalize_into(bytes_of(column), weighted_counts, count, base, among, run->nodes, base != NULL))
        Py_CLEAR(column);
    return column;
}

static PyObject *spreading(Run *run, PyObject *all_counts, PyObject *base, PyObject *scored) {
    const uint8_t *among = run->feasible;
    if (!is_tuple(all_counts)) return NULL;
    if (scored != Py_None) {
        if (!(among = items_of(scored, NPY_BOOL, &run->nodes))) return NULL;
        keep_both(memcpy(run->scratch, among, run->nodes), run->feasible, run->nodes);
        among = run->scratch;
    }
    WeightedCounts *weighted_counts = PyMem_New(WeightedCounts, Py_SIZE(all_counts));
    if (!weighted_counts) return PyErr_NoMemory();
    EACH(c, Py_SIZE(all_counts)) {
        const Counts *counts = counts_from(PyTuple_GET_ITEM(all_counts, c), run->nodes);
        if (counts) weighted_counts[c] = (WeightedCounts){counts, log(count_domains(counts, among) + 2)};
    }
    PyObject *column = normalized(run, weighted_counts, Py_SIZE(all_counts), base, among);
    PyMem_Free(weighted_counts);
    return column;
}

static PyObject *attraction(Run *run, PyObject *pairs) {
    if (!is_tuple(pairs)) return NULL;
    WeightedCounts *weighted_counts = PyMem_New(WeightedCounts, Py_SIZE(pairs)), *next = weighted_counts;
    if (!weighted_counts) return PyErr_NoMemory();
    EACH_ITEM(pair, pairs) next += read_weighted_counts(next, *pair, run->nodes) && next->counts->length;
    PyObject *column = next == weighted_counts && !PyErr_Occurred()
                           ? Py_NewRef(Py_None)
                           : normalized(run, weighted_counts, next - weighted_counts, NULL, run->feasible);
    PyMem_Free(weighted_counts);
    return column;
}

static PyObject *scores_by(Run *run, PyObject *formula) {
    if (PyLong_Check(formula)) return Py_NewRef(formula);
    if (Py_IS_TYPE(formula, &RequestColumnsType)) return column_for(formula, run->requests, run->ledger);
    run->by_row = false;
    if (!PyTuple_Check(formula)) return PyObject_CallOneArg(formula, run->feasible_column);
    PyObject *const *parts = PySequence_Fast_ITEMS(formula);
    if (Py_SIZE(formula) == 3) return spreading(run, parts[0], parts[1], parts[2]);
    return parts_of(formula, 1) ? attraction(run, parts[0]) : NULL;
}

static bool add_scorer(Run *run, PyObject *scorer) {
    if (run->count == MAX_COLUMNS) return PyErr_Format(PyExc_ValueError, "expected at most %d scores", MAX_COLUMNS);
    PyObject *const *parts = parts_of(scorer, 3);
    PyObject *given = parts ? scores_by(run, parts[0]) : NULL;
    if (!given || given == Py_None) return Py_XDECREF(given), given;
    const uint8_t *column = PyLong_Check(given) ? NULL : items_of(given, NPY_UINT8, &run->nodes);
    run->scores[run->count] = (Weighted){column, PyLong_AsLong(parts[1])};
    run->given[run->count] = given, run->plugins[run->count++] = parts[2];
    return !PyErr_Occurred();
}

/* ---- The choice ---- */

/* -1 if none of those rows is feasible. */
static Size best_between(const Run *run, Size from, Size to) {
    Weighted columns[MAX_COLUMNS];
    Size count = 0;
    EACH(c, run->count)
        if (run->scores[c].column) columns[count++] = (Weighted){run->scores[c].column + from, run->scores[c].weight};
    const Size row = best_row(run->feasible + from, to - from, columns, count);
    return row < 0 ? -1 : from + row;
}

static Size best_feasible(const Run *run) { return best_between(run, 0, run->nodes); }

/* Without the scores that are the same on all nodes. */
static long total_at(const Run *run, Size row) {
    long total = 0;
    EACH(c, run->count)
        if (run->scores[c].column) total += (long)run->scores[c].column[row] * run->scores[c].weight;
    return total;
}

/* No row beat the last choice, and none before it was as good. So the first from there on that is as good as it was is
 * the best. Nodes are of a few sizes, and there is mostly one nearby. */
static Size best_after_the_last(const Run *run) {
    const Size row = best_between(run, run->last_row, MIN(run->last_row + NEARBY, run->nodes));
    return row >= 0 && total_at(run, row) >= run->last_total ? row : best_feasible(run);
}

/* ---- The record of a choice ---- */

static PyObject *leader(const Run *run, Size row) {
    PyObject *scores = PyTuple_New(run->count);
    for (Size c = 0; scores && c < run->count; c++) {
        const Weighted of = run->scores[c];
        PyObject *score = PyLong_FromLong((of.column ? of.column[row] : PyLong_AsLong(run->given[c])) * of.weight);
        if (score) PyTuple_SET_ITEM(scores, c, score);
        else Py_CLEAR(scores);
    }
    return Py_BuildValue("ON", PyList_GET_ITEM(run->names, row), scores);
}

/* It uses up the mask of the feasible nodes. */
static bool add_record(Run *run, Size row, PyObject *records) {
    const Size feasible = count_of(run->feasible, run->nodes), count = MIN(feasible, LEADERS);
    PyObject *plugins = PyTuple_New(run->count), *leaders = PyTuple_New(count);
    EACH(c, plugins ? run->count : 0) PyTuple_SET_ITEM(plugins, c, Py_NewRef(run->plugins[c]));
    for (Size place = 0; leaders && place < count; place++) {
        if (place) run->feasible[row] = false, row = best_feasible(run);
        PyObject *next = leader(run, row);
        if (next) PyTuple_SET_ITEM(leaders, place, next);
        else Py_CLEAR(leaders);
    }
    PyObject *record = Py_BuildValue("nnNN", run->nodes, feasible, plugins, leaders);
    const bool added = record && !PyList_Append(records, record);
    Py_XDECREF(record);
    return added;
}

/* ---- One pod, and the run ---- */

static bool count_in(const Run *run, PyObject *by_topology, Size row) {
    if (!PyDict_Check(by_topology)) return PyErr_Format(PyExc_TypeError, "expected a dict of Counts");
    PyObject *given;
    for (Size place = 0; PyDict_Next(by_topology, &place, NULL, &given);) {
        Counts *counts = counts_from(given, run->nodes);
        if (!counts || !add_at(counts, row, 1)) return false;
    }
    return true;
}

static void begin_pod(Run *run, PyObject *recipe, PyObject *requests) {
    if (!run->by_row || recipe != run->recipe || requests != run->requests) run->last_row = -1;
    run->recipe = recipe, run->requests = requests, run->by_row = true, run->masks = run->count = 0;
}

/* The pod's row; -1 if the run ends before it, or after an error. */
static Size place(Run *run, PyObject *records) {
    Ledger *ledger = (Ledger *)run->ledger;
    PyObject *const *parts = parts_of(run->recipe, 3);
    if (!parts || !is_tuple(parts[0]) || !is_tuple(parts[1]) || !is_tuple(parts[2])) return -1;
    EACH_ITEM(formula, parts[0])
        if (!apply_filter(run, *formula)) return -1;
    if (!run->masks && run->last_row < 0) memset(run->feasible, true, run->nodes);
    if (!memchr(run->feasible, true, run->nodes)) return -1;
    EACH_ITEM(scorer, parts[1])
        if (!add_scorer(run, *scorer)) return -1;
    const Size row = run->last_row >= 0 ? best_after_the_last(run) : best_feasible(run);
    if (!amounts_of(ledger, run->requests) || !stays_exact(ledger, row, 1)) return -1;
    if (records != Py_None && !add_record(run, row, records)) return -1;
    if (records == Py_None) run->last_row = row, run->last_total = total_at(run, row); /* or the mask is used up */
    charge_row(ledger, row, 1);
    EACH_ITEM(by_topology, parts[2])
        if (!count_in(run, *by_topology, row)) return -1;
    return row;
}

/* Asks the processor for the objects that lie so deep in a recipe. */
static void fetch(PyObject *part, int depth) {
    if (!depth) __builtin_prefetch(part), __builtin_prefetch((char *)part + CACHE_LINE);
    else if (PyTuple_Check(part))
        EACH_ITEM(item, part) fetch(*item, depth - 1);
    else if (Py_IS_TYPE(part, &CountsType)) __builtin_prefetch(((Counts *)part)->entries);
}

/* When thousands of workloads take turns, a recipe has left the cache by its next turn, and following its pointers
 * would wait for memory at each one. So it is fetched one level further with each pod before its own. */
static void fetch_ahead(PyObject *recipes, Size pod) {
    PyObject *const *coming = PySequence_Fast_ITEMS(recipes) + pod;
    for (Size ahead = MIN(RECIPE_DEPTH, PyList_GET_SIZE(recipes) - pod - 1); ahead > 0; ahead--)
        if (coming[ahead] != coming[ahead - 1]) fetch(coming[ahead], RECIPE_DEPTH - ahead);
}

KERNEL(place_run) {
    TAKES(6);
    PyObject *recipes = args[0], *demands = args[1], *chosen = args[4], *records = args[5];
    Run run;
    run.by_row = false, run.ledger = args[2], run.names = args[3], run.nodes = PyList_Size(run.names);
    if (!Py_IS_TYPE(run.ledger, &LedgerType) || run.nodes != ((Ledger *)run.ledger)->nodes)
        return PyErr_Format(PyExc_ValueError, "expected a Ledger, and a name for each of its rows");
    if (!PyList_Check(recipes) || !PyList_Check(chosen) || PyList_Size(demands) != PyList_GET_SIZE(recipes))
        return PyErr_Format(PyExc_ValueError, "expected lists, with requests for each recipe");
    PyObject *scratch = new_column(run.nodes, NPY_BOOL);
    if (scratch && (run.feasible_column = new_column(run.nodes, NPY_BOOL))) {
        run.feasible = bytes_of(run.feasible_column), run.scratch = bytes_of(scratch);
        EACH(pod, PyList_GET_SIZE(recipes)) {
            begin_pod(&run, PyList_GET_ITEM(recipes, pod), PyList_GET_ITEM(demands, pod));
            fetch_ahead(recipes, pod);
            const Size row = place(&run, records);
            EACH(c, run.count) Py_DECREF(run.given[c]);
            if (row < 0 || PyList_Append(chosen, PyList_GET_ITEM(run.names, row))) break;
        }
        Py_DECREF(run.feasible_column);
    }
    Py_XDECREF(scratch);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
