/* What a pod would cost each node in usable accelerator capacity. plain_fragmentation.py defines the terms. */
#include "kernels.h"

#define MAX_TYPES 256
#define NO_MATCH 1073741824.0f
#define NOTHING_SPARE 0.25
#define REACHABLE_PART 0.75f
#define FULLER_FIRST (1.0 / 65536)
#define REMEMBERED 1024 /* nodes whose cost is kept for others in the same state; a power of two */

typedef struct {
    Size resources, nodes, accelerators, kinds, types, asks;
    /* the supply */
    const double *spare;
    const int32_t *first, *kind;
    const float *free;
    /* the mix */
    const float *weights, *per_unit, *shares, *counts;
    const uint8_t *eligible;
    /* the pod */
    const double *amounts;
    const float *ask_shares;
    const int32_t *ask_counts;
    const uint8_t *ask_distinct;
    /* scratch, for the accelerators of one node */
    float *left;
    uint8_t *taken;
} Problem;

/* For each pod type, sums over a node's accelerators. They are whole numbers, so the order of adding does not tell. */
typedef struct {
    float slots[MAX_TYPES], reachable[MAX_TYPES], packed[MAX_TYPES];
} Sums;

typedef struct {
    float slots, reachable, packed;
} Part;

INLINED Part part_of(float free, float share) {
    const float slots = (float)(int32_t)(free / share);
    return (Part){slots, slots > 0 ? free : 0, slots * share};
}

INLINED void add(Sums *restrict sums, const Problem *problem, Size kind, float free, float times) {
    const float *restrict shares = problem->shares + kind * problem->types;
    if (free <= 0) return;
    EACH(t, problem->types) {
        const Part part = part_of(free, shares[t]);
        sums->slots[t] += times * part.slots;
        sums->reachable[t] += times * part.reachable;
        sums->packed[t] += times * part.packed;
    }
}

/* How many pods of each type the node's other resources would hold, without the pod and with it. */
INLINED void count_copies(float *restrict before, float *restrict after, const Problem *problem, Size row) {
    const uint8_t *restrict eligible = problem->eligible + row * problem->types;
    EACH(t, problem->types) before[t] = after[t] = eligible[t] * NO_MATCH;
    EACH(r, problem->resources) {
        const double spare = problem->spare[r * problem->nodes + row];
        const float without = MAX(spare, NOTHING_SPARE), with = MAX(spare - problem->amounts[r], NOTHING_SPARE);
        const float *restrict per_unit = problem->per_unit + r * problem->types;
        EACH(t, problem->types) {
            before[t] = MIN(before[t], without * per_unit[t]);
            after[t] = MIN(after[t], with * per_unit[t]);
        }
    }
}

INLINED int32_t usable_by_type(Part sum, float copies, float count, float weight) {
    const float fitting = MIN(copies, (float)(int32_t)(sum.slots / count));
    const float filled = sum.packed * (fitting * count / MAX(sum.slots, 1));
    const float weighted = weight * (REACHABLE_PART * sum.reachable + (1 - REACHABLE_PART) * filled);
    return (int32_t)(fitting >= 1 ? weighted : 0);
}

INLINED int32_t usable(const Sums *restrict sums, const float *restrict copies, const Problem *problem) {
    int32_t total = 0;
    EACH(t, problem->types) {
        const Part sum = {sums->slots[t], sums->reachable[t], sums->packed[t]};
        total += usable_by_type(sum, copies[t], problem->counts[t], problem->weights[t]);
    }
    return total;
}

/* Likewise, if one accelerator had only `rest` left of `free`. */
INLINED int32_t usable_if(const Sums *restrict sums, const float *restrict copies, const Problem *problem, Size kind,
                          float free, float rest) {
    const float *restrict shares = problem->shares + kind * problem->types;
    int32_t total = 0;
    EACH(t, problem->types) {
        const Part old = part_of(free, shares[t]), new = part_of(rest, shares[t]);
        const Part sum = {sums->slots[t] - old.slots + new.slots, sums->reachable[t] - old.reachable + new.reachable,
                          sums->packed[t] - old.packed + new.packed};
        total += usable_by_type(sum, copies[t], problem->counts[t], problem->weights[t]);
    }
    return total;
}

