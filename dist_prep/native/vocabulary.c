/* A hash table from a piece's bytes to its number, and the pairs of pieces that spell a third. */
#include "native.h"

/* A slot holds a piece's number + 1, and above it some bits of its hash. */
#define NUMBER_MASK 0x3fffff

INLINE u64 hash_of(const u8 *text, size_t size) {
    u64 hash = size, word = 0;
    for (; size >= 8; text += 8, size -= 8) hash = fold(hash, (memcpy(&word, text, 8), word));
    for (word = 0; size--;) word = word << 8 | text[size];
    return fold(hash, word);
}

INLINE u32 *slot_for(const Vocabulary *v, const u8 *text, size_t size, u32 *tag) {
    u64 hash = hash_of(text, size);
    *tag = hash >> 32 & ~NUMBER_MASK;
    for (;; hash++) {
        u32 *slot = v->slots + (hash & v->mask);
        if (!*slot) return slot;
        if ((*slot & ~NUMBER_MASK) != *tag) continue;
        const int64_t *bounds = v->pieces.bounds + (*slot & NUMBER_MASK) - 1;
        if ((size_t)(bounds[1] - bounds[0]) == size && !memcmp(v->pieces.data + *bounds, text, size)) return slot;
    }
}

int vocabulary_build(Vocabulary *v, Strings pieces) {
    for (v->pieces = pieces, v->mask = 15; v->mask < 3 * pieces.count;) v->mask = 2 * v->mask + 1;
    if (pieces.count >= NUMBER_MASK || !(v->slots = calloc(v->mask + 1, sizeof *v->slots))) return -1;
    for (size_t n = 0; n < pieces.count; n++) {
        u32 tag, *slot = slot_for(v, pieces.data + pieces.bounds[n], pieces.bounds[n + 1] - pieces.bounds[n], &tag);
        *slot = tag | (n + 1);
    }
    return 0;
}

int64_t vocabulary_find(const Vocabulary *v, const u8 *text, size_t size) {
    u32 tag;
    return (int64_t)(*slot_for(v, text, size, &tag) & NUMBER_MASK) - 1;
}

/* Rows of (left, right, whole), as numbers of pieces. The caller frees them. */
u32 *vocabulary_splits(const Vocabulary *v, size_t *count) {
    const Strings *pieces = &v->pieces;
    u32 *rows = malloc(12 * (pieces->bounds[pieces->count] + 1)), *next = rows;
    for (size_t n = 0; rows && n < pieces->count; n++) {
        const u8 *text = pieces->data + pieces->bounds[n];
        for (size_t size = pieces->bounds[n + 1] - pieces->bounds[n], cut = 1; cut < size; cut++) {
            int64_t right = vocabulary_find(v, text + cut, size - cut); /* the likelier to fail */
            int64_t left = right < 0 ? -1 : vocabulary_find(v, text, cut);
            if (left >= 0) *next++ = left, *next++ = right, *next++ = n;
        }
    }
    *count = rows ? (next - rows) / 3 : 0;
    return rows;
}
