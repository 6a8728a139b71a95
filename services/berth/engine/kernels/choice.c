/* From the plugins' columns to one node. */
#include "kernels.h"

VECTORISED void narrow_down(uint8_t *restrict out, const uint8_t *mask, Size nodes) {
    EACH(i, nodes) out[i] &= mask[i];
}

void keep_both(uint8_t *out, const uint8_t *mask, Size nodes) { narrow_down(out, mask, nodes); }

KERNEL(all_of) {
    TAKES(1);
    if (PyList_Size(args[0]) < 1) return PyErr_Format(PyExc_ValueError, "expected a list of masks");
    Size nodes = -1;
    const uint8_t *mask = items_of(PyList_GET_ITEM(args[0], 0), NPY_BOOL, &nodes);
    PyObject *column = mask ? new_column(nodes, NPY_BOOL) : NULL;
    if (column) memcpy(bytes_of(column), mask, nodes);
    for (Size m = 1; column && m < PyList_GET_SIZE(args[0]); m++) {
        if ((mask = items_of(PyList_GET_ITEM(args[0], m), NPY_BOOL, &nodes)))
            narrow_down(bytes_of(column), mask, nodes);
        else Py_CLEAR(column);
    }
    return column;
}

VECTORISED Size count_in_blocks(const uint8_t *mask, Size nodes) {
    Size total = 0;
    EACH_BLOCK(at, n, nodes) {
        uint16_t part = 0;
        EACH(i, n) part += mask[at + i];
        total += part;
    }
    return total;
}

Size count_of(const uint8_t *mask, Size nodes) { return count_in_blocks(mask, nodes); }

KERNEL(count) {
    TAKES(1);
    Size nodes = -1;
    const uint8_t *mask = items_of(args[0], NPY_BOOL, &nodes);
    return mask ? PyLong_FromSsize_t(count_of(mask, nodes)) : NULL;
}

/* Most blocks lie within the range so far, and that can be seen without looking at the flags. */
VECTORISED bool any_outside(const double *raw, Size n, Range range) {
    int64_t outside = 0;
    EACH(i, n) outside |= -(int64_t)((raw[i] < range.low) | (raw[i] > range.high));
    return outside;
}

Range range_of(const double *raw, const uint8_t *among, Size nodes) {
    Range range = {INFINITY, -INFINITY};
    EACH_BLOCK(at, n, nodes)
        if (any_outside(raw + at, n, range))
            for (Size i = at; i < at + n; i++) {
                if (raw[i] < range.low && among[i]) range.low = raw[i];
                if (raw[i] > range.high && among[i]) range.high = raw[i];
            }
    return range;
}

KERNEL(highest) {
    TAKES(2);
    Size nodes = -1;
    const double *raw = items_of(args[0], NPY_DOUBLE, &nodes);
    const uint8_t *among = raw ? items_of(args[1], NPY_BOOL, &nodes) : NULL;
    return among ? PyFloat_FromDouble(range_of(raw, among, nodes).high) : NULL;
}

/* The sum is a function of its own, or GCC would unroll the loop over the columns and no longer vectorise it. Most pods
 * have only the last two columns, and those are added on the way to the top total. The first row with that total is
 * sought as a minimum, with the others pushed past the block, since that vectorises too. */
#define BEST_ROW(name, Total)                                                                                        \
    VECTORISED void add_for_##name(Total *restrict total, const uint8_t *column, Total weight, Size n) {             \
        EACH(i, n) total[i] += (Total)(column[i] * weight);                                                          \
    }                                                                                                                \
    VECTORISED Size name(const uint8_t *among, Size nodes, const Weighted *scores, Size count) {                     \
        const Weighted none = {among, 0}, a = count > 0 ? scores[count - 1] : none,                                  \
                       b = count > 1 ? scores[count - 2] : none;                                                     \
        Size row = -1;                                                                                               \
        Total record = 0, rest[BLOCK], total[BLOCK];                                                                 \
        EACH_BLOCK(at, n, nodes) {                                                                                   \
            Total top = 0, first = BLOCK;                                                                            \
            if (!at || count > 2)                                                                                    \
                EACH(i, n) rest[i] = 1;                                                                              \
            EACH(c, count - 2) add_for_##name(rest, scores[c].column + at, scores[c].weight, n);                     \
            EACH(i, n) {                                                                                             \
                const Total sum = rest[i] + a.column[at + i] * (Total)a.weight + b.column[at + i] * (Total)b.weight; \
                total[i] = sum * among[at + i], top = MAX(top, total[i]);                                            \
            }                                                                                                        \
            if (top <= record) continue;                                                                             \
            for (Total i = 0; i < (Total)n; i++) first = MIN(first, (Total)(i + (total[i] != top) * BLOCK));         \
            record = top, row = at + first;                                                                          \
        }                                                                                                            \
        return row;                                                                                                  \
    }

BEST_ROW(small_totals, uint16_t) /* twice as many to a vector */
BEST_ROW(any_totals, uint32_t)

/* The two resource scores have the weight 1 by default. Scores go up to 100, so their sum fits in a byte. */
VECTORISED Size byte_totals(const uint8_t *among, Size nodes, const uint8_t *one, const uint8_t *other) {
    Size row = -1;
    uint8_t record = 0, total[BLOCK];
    EACH_BLOCK(at, n, nodes) {
        uint8_t top = 0;
        EACH(i, n) total[i] = (1 + one[at + i] + other[at + i]) & -among[at + i], top = MAX(top, total[i]);
        if (top > record) record = top, row = at + ((uint8_t *)memchr(total, top, n) - total);
    }
    return row;
}

Size best_row(const uint8_t *among, Size nodes, const Weighted *scores, Size count) {
    if (count == 2 && scores[0].weight == 1 && scores[1].weight == 1)
        return byte_totals(among, nodes, scores[0].column, scores[1].column);
    uint64_t most = 1;
    EACH(c, count) most += (uint64_t)UINT8_MAX * scores[c].weight;
    return (most <= UINT16_MAX ? small_totals : any_totals)(among, nodes, scores, count);
}

KERNEL(best) {
    TAKES(2);
    Size nodes = -1;
    const Size count = PyList_Size(args[1]);
    if (count < 0 || count > MAX_COLUMNS)
        return PyErr_Format(PyExc_ValueError, "expected at most %d scores", MAX_COLUMNS);
    const uint8_t *among = items_of(args[0], NPY_BOOL, &nodes);
    if (!among) return NULL;
    Weighted scores[MAX_COLUMNS];
    EACH(c, count) {
        PyObject *const *parts = parts_of(PyList_GET_ITEM(args[1], c), 3);
        if (!parts || !(scores[c].column = items_of(parts[0], NPY_UINT8, &nodes))) return NULL;
        if ((scores[c].weight = PyLong_AsLong(parts[1])) == UINT32_MAX && PyErr_Occurred()) return NULL;
    }
    return PyLong_FromSsize_t(best_row(among, nodes, scores, count));
}