/* Lists in `options` the accelerators that could serve the ask, without those that are like an earlier one. */
INLINED Size list_options(Size *options, const Problem *problem, const int32_t *kind, Size count, const float *shares) {
    const float *left = problem->left;
    float most = 0;
    Size listed = 0;
    EACH(a, count)
        if (shares[kind[a]] < NO_MATCH && !problem->taken[a]) most = MAX(most, left[a]);
    EACH(a, most > 0 ? count : 0) {
        bool serves = shares[kind[a]] < NO_MATCH && !problem->taken[a] && left[a] >= MIN(shares[kind[a]], most);
        EACH(o, listed) serves &= left[options[o]] != left[a] || kind[options[o]] != kind[a];
        if (serves) options[listed++] = a;
    }
    return listed;
}

/* `chosen`, if given, gets for each accelerator the step at which it was first taken. */
VECTORISED double cost_on(const Problem *problem, Size row, Size *options, int32_t *chosen) {
    const Size count = problem->first[row + 1] - problem->first[row];
    const int32_t *kind = problem->kind + problem->first[row];
    float *left = memcpy(problem->left, problem->free + problem->first[row], count * sizeof(float));
    float copies_before[MAX_TYPES], copies[MAX_TYPES];
    Sums sums;
    EACH(t, problem->types) sums.slots[t] = sums.reachable[t] = sums.packed[t] = 0;
    for (Size a = 0, alike; a < count; a += alike) {
        for (alike = 1; a + alike < count && left[a + alike] == left[a] && kind[a + alike] == kind[a];) alike++;
        add(&sums, problem, kind[a], left[a], alike);
    }
    count_copies(copies_before, copies, problem, row);
    const int32_t before = usable(&sums, copies_before, problem);

    int32_t after = -1, step = 0;
    EACH(ask, problem->asks) {
        const float *shares = problem->ask_shares + ask * problem->kinds;
        const int32_t times = problem->ask_counts[ask * problem->nodes + row];
        memset(problem->taken, 0, count);
        EACH(time, times) {
            const Size listed = list_options(options, problem, kind, count, shares);
            if (!listed) break;
            Size best = options[0];
            after = -1;
            EACH(o, listed) {
                const Size a = options[o];
                const int32_t then =
                    usable_if(&sums, copies, problem, kind[a], left[a], MAX(left[a] - shares[kind[a]], 0));
                if (then > after || (then == after && left[a] < left[best])) after = then, best = a;
            }
            if (chosen && !chosen[best]) chosen[best] = ++step;
            if (time + 1 == times && ask + 1 == problem->asks) break; /* nothing will read the sums again */
            add(&sums, problem, kind[best], left[best], -1);
            left[best] = MAX(left[best] - shares[kind[best]], 0);
            add(&sums, problem, kind[best], left[best], 1);
            problem->taken[best] = problem->ask_distinct[ask];
        }
    }
    return (before - (after < 0 ? usable(&sums, copies, problem) : after)) + before * FULLER_FIRST;
}

static bool in_one_state(const Problem *problem, Size row, Size other) {
    const Size at = problem->first[row], other_at = problem->first[other], count = problem->first[row + 1] - at;
    EACH(r, problem->resources)
        if (problem->spare[r * problem->nodes + row] != problem->spare[r * problem->nodes + other]) return false;
    EACH(ask, problem->asks) {
        const int32_t *counts = problem->ask_counts + ask * problem->nodes;
        if (counts[row] != counts[other]) return false;
    }
    return count == problem->first[other + 1] - other_at &&
           !memcmp(problem->free + at, problem->free + other_at, count * sizeof(float)) &&
           !memcmp(problem->kind + at, problem->kind + other_at, count * sizeof(int32_t)) &&
           !memcmp(problem->eligible + row * problem->types, problem->eligible + other * problem->types,
                   problem->types);
}

/* The same for nodes in one state, and seldom for others. */
static Size place_of(const Problem *problem, Size row) {
    double sum = problem->kind[problem->first[row]];
    uint64_t bits;
    EACH(r, problem->resources) sum += problem->spare[r * problem->nodes + row];
    for (Size a = problem->first[row]; a < problem->first[row + 1]; a++) sum += problem->free[a];
    memcpy(&bits, &sum, sizeof bits);
    return (bits ^ bits >> 29) * 0x9E3779B97F4A7C15u >> 40 & (REMEMBERED - 1);
}

#define READ(field, object, type, length) (problem->field = items_of(object, type, length))
#define EXACTLY(length) &(Size){length}

