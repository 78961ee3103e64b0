/* See sketch.h. */
#include "sketch.h"

#define VALUE_BITS 48                /* of a bin; above them stands the round */
#define LOW_BITS 0x1111111111111111u /* of each of a word's bins */
#define ROUNDS_FOR_BANDS 60000       /* even one run fills all bins long before */
#define ROUNDS_FOR_A_PART 16
#define FEW_RUNS 64
enum { FOR_FINE, FOR_BANDS }; /* the bands' rounds come after the first of the fine bins */

/* From a text's sums to the hashes of its runs, in place. */
static size_t hash_runs(u64 *sums, size_t words) {
    for (size_t n = 0; n + SKETCH_RUN <= words; n++) {
        sums[n] = run_hash(sums + n, SKETCH_RUN, weight_of(SKETCH_RUN));
    }
    return words - SKETCH_RUN + 1;
}

/* Drops many of the runs that repeat, so that further rounds on a text like "====" cost little. */
static size_t thin_out(u64 *runs, size_t count, u64 order) {
    u64 seen[256] = {0};
    size_t left = 0;
    for (size_t n = 0; n < count; n++) {
        u64 *const slot = seen + (runs[n] * order >> 56);
        if (*slot != runs[n] || !runs[n]) {
            *slot = runs[left++] = runs[n];
        }
    }
    return left;
}

static size_t first_empty_bin(const u64 *least, size_t from, size_t bins) {
    while (from < bins && least[from] != EMPTY_BIN) {
        from++;
    }
    return from;
}

/* Returns the count of the runs, of which some repeats may have gone. */
INLINE size_t fill_bins(u64 *runs, size_t count, int use, u64 rounds, u64 *least, size_t bins) {
    size_t empty = 0;
    for (u64 round = 0; round < rounds && (empty = first_empty_bin(least, empty, bins)) < bins;
         round++) {
        const u64 order = fold(fold(round, use), 0) | 1;
        if (round > 8 && count > FEW_RUNS) {
            count = thin_out(runs, count, order);
        }
        for (size_t n = 0; n < count; n++) {
            const __uint128_t scaled = (__uint128_t)(runs[n] * order) * bins;
            const u64 value = (round + use) << VALUE_BITS | (u64)scaled >> (64 - VALUE_BITS);
            u64 *const bin = least + (size_t)(scaled >> 64);
            *bin = value < *bin ? value : *bin;
        }
    }
    return count;
}

/* Leaves each bin's least value in `least`. */
INLINE void make_fine(u64 *runs, size_t *count, u64 rounds, u64 *least, u64 *fine, size_t words) {
    memset(least, 0xff, words * BINS_A_WORD * sizeof *least);
    *count = fill_bins(runs, *count, FOR_FINE, rounds, least, words * BINS_A_WORD);
    vector->pack_bins(least, words * BINS_A_WORD, (u8 *)fine);
}

/* A band's value starts as the least of a few fine bins, so a long text needs no further round. */
INLINE void make_bands(u64 *runs, size_t count, const u64 *fine, size_t each, u64 *least) {
    for (size_t n = 0; n < BAND_VALUES; n++) {
        least[n] = EMPTY_BIN;
        for (const u64 *bin = fine + n * each; bin < fine + (n + 1) * each; bin++) {
            least[n] = *bin < least[n] ? *bin : least[n];
        }
    }
    fill_bins(runs, count, FOR_BANDS, ROUNDS_FOR_BANDS, least, BAND_VALUES);
}

/* By its words; or by its bytes if it has none, as an emoji has not. */
static u64 hash_as_a_whole(const Words *w, size_t words, Part part) {
    u64 hash = 0;
    for (size_t n = 0; n < (words ? words : part.size); n++) {
        hash = fold(hash, words ? run_hash(w->sums + n, 1, RUN_BASE) : part.text[n]);
    }
    return fold(hash, 0);
}

void make_sketch(Words *w, const Part *parts, int count, int first_answer, Sketch *sketch) {
    assert(0 < count && count <= MOST_PARTS);
    const size_t fine_words = FINE_WORDS / count;
    u64 least[MOST_PARTS][BAND_VALUES];
    int sets = 0;   /* the parts that are sets of runs */
    u64 wholes = 0; /* a hash of the others */
    int has_short_answer = 0;
    memset(sketch, 0, sizeof *sketch);
    for (int n = count - 1; n >= 0; n--) {
        const u8 *const text = parts[n].text;
        const size_t size = vector->fold_text(w->table, text, text + parts[n].size, w->folded);
        const size_t words = vector->sum_words(w->folded, size, w->sums);
        const int is_whole = words < SKETCH_RUN || (n == first_answer - 1 && has_short_answer);
        has_short_answer |= n >= first_answer && words < SHORT_ANSWER;
        if (is_whole && count == 1) {
            return;
        }
        size_t runs = 1;
        if (is_whole) {
            w->sums[0] = hash_as_a_whole(w, words, parts[n]);
            wholes = fold(wholes + n, w->sums[0]);
        } else {
            runs = hash_runs(w->sums, words);
        }
        u64 fine[FINE_WORDS * BINS_A_WORD];
        if (count == 1) { /* with constants, the compiler makes far quicker loops */
            make_fine(w->sums, &runs, 1, fine, sketch->fine, FINE_WORDS);
            make_bands(w->sums, runs, fine, FINE_WORDS * BINS_A_WORD / BAND_VALUES, least[sets++]);
        } else {
            make_fine(w->sums, &runs, ROUNDS_FOR_A_PART, fine, sketch->fine + n * fine_words,
                      fine_words);
            if (!is_whole) { /* a part has too few fine bins to start the bands */
                make_bands(w->sums, runs, fine, 0, least[sets++]);
            }
        }
    }
    /* The sets take turns, so a band agrees only if every part is alike. */
    for (int n = 0, set = 0; n < BAND_VALUES; n++) {
        sketch->bands[n] = scrambled((sets ? least[set][n] : 0) + wholes * (2 * n + 1)) >> 16;
        set = set + 1 < sets ? set + 1 : 0;
    }
}

INLINE u64 filled_bins(u64 bins) {
    return (bins | bins >> 1 | bins >> 2 | bins >> 3) & LOW_BITS;
}

float similarity(const u64 *fine, const u64 *other, int parts) {
    float lowest = 1;
    for (int part = 0; part < parts; part++) {
        int either = 0, equal = 0, unequal = 0;
        for (int n = 0; n < FINE_WORDS / parts; n++, fine++, other++) {
            const u64 both = filled_bins(*fine) & filled_bins(*other);
            const u64 differ = filled_bins(*fine ^ *other);
            either += count_bits(filled_bins(*fine | *other));
            equal += count_bits(both & ~differ);
            unequal += count_bits(both & differ);
        }
        /* For each 14 bins that differ, one more held different runs that agree by chance. */
        const float estimate = either ? (float)(14 * equal - unequal) / (14 * either) : 0;
        lowest = estimate < lowest ? estimate : lowest;
    }
    return lowest;
}
