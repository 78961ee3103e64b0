/* The vector that a fastText classifier gives a text: the mean of the rows of its words, of their
 * subwords, and of its runs of words. recipe/quality/fasttext_model.py reads the model.
 *
 * A word's subwords cost most, so each word's summed rows are cached. A sum is made in the same way
 * whether it is cached or not, so a vector never depends on what the cache held.
 */
#pragma once
#include "native.h"

#define CACHED_WORD 24 /* bytes at most */

typedef struct {
    u64 word[CACHED_WORD / 8]; /* with zeros after it; all zeros if the slot is free */
    u32 hash, rows;
    float sum[]; /* `width` numbers */
} CachedWord;

typedef struct {
    int64_t width, words, buckets, longest_run, least_subword, most_subword;
    Strings entries;      /* the words, and then the labels */
    const int32_t *index; /* from `index_entries` */
    size_t index_size;
    const float *rows; /* those of the words, and then those of the buckets */
    const int32_t
        *pruned_to;    /* for each bucket, its row after the words' or -1; NULL if unpruned */
    const u8 *is_kept; /* the same as a bit for each bucket, which is quicker to read */
    u8 *cache;
    size_t cache_slots; /* a power of two */
} FastText;

INLINE size_t slot_size(const FastText *m) {
    return (sizeof(CachedWord) + m->width * sizeof(float) + 31) / 32 * 32;
}

/* Fills a table, whose size is a power of two above their count, with the entries' numbers. */
void index_entries(const Strings *entries, int32_t *index, size_t size);
/* Returns -1 if memory runs out. */
int text_vector(const FastText *, const u8 *text, size_t size, double *mean);