/* Gives the scratch, which the caller must free. Its start is for `options`. */
static Size *read_problem(Problem *problem, PyObject *const *args) {
    PyObject *const *supply = parts_of(args[0], 5), *const *mix = supply ? parts_of(args[1], 5) : NULL;
    PyObject *const *pod = mix ? parts_of(args[2], 4) : NULL;
    Size bounds = problem->resources = problem->accelerators = problem->types = problem->asks = -1;
    if (!pod || ((problem->kinds = PyLong_AsSsize_t(supply[4])) < 0 && PyErr_Occurred())) return NULL;
    const bool is_read =
        READ(amounts, pod[0], NPY_DOUBLE, &problem->resources) &&
        READ(ask_distinct, pod[3], NPY_BOOL, &problem->asks) &&
        READ(ask_shares, pod[1], NPY_FLOAT, EXACTLY(problem->asks * problem->kinds)) &&
        READ(first, supply[1], NPY_INT32, &bounds) &&
        READ(spare, supply[0], NPY_DOUBLE, EXACTLY(problem->resources * (problem->nodes = bounds - 1))) &&
        READ(ask_counts, pod[2], NPY_INT32, EXACTLY(problem->asks * problem->nodes)) &&
        READ(free, supply[2], NPY_FLOAT, &problem->accelerators) &&
        READ(kind, supply[3], NPY_INT32, &problem->accelerators) && READ(weights, mix[0], NPY_FLOAT, &problem->types) &&
        READ(eligible, mix[1], NPY_BOOL, EXACTLY(problem->nodes * problem->types)) &&
        READ(per_unit, mix[2], NPY_FLOAT, EXACTLY(problem->resources * problem->types)) &&
        READ(shares, mix[3], NPY_FLOAT, EXACTLY(problem->kinds * problem->types)) &&
        READ(counts, mix[4], NPY_FLOAT, &problem->types);
    if (!is_read) return NULL;

    bool is_sound = bounds > 0 && problem->types <= MAX_TYPES && problem->kinds >= 0;
    is_sound = is_sound && problem->first[0] == 0 && problem->first[problem->nodes] == problem->accelerators;
    int32_t widest = 0, narrowest = 0;
    uint32_t last_kind = 0;
    EACH(row, problem->nodes) {
        const int32_t width = problem->first[row + 1] - problem->first[row];
        widest = MAX(widest, width), narrowest = MIN(narrowest, width);
    }
    EACH(a, problem->accelerators) last_kind = MAX(last_kind, (uint32_t)problem->kind[a]);
    if (!is_sound || narrowest < 0 || (problem->accelerators && last_kind >= problem->kinds))
        return (void *)PyErr_Format(PyExc_ValueError, "the tables do not belong together");

    Size *scratch = PyMem_Malloc(widest * (sizeof(Size) + sizeof(float) + 1));
    if (!scratch) return (void *)PyErr_NoMemory();
    problem->left = (float *)(scratch + widest);
    problem->taken = (uint8_t *)(problem->left + widest);
    return scratch;
}

KERNEL(fragmentation_costs) {
    TAKES(4);
    Problem problem;
    Size *scratch = read_problem(&problem, args);
    const uint8_t *among = scratch ? items_of(args[3], NPY_BOOL, &problem.nodes) : NULL;
    PyObject *column = among ? new_column(problem.nodes, NPY_DOUBLE) : NULL;
    if (column) {
        double *costs = (double *)bytes_of(column);
        int32_t remembered[REMEMBERED];
        EACH(place, REMEMBERED) remembered[place] = -1;
        EACH(row, problem.nodes) {
            costs[row] = 0;
            if (!among[row] || problem.first[row] == problem.first[row + 1]) continue;
            int32_t *other = &remembered[place_of(&problem, row)];
            if (*other >= 0 && in_one_state(&problem, row, *other)) costs[row] = costs[*other];
            else costs[row] = cost_on(&problem, *other = row, scratch, NULL);
        }
    }
    PyMem_Free(scratch);
    return column;
}

KERNEL(least_fragmenting) {
    TAKES(4);
    const Size row = PyLong_AsSsize_t(args[3]);
    Problem problem;
    Size *scratch = row == -1 && PyErr_Occurred() ? NULL : read_problem(&problem, args);
    if (!scratch) return NULL;
    PyObject *steps = row < 0 || row >= problem.nodes
                          ? PyErr_Format(PyExc_ValueError, "there is no such row")
                          : PyArray_ZEROS(1, &(npy_intp){problem.first[row + 1] - problem.first[row]}, NPY_INT32, 0);
    if (steps) cost_on(&problem, row, scratch, (int32_t *)bytes_of(steps));
    PyMem_Free(scratch);
    return steps;
}
