/* A hash table from a piece's bytes to its number, and the pairs of pieces that spell a third. */
#include "native.h"

INLINE u64 hash_of(const u8 *text, size_t size) {
    u64 hash = size, word = 0;
    for (; size >= 8; text += 8, size -= 8) hash = fold(hash, (memcpy(&word, text, 8), word));
    for (word = 0; size--;) word = word << 8 | text[size];
    return fold(hash, word);
}

/* An empty slot has the size 0. */
INLINE Slot *slot_for(const Vocabulary *v, const u8 *text, size_t size, u32 *tag) {
    u64 hash = hash_of(text, size);
    for (*tag = hash >> 32;; hash++) {
        Slot *slot = v->slots + (hash & v->mask);
        if (!slot->size || (slot->tag == *tag && slot->size == size && !memcmp(v->pieces.data + slot->start, text, size)))
            return slot;
    }
}

int vocabulary_build(Vocabulary *v, Strings pieces, const u32 *ids) {
    for (v->pieces = pieces, v->mask = 15; v->mask < 2 * pieces.count;) v->mask = 2 * v->mask + 1;
    if (pieces.bounds[pieces.count] >> 32 || !(v->slots = calloc(v->mask + 1, sizeof *v->slots))) return -1;
    for (size_t n = 0; n < pieces.count; n++) {
        u32 tag, start = pieces.bounds[n], size = pieces.bounds[n + 1] - start;
        Slot *slot = slot_for(v, pieces.data + start, size, &tag);
        *slot = (Slot){tag, ids ? ids[n] : n, start, size};
    }
    return 0;
}

int64_t vocabulary_find(const Vocabulary *v, const u8 *text, size_t size) {
    u32 tag;
    const Slot *slot = slot_for(v, text, size, &tag);
    return slot->size ? (int64_t)slot->id : -1;
}

void vocabulary_prefetch(const Vocabulary *v, const u8 *text, size_t size) {
    __builtin_prefetch(v->slots + (hash_of(text, size) & v->mask));
}

/* Rows of (left, right, whole), as numbers of pieces. The caller frees them. */
u32 *vocabulary_splits(const Vocabulary *v, size_t *count) {
    const Strings *pieces = &v->pieces;
    u32 *rows = malloc(12 * (pieces->bounds[pieces->count] + 1)), *next = rows;
    for (size_t n = 0; rows && n < pieces->count; n++) {
        const u8 *text = pieces->data + pieces->bounds[n];
        const int64_t *following = pieces->bounds + (n + 1 < pieces->count ? n + 1 : n);
        for (int64_t at = following[0] + 1; at < following[1]; at++) {
            vocabulary_prefetch(v, pieces->data + at, following[1] - at);
            vocabulary_prefetch(v, pieces->data + following[0], at - following[0]);
        }
        for (size_t size = pieces->bounds[n + 1] - pieces->bounds[n], cut = 1; cut < size; cut++) {
            int64_t right = vocabulary_find(v, text + cut, size - cut); /* the likelier to fail */
            int64_t left = right < 0 ? -1 : vocabulary_find(v, text, cut);
            if (left >= 0) *next++ = left, *next++ = right, *next++ = n;
        }
    }
    *count = rows ? (next - rows) / 3 : 0;
    return rows;
}
