/* One text: its added tokens, the space in front of each stretch between them, and the cuts. */
#include "native.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

#define BY_CHARACTERS 2  /* in `pair_cuts`: it depends on the characters around the two bytes */
#define MERGED_AT_ONCE 24 /* a piece up to this long is not worth cutting further */

/* Beyond ASCII nearly any two bytes stand together in some piece, but few two characters do. A
 * hashed set holds what pieces have on the two sides of an edge between such characters: a whole
 * character, or only the nearest byte of one that the piece holds in part. */
INLINE u32 span_bit(u32 left, u32 right) { return ((u64)left << 32 | right) * 0x9e3779b97f4a7c15u >> (64 - SPANNED_BITS); }

INLINE u32 char_before(const u8 *at, const u8 *start) {
    u32 bytes = 0;
    for (int n = 1; n <= 4 && at - n >= start && at[-n] >= 0x80; n++)
        if (bytes = bytes << 8 | at[-n], at[-n] >= 0xc0) return bytes;
    return at[-1];
}

INLINE u32 char_after(const u8 *at, const u8 *end) {
    u32 bytes = 0, size = 2 + (*at >= 0xe0) + (*at >= 0xf0);
    for (u32 n = 0; n < size && at + size <= end; n++) bytes = bytes << 8 | at[n];
    return bytes ? bytes : *at;
}

void note_spans(Kernel *k, const Strings *pieces) {
    for (size_t n = 0; n < pieces->count; n++) {
        const u8 *start = pieces->data + pieces->bounds[n], *end = pieces->data + pieces->bounds[n + 1];
        for (const u8 *at = start + 1; at < end; at++) {
            if (*at < 0xc0 || at[-1] < 0x80) continue;
            u32 bit = span_bit(char_before(at, start), char_after(at, end));
            k->spanned[bit >> 3] |= 1 << (bit & 7);
        }
    }
}

INLINE int is_spanned(const Kernel *k, const u8 *at, const u8 *start, const u8 *end) {
    const u32 lefts[2] = {char_before(at, start), at[-1]}, rights[2] = {char_after(at, end), *at};
    int found = 0;
    for (int i = 0; i < 4; i++) {
        u32 bit = span_bit(lefts[i & 1], rights[i >> 1]);
        found |= k->spanned[bit >> 3] >> (bit & 7);
    }
    return found & 1;
}

/* A piece is cut wherever two bytes stand together in no entry of the vocabulary. */
u8 *encode_piece(Kernel *k, const u8 *text, size_t size, u8 *to) {
    int64_t whole = k->whole.slots ? vocabulary_find(&k->whole, text, size) : -1;
    if (whole >= 0) return put_token(to, whole, k->merges.width);
    if (size <= MERGED_AT_ONCE && k->step_count && text[size - 1] < 0x80) return merge(&k->merges, text, size, to);
    const u8 *cuts = k->pair_cuts;
    size_t edges[WINDOW + 2];
    edges[0] = 0;
    for (size_t at = 0; to && at < size;) {
        size_t stop = size - 1 - at > WINDOW ? at + WINDOW : size - 1, count = 0;
#pragma GCC unroll 8
        for (; at < stop; at++) {
            uint16_t two;
            memcpy(&two, text + at, 2);
            u8 cut = cuts[two];
            if (!LIKELY(cut != BY_CHARACTERS)) cut = !is_spanned(k, text + at + 1, text, text + size);
            edges[count + 1] = at + 1;
            count += cut;
        }
        if (at == size - 1) edges[++count] = ++at;
        to = emit(k, text, edges, count, MERGEABLE, to);
        edges[0] = edges[count];
    }
    return to;
}

static u8 *encode_stretch(Kernel *k, const u8 *text, size_t size, u8 *to) {
    if (!k->step_count) return encode_piece(k, text, size, to);
    size_t edges[WINDOW + 32];
    edges[0] = 0;
    for (size_t from = 1; to && from < size; from += WINDOW) {
        size_t stop = size - from > WINDOW ? from + WINDOW : size;
        size_t count = vector->find_cuts(k, text, from, stop, size, edges + 1);
        to = emit(k, text, edges, count, UNSPLIT, to);
        edges[0] = edges[count];
    }
    /* The last unit is not cached, since a pattern may treat the end of a text apart. */
    return to ? split_and_encode(k, text + edges[0], size - edges[0], 1, to) : NULL;
}

/* Without byte fallback, a run of unknown characters is one token. */
static u8 *fuse_unknowns(const Merges *m, u8 *from, const u8 *end) {
    u8 unknown[4], *to = from;
    put_token(unknown, m->unknown, m->width);
    for (int after_unknown = 0; from < end; from += m->width) {
        int is_unknown = m->width == 2 ? !memcmp(from, unknown, 2) : !memcmp(from, unknown, 4);
        if (!(is_unknown && after_unknown)) to = (u8 *)memmove(to, from, m->width) + m->width;
        after_unknown = is_unknown;
    }
    return to;
}

