/* A hash table from a piece's bytes to its number, and the merges of two pieces into a third. */
#include "native.h"

#define HASHED ((u64)1 << 63)

/* Up to seven bytes are their own tag, with their count. A longer piece has its size and a hash. */
INLINE u64 tag_of(const u8 *text, size_t size) {
    if (size >= 8) {
        u64 hash = size;
        for (size_t at = 0; at + 8 < size; at += 8) {
            hash = fold(hash, load64(text + at));
        }
        return HASHED | size << 24 | fold(hash, load64(text + size - 8)) >> 40;
    }
    if (size >= 4) {
        return size << 56 | (u64)load32(text + size - 4) << 8 * (size - 4) | load32(text);
    }
    return size ? size << 56 | text[0] | text[size / 2] << 8 | text[size - 1] << 16 : 0;
}

INLINE u64 home_of(u64 tag) {
    return fold(tag, 0);
}

/* An empty slot has the tag 0. */
INLINE Slot *slot_for(const Vocabulary *v, const u8 *text, u64 tag) {
    for (u64 at = home_of(tag);; at++) {
        Slot *slot = v->slots + (at & v->mask);
        if (!slot->tag ||
            (slot->tag == tag &&
             (tag < HASHED || !memcmp(v->pieces.data + slot->start, text, (tag - HASHED) >> 24)))) {
            return slot;
        }
    }
}

u64 vocabulary_tag(const Vocabulary *v, const u8 *text, size_t size) {
    const u64 tag = tag_of(text, size);
    __builtin_prefetch(v->slots + (home_of(tag) & v->mask));
    return tag;
}

int64_t vocabulary_find(const Vocabulary *v, const u8 *text, u64 tag) {
    const Slot *slot = slot_for(v, text, tag);
    return slot->tag ? (int64_t)slot->id : -1;
}

size_t vocabulary_size(size_t count) {
    size_t slots = 16;
    while (slots <= 2 * count) {
        slots *= 2;
    }
    return slots * sizeof(Slot);
}

int vocabulary_build(Vocabulary *v, void *memory, Strings pieces, const u32 *ids) {
    const int64_t *bounds = pieces.bounds;
    *v = (Vocabulary){pieces, memory, vocabulary_size(pieces.count) / sizeof(Slot) - 1};
    if (!memory || bounds[pieces.count] >> 32) {
        return -1;
    }
    for (size_t n = 0; n < pieces.count; n++) {
        if (n + 8 < pieces.count) {
            vocabulary_tag(v, pieces.data + bounds[n + 8], bounds[n + 9] - bounds[n + 8]);
        }
        const u64 tag = tag_of(pieces.data + bounds[n], bounds[n + 1] - bounds[n]);
        *slot_for(v, pieces.data + bounds[n], tag) = (Slot){tag, ids ? ids[n] : n, bounds[n]};
    }
    return 0;
}

/* Each way to cut a piece into two others. The caller frees the result. */
Split *vocabulary_splits(const Vocabulary *v, size_t *count) {
    const Strings *pieces = &v->pieces;
    Split *rows = malloc(sizeof *rows * (pieces->bounds[pieces->count] + 1));
    Split *next = rows;
    for (size_t n = 0; rows && n < pieces->count; n++) {
        const u8 *text = pieces->data + pieces->bounds[n];
        const int64_t *following = pieces->bounds + (n + 1 < pieces->count ? n + 1 : n);
        for (int64_t at = following[0] + 1; at < following[1]; at++) {
            vocabulary_tag(v, pieces->data + at, following[1] - at);
            vocabulary_tag(v, pieces->data + following[0], at - following[0]);
        }
        for (size_t size = pieces->bounds[n + 1] - pieces->bounds[n], cut = 1; cut < size; cut++) {
            int64_t right = vocabulary_find(
                v, text + cut, tag_of(text + cut, size - cut)); /* the likelier to fail */
            int64_t left = right < 0 ? -1 : vocabulary_find(v, text, tag_of(text, cut));
            if (left >= 0) {
                *next++ = (Split){left, right, n};
            }
        }
    }
    *count = rows ? next - rows : 0;
    return rows;
}

/* The first byte from `at` on that is not a space between JSON's values. */
static const u8 *after_spaces(const u8 *at) {
    while (*at <= ' ') {
        at++;
    }
    return at;
}

/* One merge, as "a b" or as ["a", "b"]. Its halves go back to back to `text`. Returns NULL if it is
 * neither, and else its end. */
static const u8 *read_merge(const u8 *at, const u8 *end, u8 *text, size_t *cut, size_t *size) {
    u8 *to = text;
    if (*at == '"') {
        u8 *const space =
            (at = vector->read_string(at + 1, end, end, &to)) ? memchr(text, ' ', to - text) : NULL;
        if (!space || memchr(space + 1, ' ', to - space - 1)) {
            return NULL;
        }
        memmove(space, space + 1, to - space - 1);
        *cut = space - text;
        *size = to - text - 1;
        return at;
    }
    for (const char *before = "[,"; *before; before++) {
        *cut = to - text;
        if (*at != *before || *(at = after_spaces(at + 1)) != '"' ||
            !(at = vector->read_string(at + 1, end, end, &to))) {
            return NULL;
        }
        at = after_spaces(at);
    }
    *size = to - text;
    return *at == ']' ? at + 1 : NULL;
}

int64_t vocabulary_merges(const Vocabulary *v, const u8 *json, size_t size, u8 *text, Split *rows) {
    const u8 *at = after_spaces(json + 1);
    int64_t count = 0;
    for (size_t cut, length; *at != ']'; at = after_spaces(at + (*at == ','))) {
        if (!(at = read_merge(at, json + size, text, &cut, &length))) {
            return -1;
        }
        const u64 tags[] = {vocabulary_tag(v, text, cut),
                            vocabulary_tag(v, text + cut, length - cut),
                            vocabulary_tag(v, text, length)};
        const int64_t left = vocabulary_find(v, text, tags[0]);
        const int64_t right = vocabulary_find(v, text + cut, tags[1]);
        const int64_t whole = vocabulary_find(v, text, tags[2]);
        if (left < 0 || right < 0 || whole < 0) {
            return -1;
        }
        rows[count++] = (Split){left, right, whole};
        at = after_spaces(at);
    }
    return count;
}
