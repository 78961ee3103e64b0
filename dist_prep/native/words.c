/* Runs of words: their hashes, a text's MinHash sketch, and a filter for them. See words.h. */
#include "words.h"

#define RUN_BASE 0x9e3779b97f4a7c15u /* a run's hash is a polynomial in this */
#define FETCHED_AHEAD 24

int words_prepare(Words *w, const u32 *table, size_t size) {
    w->table = table;
    w->folded = malloc(2 * size + 2 * PADDING);
    w->hashes = malloc((size / 2 + 1) * sizeof(u64));
    return w->folded && w->hashes ? 0 : -1;
}

void words_release(Words *w) {
    free(w->folded);
    free(w->hashes);
}

size_t hash_runs(Words *w, const u8 *text, size_t size, size_t length) {
    const size_t folded = vector->fold_text(w->table, text, text + size, w->folded);
    const size_t words = vector->hash_words(w->folded, folded, w->hashes);
    assert(length && folded <= 2 * size && words <= size / 2 + 1);
    if (words < length) {
        return 0;
    }
    u64 *const hashes = w->hashes;
    u64 run = 0;
    u64 weight_of_first = 1;
    for (size_t n = 0; n + 1 < length; n++) {
        run = run * RUN_BASE + hashes[n];
        weight_of_first *= RUN_BASE;
    }
    for (size_t n = 0; n + length <= words; n++) {
        const u64 whole = run * RUN_BASE + hashes[n + length - 1];
        run = whole - hashes[n] * weight_of_first;
        hashes[n] = whole;
    }
    return words - length + 1;
}

static const u32 *multipliers(void) {
    static _Thread_local u32 odd_numbers[SKETCH_VALUES];
    for (int n = odd_numbers[0] ? SKETCH_VALUES : 0; n < SKETCH_VALUES; n++) {
        odd_numbers[n] = fold(fold(n, 0), 0) | 1;
    }
    return odd_numbers;
}

void make_sketch(Words *w, const u8 *text, size_t size, uint16_t *sketch) {
    const size_t count = hash_runs(w, text, size, SKETCH_RUN);
    if (!count) {
        memset(sketch, 0, SKETCH_VALUES * sizeof *sketch);
        return;
    }
    u32 *const runs = (u32 *)w->folded; /* done with; it has four bytes for each word */
    for (size_t n = 0; n < count; n++) {
        runs[n] = w->hashes[n] >> 32 | 1;
    }
    u32 least[SKETCH_VALUES];
    vector->least_values(runs, count, multipliers(), least);
    for (int n = 0; n < SKETCH_VALUES; n++) {
        sketch[n] = least[n] * 0x9e3779b1u >> 16; /* a least value's own top bits are zeros */
    }
}

/* recipe/references.py sets the same bits. */
size_t pass_filter(const u64 *hashes, size_t count, const u64 *filter, int bits, u64 *to) {
    const int shift = 64 - bits;
    size_t passed = 0;
    for (size_t n = 0; n < count && n < FETCHED_AHEAD; n++) {
        __builtin_prefetch(filter + (hashes[n] >> shift));
    }
    for (size_t n = 0; n < count; n++) {
        if (n + FETCHED_AHEAD < count) {
            __builtin_prefetch(filter + (hashes[n + FETCHED_AHEAD] >> shift));
        }
        const u64 hash = hashes[n];
        const u64 word = filter[hash >> shift];
        if (word >> (hash & 63) & word >> (hash >> 6 & 63) & word >> (hash >> 12 & 63) &
            word >> (hash >> 18 & 63) & 1) {
            to[passed++] = hash;
        }
    }
    return passed;
}
