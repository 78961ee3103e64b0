/* One text: its added tokens, the space in front of each stretch between them, and the cuts. */
#include "cache.h"
#include "spans.h"
#include "trie.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

/* The tokens of the text at `*unit`. Under a pattern, it is moved to the last unit, which is left.
 */
static u8 *encode_units(Kernel *k, const u8 **unit, size_t size, int kind, u8 *to) {
    const u8 *text = *unit;
    Edge edges[MOST_EDGES];
    for (size_t from = 1; to && from <= size; from += WINDOW) {
        const size_t stop = size - from >= WINDOW ? from + WINDOW : size;
        size_t count = (kind == UNSPLIT ? vector->pattern_cuts
                                        : vector->pair_cuts)(k, text, from, stop, size, edges + 1);
        if (kind == MERGEABLE && from + WINDOW > size) {
            edges[++count] = size - from;
        }
        assert(count + AHEAD < MOST_EDGES);
        if (!count) {
            continue;
        }
        const u8 *window = text + from;
        const int far = window - *unit >= FEW; /* too far back for an Edge, perhaps */
        if (far) {
            to = encode_long(k, *unit, window + edges[1] - *unit, kind, to);
        } else {
            edges[0] = *unit - window;
        }
        to = to ? vector->emit(k, window, edges + far, count - far, kind, to) : NULL;
        *unit = window + edges[count];
    }
    return to;
}

/* A piece is cut wherever two bytes stand together in no entry of the vocabulary. */
u8 *encode_piece(Kernel *k, const u8 *text, size_t size, u8 *to) {
    int64_t whole = k->whole.slots
                        ? vocabulary_find(&k->whole, text, vocabulary_tag(&k->whole, text, size))
                        : -1;
    return whole >= 0 ? put_token(to, whole, k->merges.width)
                      : encode_units(k, &text, size, MERGEABLE, to);
}

static u8 *encode_stretch(Kernel *k, const u8 *text, size_t size, u8 *to) {
    if (!k->step_count) {
        return encode_piece(k, text, size, to);
    }
    const u8 *last = text;
    to = encode_units(k, &last, size, UNSPLIT, to);
    /* The last unit is not looked up whole, since a pattern may treat the end of a text apart. */
    return to ? split_and_encode(k, last, text + size - last, 1, to) : NULL;
}

/* Without byte fallback, a run of unknown characters is one token. */
static u8 *fuse_unknowns(const Merges *m, u8 *from, const u8 *end) {
    const int width = m->width;
    const u32 unknown = m->unknown;
    u8 *to = from;
    for (u32 before = NO_SYMBOL, id; from < end; from += width, before = id) {
        id = token_at(from, 0, width);
        if (LIKELY(id != unknown || before != unknown)) {
            to = put_token(to, id, width);
        }
    }
    return to;
}

/* ---- Added tokens ---- */

static void literals_prepare(Literals *set) {
    const Strings *texts = &set->texts;
    for (size_t n = 0; n < texts->count; n++) {
        const u8 *text = texts->data + texts->bounds[n];
        set->only_first = !n || set->only_first == *text ? *text : -1;
        for (int second = 0; second < 256; second++) {
            if (texts->bounds[n + 1] - texts->bounds[n] == 1 || second == text[1]) {
                set->opens[*text << 5 | second >> 3] |= 1 << (second & 7);
            }
        }
    }
}

/* The longest literal that starts at `at`, or -1. Those with a common start are neighbours. */
static int64_t longest_at(const Strings *texts, const u8 *at, const u8 *end) {
    int64_t found = -1;
    size_t range[2] = {0, texts->count};
    for (int64_t depth = 0; depth < end - at && range[0] < range[1]; depth++) {
        for (int side = 0; side < 2; side++) {
            size_t low = range[0];
            size_t high = range[1];
            while (low < high) {
                size_t middle = (low + high) / 2;
                if (texts->data[texts->bounds[middle] + depth] < at[depth] + side) {
                    low = middle + 1;
                } else {
                    high = middle;
                }
            }
            range[side] = low;
        }
        if (range[0] < range[1] &&
            texts->bounds[range[0] + 1] - texts->bounds[range[0]] == depth + 1) {
            found = range[0]++;
        }
    }
    return found;
}

