/* The normalizers of Unigram and WordPiece models. They also give each word its space in front.
 *
 * SentencePiece brings its rules as a trie, in which the longest match counts. A tokenizer.json's
 * are for single characters, and Python asks the library for them: see encoders/character_rules.py.
 */
#include "native.h"

typedef struct {
    const u8 *text; /* NULL leaves the whole text to the library */
    size_t size;
    size_t taken; /* the bytes that it replaces */
} Replacement;

/* The fields of a unit in the double array. */
INLINE u32 offset_in(u32 unit) {
    return unit >> 10 << ((unit & 1 << 9) >> 6);
}

INLINE int has_label(u32 unit, u8 byte) {
    return (unit & (1u << 31 | 0xff)) == byte;
}

INLINE int has_value(u32 unit) {
    return unit >> 8 & 1;
}

static Replacement by_map(const Normalizer *n, const u8 *text, const u8 *end, Replacement found) {
    size_t place = n->map_size ? offset_in(n->map[0]) : 0;
    for (const u8 *at = text; at < end; at++) {
        if ((place ^= *at) >= n->map_size || !has_label(n->map[place], *at)) {
            break;
        }
        const u32 unit = n->map[place];
        place ^= offset_in(unit);
        if (has_value(unit) && place < n->map_size) {
            const size_t start = n->map[place] & 0x7fffffff;
            if (start >= n->replacements_size) {
                return (Replacement){0};
            }
            const char *replacement = (const char *)n->replacements + start;
            const size_t size = strnlen(replacement, n->replacements_size - start);
            found = (Replacement){n->replacements + start, size, at + 1 - text};
        }
    }
    return found;
}

/* `before` is the size of the character before it. */
static Replacement replacement_at(Kernel *k, const u8 *text, const u8 *end, size_t before) {
    const Normalizer *n = &k->normalizer;
    const u8 *next = text;
    const u32 code = take_utf8(&next);
    const Replacement itself = {text, next - text, next - text};
    if (!n->by_classes) {
        return by_map(n, text, end, itself);
    }
    const u32 class = class_of(k, code), rule = class & ~JOINS;
    const u32 size = rule & ((1 << RULE_SHIFT) - 1);
    if (!rule || size == ASK_LIBRARY || (class & JOINS && before + itself.taken < LONG_GRAPHEME)) {
        return (Replacement){0};
    }
    assert(size == STAYS || (rule >> RULE_SHIFT) + size <= n->replacements_size);
    return size == STAYS
               ? itself
               : (Replacement){n->replacements + (rule >> RULE_SHIFT), size, itself.taken};
}

INLINE Replacement without_leading_spaces(Replacement found) {
    while (found.size && *found.text == ' ') {
        found.text++;
        found.size--;
    }
    return found;
}

/* Whether an ASCII character has the same short replacement before any other ASCII character. */
static int is_simple(Kernel *k, u8 byte, Replacement alone) {
    for (u8 pair[2] = {byte, 0}; pair[1] < 128 && alone.text; pair[1]++) {
        if (replacement_at(k, pair, pair + 2, 1).taken != 1) {
            return 0;
        }
    }
    return alone.text && alone.size && alone.size <= sizeof (AsciiRule){0}.text;
}

void normalizer_prepare(Kernel *k) {
    Normalizer *n = &k->normalizer;
    for (u8 byte = 0; byte < 128; byte++) {
        Replacement found = replacement_at(k, &byte, &byte + 1, 1);
        if (!is_simple(k, byte, found)) {
            n->ascii[0][byte].size = n->ascii[1][byte].size = UINT8_MAX;
            continue;
        }
        n->ends_in_space[byte] = n->spaces == COLLAPSES_SPACES && found.text[found.size - 1] == ' ';
        for (int after_space = 0; after_space < 2; after_space++) {
            found = after_space ? without_leading_spaces(found) : found;
            memcpy(n->ascii[after_space][byte].text, found.text, found.size);
            n->ascii[after_space][byte].size = found.size;
        }
    }
}

u8 *normalize(Kernel *k, const u8 *at, size_t size, u8 *to, const u8 *limit) {
    const Normalizer *n = &k->normalizer;
    const u8 *const end = at + size;
    u8 *const start = to;
    const int collapses = n->spaces == COLLAPSES_SPACES;
    int after_space = collapses;
    if (size && n->adds_space && to < limit) {
        *to++ = ' ';
    }
    for (size_t before = 1; at < end;) {
        if ((size_t)(limit - to) < (end - at) * sizeof(AsciiRule)) {
            return NULL;
        }
        for (; at + 1 < end && (at[0] | at[1]) < 0x80; at++) {
            const AsciiRule rule = n->ascii[after_space][*at];
            if (rule.size > sizeof rule.text) {
                break;
            }
            after_space = n->ends_in_space[*at];
            memcpy(to, &rule, sizeof rule);
            to += rule.size;
        }
        Replacement found = replacement_at(k, at, end, before);
        if (!found.text || (size_t)(limit - to) < found.size) {
            return NULL;
        }
        at += before = found.taken;
        found = after_space ? without_leading_spaces(found) : found;
        for (size_t i = 0; i < found.size; i++) {
            *to++ = found.text[i];
        }
        if (found.size) {
            after_space = collapses && to[-1] == ' ';
        }
    }
    /* SentencePiece takes its mark for a space here. */
    while (collapses && to > start) {
        const int is_mark = !n->by_classes && to - start >= 3 && !memcmp(to - 3, "\xe2\x96\x81", 3);
        if (to[-1] != ' ' && !is_mark) {
            break;
        }
        to -= is_mark ? 3 : 1;
    }
    return to;
}
