/* A text as a stream of words, for finding near-duplicates and leaks.
 *
 *   fold_text   leaves small letters, digits and any operators, with spaces for all else
 *   sum_words   gives the hashes of the text's first 0, 1, 2, ... words, which are called its sums;
 *               an operator is a word by itself
 *   find_runs   gives the hashes of the runs of words that a filter does not rule out
 *
 * recipe/word_table.py makes the tables. A change to any number here changes the stored sketches.
 */
#pragma once
#include "native.h"

/* An entry of a table is the character that stands for another, and these marks. 0 is none. */
enum {
    CODE = 0x1fffff,
    STARTS_WORD = 1 << 21,
    ENDS_WORD = 1 << 22,
    DOUBLED = 1 << 23,
    NEEDS_NFKC = 1 << 24,      /* the table is right only once the text has been normalized */
    MAY_JOIN_A_LINK = 1 << 25, /* the same, but only beside ASCII, since NFKC makes it ASCII too */
};

#define RUN_BASE 0x9e3779b97f4a7c15u /* a run's hash is a polynomial in this */

/* Room for the work on a text of up to `size` bytes. */
typedef struct {
    const u32 *table;
    u8 *folded; /* 2 x size + 2 x PADDING */
    u64 *sums;  /* size + 2 */
} Words;

int words_prepare(Words *, const u32 *table, size_t size); /* -1 if memory runs out */
void words_release(Words *);
/* The start and stop of each stretch of a text that needs NFKC. A stretch is beyond ASCII, but for
 * the character in front that it may join. Returns their count. */
size_t find_unstable(const u32 *table, const u8 *data, int64_t start, int64_t stop, int64_t *spans);
/* Folds a text into `folded`, and returns its size there. Links count as gaps. */
size_t fold_without_links(Words *, const u8 *text, size_t size);
/* Leaves one space between each two words, and none at the ends. Returns the new size. */
size_t with_single_spaces(u8 *folded, size_t size);

/* A filter knows every SAMPLE words in a row of the texts that are sought. A longer run has several
 * such samples, so a search need not try one at each word. */
#define SAMPLE 6
#define FILTER_BITS 4
void fill_filter(Filter, const u64 *samples, size_t count);

/* For each of `count` hashes, the start and the stop of its equals in a sorted table. */
void find_equals(const u64 *table, size_t size, const u64 *hashes, size_t count, int64_t *spans);

/* A hash's top bits pick a word of the filter, and its low bits pick FILTER_BITS bits there. */
INLINE u64 *word_of(Filter filter, u64 hash) {
    return filter.words + (hash >> __builtin_clzll(filter.count - 1));
}

INLINE int bit_of(u64 hash, int number) {
    return hash >> 6 * number & 63;
}

/* Two of the bits rule out most hashes. */
INLINE int passes(Filter filter, u64 hash) {
    _Static_assert(FILTER_BITS == 4, "two pairs");
    const u64 word = *word_of(filter, hash);
    if (LIKELY(!(word >> bit_of(hash, 0) & word >> bit_of(hash, 1) & 1))) {
        return 0;
    }
    return word >> bit_of(hash, 2) & word >> bit_of(hash, 3) & 1;
}

INLINE u64 weight_of(size_t words) {
    u64 weight = 1;
    while (words--) {
        weight *= RUN_BASE;
    }
    return weight;
}

/* The hash of the `length` words from a place among the sums. `weight` is weight_of(length). */
INLINE u64 run_hash(const u64 *sums, size_t length, u64 weight) {
    return sums[length] - sums[0] * weight;
}

INLINE int is_in_a_link(u8 byte) {
    return byte > ' ' && byte < 127 && byte != '"' && byte != '<' && byte != '>';
}

INLINE u8 *put_folded(u32 entry, u8 *to) {
    const u32 code = entry & CODE;
    if (entry & STARTS_WORD) {
        *to++ = ' ';
    }
    if (code >= 0x80) {
        const int more = 1 + (code >= 0x800) + (code >= 0x10000);
        *to++ = 0xff80 >> more | code >> 6 * more;
        for (int shift = 6 * (more - 1); shift >= 0; shift -= 6) {
            *to++ = 0x80 | (code >> shift & 63);
        }
    } else if (code) {
        *to++ = code;
    }
    if (entry & (DOUBLED | ENDS_WORD)) {
        *to++ = entry & DOUBLED ? code : ' ';
    }
    return to;
}

INLINE u64 word_hash(const u8 *word, size_t size) {
    static const u64 ONES_THEN_ZEROS[4] = {~0ull, ~0ull, 0, 0};
    u64 hash = 0;
    for (; !LIKELY(size <= 16); word += 16, size -= 16) {
        hash = fold(load64(word) ^ hash, load64(word + 8));
    }
    const u8 *mask = (const u8 *)ONES_THEN_ZEROS + 16 - size;
    return fold((load64(word) & load64(mask)) ^ hash, load64(word + 8) & load64(mask + 8));
}