/* ---- Added tokens ---- */

void literals_prepare(Literals *set) {
    const Strings *texts = &set->texts;
    for (size_t n = 0; n < texts->count; n++) {
        const u8 *text = texts->data + texts->bounds[n];
        set->only_first = !n || set->only_first == *text ? *text : -1;
        for (int second = 0; second < 256; second++)
            if (texts->bounds[n + 1] - texts->bounds[n] == 1 || second == text[1])
                set->opens[*text << 5 | second >> 3] |= 1 << (second & 7);
    }
}

/* The longest literal that starts at `at`, or -1. Those with a common start are neighbours. */
static int64_t longest_at(const Strings *texts, const u8 *at, const u8 *end) {
    int64_t found = -1;
    size_t range[2] = {0, texts->count};
    for (int64_t depth = 0; depth < end - at && range[0] < range[1]; depth++) {
        for (int side = 0; side < 2; side++) {
            size_t low = range[0], high = range[1];
            while (low < high) {
                size_t middle = (low + high) / 2;
                if (texts->data[texts->bounds[middle] + depth] < at[depth] + side) low = middle + 1;
                else high = middle;
            }
            range[side] = low;
        }
        if (range[0] < range[1] && texts->bounds[range[0] + 1] - texts->bounds[range[0]] == depth + 1)
            found = range[0]++;
    }
    return found;
}

/* Where the next literal starts, or `end`. Also gives where it stops, and its id. */
static const u8 *next_literal(const Literals *set, const u8 *at, const u8 *end,
                              const u8 **stop, int32_t *id) {
    for (; set->texts.count && at < end; at++) {
        if (set->only_first >= 0 && !(at = memchr(at, set->only_first, end - at))) break;
        while (at + 1 < end && !(set->opens[*at << 5 | at[1] >> 3] >> (at[1] & 7) & 1)) at++;
        int64_t found = longest_at(&set->texts, at, end);
        if (found < 0) continue;
        *stop = at + (set->texts.bounds[found + 1] - set->texts.bounds[found]);
        *id = set->ids[found];
        if (*id != AS_TEXT) return at;
        at = *stop - 1;
    }
    return *stop = end;
}

/* A copy with room around it for whole-block reads, and for a space in front. */
static u8 *copy_of(Kernel *k, const u8 *text, size_t *size) {
    size_t needed = 1 + *size + PADDING;
    ASAN_UNPOISON_MEMORY_REGION(k->scratch, k->scratch_size);
    if (needed > k->scratch_size) {
        free(k->scratch);
        k->scratch_size = (k->scratch = malloc(needed + 65536)) ? needed + 65536 : 0;
        if (!k->scratch) return NULL;
    }
    ASAN_POISON_MEMORY_REGION(k->scratch + needed, k->scratch_size - needed);
    u8 *to = k->scratch + 1;
    const u8 *end = text + *size;
    for (const u8 *at = text; k->merges.char_ids && (at = memchr(at, 0xe2, end - at)); at += 3)
        if (at[1] == 0x96 && at[2] == 0x81) {
            to = (u8 *)memcpy(to, text, at - text) + (at - text);
            *to++ = ' ', text = at + 3;
        }
    to = (u8 *)memcpy(to, text, end - text) + (end - text);
    memset(to, 0, PADDING);
    *size = to - (k->scratch + 1);
    return k->scratch + 1;
}

static u8 *encode_normalized(Kernel *k, Call *call, const u8 *raw, size_t size, int first, u8 *to) {
    u8 *text = copy_of(k, raw, &size);
    if (!text) return NULL;
    const u8 *end = text + size, *stop;
    if (k->prefix == PREFIX_ALWAYS || (*text != ' ' && (k->prefix == PREFIX_UNLESS_SPACE || (k->prefix == PREFIX_FIRST && first))))
        *--text = ' ';
    int32_t id = 0;
    for (const u8 *at = text; at < end; at = stop) {
        const u8 *literal = next_literal(k->literals + 1, at, end, &stop, &id);
        u8 *start = to;
        if (literal > at && !(to = encode_stretch(k, at, literal - at, to))) return NULL;
        if (!k->merges.byte_ids) to = fuse_unknowns(&k->merges, start, to);
        if (literal < end && !(call->gave_up |= id == GIVE_UP)) to = put_token(to, id, k->merges.width);
    }
    return to;
}

u8 *encode_text(Kernel *k, Call *call, const u8 *text, size_t size, u8 *to) {
    const u8 *end = text + size, *stop;
    int32_t id = 0;
    call->gave_up = 0;
    for (const u8 *at = text; at < end && !call->gave_up; at = stop) {
        const u8 *literal = next_literal(k->literals, at, end, &stop, &id);
        if (literal > at && !(to = encode_normalized(k, call, at, literal - at, at == text, to))) return NULL;
        if (literal < end && !(call->gave_up |= id == GIVE_UP)) to = put_token(to, id, k->merges.width);
    }
    return to;
}
