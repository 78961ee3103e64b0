/* Whether a merge can cross the edge between two characters beyond ASCII.
 *
 * There, nearly any two bytes stand together in some piece, but few two characters do. A hashed set
 * holds what pieces have on the two sides of such an edge: a whole character, or only the nearest
 * byte of one that the piece holds in part.
 */
#pragma once
#include "native.h"

#define SPANNED_BITS 21
#define BY_CHARACTERS 2 /* in `pair_cuts`: it depends on the characters around the two bytes */

INLINE u32 span_bit(u32 left, u32 right) {
    return ((u64)left << 32 | right) * 0x9e3779b97f4a7c15u >> (64 - SPANNED_BITS);
}

INLINE u32 char_before(const u8 *at, const u8 *start) {
    u32 bytes = 0;
    for (int n = 1; n <= 4 && at - n >= start && at[-n] >= 0x80; n++) {
        bytes = bytes << 8 | at[-n];
        if (at[-n] >= 0xc0) {
            return bytes;
        }
    }
    return at[-1];
}

INLINE u32 char_after(const u8 *at, const u8 *end) {
    u32 bytes = 0;
    u32 size = 2 + (*at >= 0xe0) + (*at >= 0xf0);
    for (u32 n = 0; n < size && at + size <= end; n++) {
        bytes = bytes << 8 | at[n];
    }
    return bytes ? bytes : *at;
}

INLINE void note_spans(Kernel *k, const Strings *pieces) {
    for (size_t n = 0; n < pieces->count; n++) {
        const u8 *start = pieces->data + pieces->bounds[n];
        const u8 *end = pieces->data + pieces->bounds[n + 1];
        for (const u8 *at = start + 1; at < end; at++) {
            if (*at < 0xc0 || at[-1] < 0x80) {
                continue;
            }
            u32 bit = span_bit(char_before(at, start), char_after(at, end));
            k->spanned[bit >> 3] |= 1 << (bit & 7);
        }
    }
}

INLINE int is_spanned(const Kernel *k, const u8 *at, const u8 *start, const u8 *end) {
    const u32 lefts[2] = {char_before(at, start), at[-1]};
    const u32 rights[2] = {char_after(at, end), *at};
    int found = 0;
    for (int i = 0; i < 4; i++) {
        u32 bit = span_bit(lefts[i & 1], rights[i >> 1]);
        found |= k->spanned[bit >> 3] >> (bit & 7);
    }
    return found & 1;
}
