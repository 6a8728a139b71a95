/* The rules about resources. Each evaluates one node by kube-scheduler's own arithmetic.
 *
 * That divides, and over all nodes the divisions would take most of a pod's time. So a rule also has an estimate,
 * which multiplies by 100 / allocatable instead, and says UNSURE wherever that might round to another score. */
#include "kernels.h"

#define EACH_ASK(ask, question) \
    for (const Ask *ask = (question)->asks; ask < (question)->asks + (question)->count; ask++)

INLINED double taken(const Ask *ask, Size row) {
    return MIN(ask->line.used[row] + ask->amount, ask->line.allocatable[row]);
}
INLINED int percent(const Ask *ask, Size row, double part) { return part * 100 / ask->line.allocatable[row]; }

static uint8_t fits(const Question *question, Size row) {
    bool enough = true;
    EACH_ASK(ask, question) enough &= ask->line.used[row] + ask->amount <= ask->line.allocatable[row];
    return enough;
}

INLINED uint8_t mean_percent(const Question *question, Size row, bool of_free) {
    int total = 0, weights = 0;
    EACH_ASK(ask, question) {
        if (ask->line.allocatable[row] <= 0) continue;
        total +=
            percent(ask, row, of_free ? ask->line.allocatable[row] - taken(ask, row) : taken(ask, row)) * ask->weight;
        weights += ask->weight;
    }
    return total / MAX(weights, 1);
}

static uint8_t least(const Question *question, Size row) { return mean_percent(question, row, true); }
static uint8_t most(const Question *question, Size row) { return mean_percent(question, row, false); }

static uint8_t along_curve(const Question *question, Size row) {
    double total = 0, weights = 0;
    EACH_ASK(ask, question) {
        const int score =
            ask->line.allocatable[row] > 0 ? question->curve[MAX(percent(ask, row, taken(ask, row)), 0)] : 0;
        total += score * ask->weight, weights += score ? ask->weight : 0;
    }
    return total / MAX(weights, 1) + 0.5;
}

static uint8_t balance(const Question *question, Size row) {
    double shares[MAX_WEIGHED], sum = 0, squares = 0;
    int offered = 0;
    EACH_ASK(ask, question)
        if (ask->line.allocatable[row] > 0) sum += shares[offered++] = taken(ask, row) / ask->line.allocatable[row];
    if (offered < 3) return (1 - (offered == 2 ? fabs(shares[0] - shares[1]) / 2 : 0)) * 100;
    EACH(r, offered) squares += (shares[r] - sum / offered) * (shares[r] - sum / offered);
    return (1 - sqrt(squares / offered)) * 100;
}

/* ---- Estimates ---- */

VECTORISED void estimate_fit(const Question *question, uint8_t *restrict out, Size nodes) {
    memset(out, true, nodes);
    EACH_ASK(ask, question)
        EACH_BLOCK(at, n, nodes) {
            const double *allocatable = ask->line.allocatable + at, *used = ask->line.used + at, amount = ask->amount;
            double *spare = &ask->line.spare[at / BLOCK];
            if (isnan(*spare)) {
                double least = INFINITY;
                EACH(i, n) least = MIN(allocatable[i] - used[i], least);
                *spare = least;
            }
            if (*spare <= amount)
                EACH(i, n) out[at + i] &= used[i] + amount <= allocatable[i];
        }
}

/* A percentage in `whole_percent` is off by less than this. The true one is a multiple of 1 / allocatable, so if it
 * is not a whole number it is more than twice this away from one. Add it, and rounding down gives what dividing would.
 */
#define NUDGE 5e-14

/* Were this a constant, GCC would turn each minimum with it into a comparison, shuffles and a blend. */
static volatile const double FULL = 100;

INLINED int32_t whole_percent(Ask ask, Size row, double full, bool of_free) {
    const double asked = (ask.line.used[row] + ask.amount) * ask.line.percent[row], percent = MIN(asked, full);
    return of_free ? 100 + NUDGE - percent : percent + NUDGE;
}

INLINED void leave_out_the_odd(const Question *question, uint8_t *restrict out, Size nodes) {
    EACH_ASK(ask, question)
        EACH(i, nodes) out[i] |= ask->line.odd[i];
}

/* As by default: two resources of one weight. */
INLINED void estimate_midpoint(const Question *question, uint8_t *restrict out, Size nodes, bool of_free) {
    const Ask one = question->asks[0], other = question->asks[1];
    const double full = FULL;
    EACH(i, nodes) out[i] = (whole_percent(one, i, full, of_free) + whole_percent(other, i, full, of_free)) >> 1;
}

INLINED void estimate_weighted_mean(const Question *question, uint8_t *restrict out, Size nodes, bool of_free) {
    const double full = FULL;
    int weights = 0;
    EACH_ASK(ask, question) weights += ask->weight;
    const float per_weight = 1.0f / MAX(weights, 1);
    EACH_BLOCK(at, n, nodes) {
        int32_t total[BLOCK];
        EACH(i, n) total[i] = 0;
        EACH_ASK(each, question) {
            const Ask ask = *each;
            EACH(i, n) total[i] += whole_percent(ask, at + i, full, of_free) * ask.weight;
        }
        EACH(i, n) out[at + i] = (int32_t)((total[i] + 0.5f) * per_weight);
    }
}

INLINED void estimate_mean(const Question *question, uint8_t *restrict out, Size nodes, bool of_free) {
    const Ask *asks = question->asks;
    if (question->count == 2 && asks[0].weight == asks[1].weight && asks[0].weight)
        estimate_midpoint(question, out, nodes, of_free);
    else estimate_weighted_mean(question, out, nodes, of_free);
    leave_out_the_odd(question, out, nodes);
}

VECTORISED void estimate_least(const Question *question, uint8_t *restrict out, Size nodes) {
    estimate_mean(question, out, nodes, true);
}

VECTORISED void estimate_most(const Question *question, uint8_t *restrict out, Size nodes) {
    estimate_mean(question, out, nodes, false);
}

static void no_estimate(const Question *question, uint8_t *restrict out, Size nodes) { memset(out, UNSURE, nodes); }

/* Four roundings leave `roughly_taken` off by at most 2.4e-5, and a score by less than half of this. */
#define ROUGHNESS 1e-4f

INLINED float roughly_taken(Ask ask, Size row, float full) {
    const float percent = (ask.line.rough_used[row] + (float)ask.amount) * ask.line.rough_percent[row];
    return MIN(percent, full);
}

VECTORISED void estimate_balance(const Question *question, uint8_t *restrict out, Size nodes) {
    if (question->count != 2) {
        no_estimate(question, out, nodes);
        return;
    }
    const Ask one = question->asks[0], other = question->asks[1];
    const float full = FULL;
    EACH(i, nodes) {
        const float score = 100 - fabsf(roughly_taken(one, i, full) - roughly_taken(other, i, full)) / 2;
        const int32_t low = score - ROUGHNESS, high = score + ROUGHNESS;
        out[i] = low == high ? low : UNSURE;
    }
    leave_out_the_odd(question, out, nodes);
}

const Rule RULES[RULE_COUNT] = {
    [FIT] = {"fit", fits, estimate_fit},
    [LEAST] = {"least", least, estimate_least},
    [MOST] = {"most", most, estimate_most},
    [CURVE] = {"curve", along_curve, no_estimate},
    [BALANCE] = {"balance", balance, estimate_balance},
};