/* Where the next literal starts, or `end`. Also gives where it stops, and its id. */
static const u8 *next_literal(const Literals *set, const u8 *at, const u8 *end, const u8 **stop,
                              int32_t *id) {
    for (; set->texts.count && at < end; at++) {
        if (set->only_first >= 0 && !(at = memchr(at, set->only_first, end - at))) {
            break;
        }
        while (at + 1 < end && !(set->opens[*at << 5 | at[1] >> 3] >> (at[1] & 7) & 1)) {
            at++;
        }
        int64_t found = longest_at(&set->texts, at, end);
        if (found < 0) {
            continue;
        }
        *stop = at + (set->texts.bounds[found + 1] - set->texts.bounds[found]);
        *id = set->ids[found];
        if (*id != AS_TEXT) {
            return at;
        }
        at = *stop - 1;
    }
    return *stop = end;
}

int has_literal(const Literals *set, const u8 *text, size_t size) {
    const u8 *stop;
    int32_t id;
    return next_literal(set, text, text + size, &stop, &id) < text + size;
}

/* A copy with room around it for whole-block reads, and for a space in front. */
static u8 *copy_of(Kernel *k, const u8 *text, size_t *size) {
    size_t needed = 1 + *size + PADDING;
    ASAN_UNPOISON_MEMORY_REGION(k->scratch, k->scratch_size);
    if (needed > k->scratch_size) {
        free(k->scratch);
        k->scratch_size = (k->scratch = malloc(needed + 65536)) ? needed + 65536 : 0;
        if (!k->scratch) {
            return NULL;
        }
    }
    ASAN_POISON_MEMORY_REGION(k->scratch + needed, k->scratch_size - needed);
    u8 *to = k->scratch + 1;
    const u8 *end = text + *size;
    for (const u8 *at = text; k->merges.char_ids && (at = memchr(at, 0xe2, end - at)); at += 3) {
        if (at[1] == 0x96 && at[2] == 0x81) {
            to = (u8 *)memcpy(to, text, at - text) + (at - text);
            *to++ = ' ';
            text = at + 3;
        }
    }
    to = (u8 *)memcpy(to, text, end - text) + (end - text);
    memset(to, 0, PADDING);
    *size = to - (k->scratch + 1);
    return k->scratch + 1;
}

static u8 *encode_normalized(Kernel *k, int *gave_up, const u8 *raw, size_t size, int first,
                             u8 *to) {
    u8 *text = copy_of(k, raw, &size);
    if (!text) {
        return NULL;
    }
    const u8 *end = text + size;
    const u8 *stop;
    if (k->prefix == PREFIX_ALWAYS || (*text != ' ' && (k->prefix == PREFIX_UNLESS_SPACE ||
                                                        (k->prefix == PREFIX_FIRST && first)))) {
        *--text = ' ';
    }
    int32_t id = 0;
    for (const u8 *at = text; at < end; at = stop) {
        const u8 *literal = next_literal(k->literals + NORMALIZED, at, end, &stop, &id);
        u8 *start = to;
        if (literal > at && !(to = encode_stretch(k, at, literal - at, to))) {
            return NULL;
        }
        if (k->model == BPE && !k->merges.byte_ids) {
            to = fuse_unknowns(&k->merges, start, settle(k, to));
        }
        if (literal < end && !(*gave_up |= id == GIVE_UP)) {
            to = put_token(to, id, k->merges.width);
        }
    }
    return to;
}

static u8 *encode_text(Kernel *k, int *gave_up, const u8 *text, size_t size, u8 *to) {
    const u8 *end = text + size;
    const u8 *stop;
    int32_t id = 0;
    for (const u8 *at = text; at < end && !*gave_up; at = stop) {
        const u8 *literal = next_literal(k->literals + RAW, at, end, &stop, &id);
        if (literal > at &&
            !(to = encode_normalized(k, gave_up, at, literal - at, at == text, to))) {
            return NULL;
        }
        if (literal < end && !(*gave_up |= id == GIVE_UP)) {
            to = put_token(to, id, k->merges.width);
        }
    }
    return to;
}

static u8 *encode_each(Kernel *k, const u8 *data, const int64_t *starts, const int64_t *stops,
                       size_t count, int64_t *lengths, u8 *to) {
    Cache *c = k->cache;
    c->miss_count = c->gap_count = 0; /* a call that failed may have left some */
    for (size_t i = 0; i < count; i++) {
        int gave_up = 0;
        lengths[i] = c->opened = 0;
        c->size = lengths + i;
        u8 *end = encode_text(k, &gave_up, data + starts[i], stops[i] - starts[i], to);
        if (!end) {
            return NULL;
        }
        lengths[i] += end - to - c->opened;
        to = end;
        if (gave_up) {
            to = settle(k, end);
            to -= lengths[i]; /* takes the text's tokens back */
            lengths[i] = LEFT_TO_LIBRARY;
        }
    }
    to = settle(k, to);
    for (size_t i = 0; i < count; i++) {
        if (lengths[i] != LEFT_TO_LIBRARY) {
            lengths[i] /= k->merges.width;
        }
    }
    return to;
}

/* Unigram's first tokens go to the second half of the room, and are replayed into the first. */
u8 *encode_texts(Kernel *k, const u8 *data, const int64_t *starts, const int64_t *stops,
                 size_t count, int64_t *lengths, u8 *to, size_t room) {
    const Merges *m = &k->merges;
    if (!is_unigram(k)) {
        return encode_each(k, data, starts, stops, count, lengths, to);
    }
    u8 *first = to + room / 2;
    if (!encode_each(k, data, starts, stops, count, lengths, first)) {
        return NULL;
    }
    for (size_t i = 0; i < count; i++) {
        if (lengths[i] == LEFT_TO_LIBRARY) {
            continue;
        }
        u8 *end = unigram_replay(k, first, lengths[i], to);
        if (!end) {
            return NULL;
        }
        end = m->byte_ids ? end : fuse_unknowns(m, to, end);
        first += lengths[i] * m->width;
        lengths[i] = (end - to) / m->width;
        to = end;
    }
    return to;
}

size_t kernel_size(Kernel *k, u32 merge_count) {
    const size_t for_merges =
        vocabulary_size(k->whole.pieces.count) + merges_size(&k->merges, merge_count);
    return sizeof(Cache) + (1 << SPANNED_BITS) / 8 +
           (k->model == BPE ? for_merges : sizeof(Node) << trie_bits(&k->whole.pieces));
}

int kernel_prepare(Kernel *k, u8 *memory, const MergeRow *merge_rows, u32 merge_count,
                   const u32 *whole_ids) {
    cache_prepare(k->cache = (Cache *)memory);
    literals_prepare(k->literals + RAW);
    literals_prepare(k->literals + NORMALIZED);
    k->spanned = memory + sizeof(Cache);
    note_spans(k, &k->whole.pieces);
    memory = k->spanned + (1 << SPANNED_BITS) / 8;
    if (k->model != BPE) {
        normalizer_prepare(k);
        return trie_build(&k->trie, memory, &k->whole.pieces, whole_ids);
    }
    if (whole_ids && vocabulary_build(&k->whole, memory, k->whole.pieces, whole_ids)) {
        return -1;
    }
    memory += whole_ids ? vocabulary_size(k->whole.pieces.count) : 0;
    return merges_build(&k->merges, memory, merge_rows, merge_count);
}
