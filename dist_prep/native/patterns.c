/* The pre-tokenizers' regular expressions, by hand. They run only on a unit that the cache lacks.
 *
 * Each gives the end of its match at a place, or that place if there is none. Text between
 * matches is a piece too. encoders/patterns.py has the expressions themselves.
 */
#include "native.h"

/* Right for ASCII letters, and turns no other byte into one. */
INLINE int lowered(int byte) {
    return byte >= 'A' ? byte | 32 : byte;
}

typedef struct {
    Kernel *k;
    const Step *step;
    const u8 *end;
    int at_end;
} Text;

/* The class of the character at `*at`, which it moves past; 0 at the end. */
INLINE u32 take(const Text *t, const u8 **at) {
    return *at < t->end ? class_of(t->k, take_utf8(at)) : 0;
}

INLINE u32 class_at(const Text *t, const u8 *at) {
    return take(t, &at);
}

/* Up to `most` characters that have one of `bits`; or, without `having`, none of them. */
INLINE const u8 *run(const Text *t, const u8 *at, u32 bits, int having, size_t most) {
    for (const u8 *next = at; most-- && at < t->end && ((take(t, &next) & bits) != 0) == having;) {
        at = next;
    }
    return at;
}

INLINE int is_newline(const Text *t, const u8 *at) {
    return at < t->end && (*at == '\n' || *at == '\r');
}

static const u8 *contraction(const Text *t, const u8 *at, int any_case) {
    if (t->end - at < 2 || *at != '\'') {
        return at;
    }
    const u8 *next = at + 1;
    if (any_case && take(t, &next) & FOLDS_TO_S) {
        return next;
    }
    int a = any_case ? lowered(at[1]) : at[1];
    int b = t->end - at > 2 ? at[2] : 0;
    if (any_case) {
        b = lowered(b);
    }
    if (a == 's' || a == 't' || a == 'm' || a == 'd') {
        return at + 2;
    }
    return ((a == 'r' || a == 'v') && b == 'e') || (a == 'l' && b == 'l') ? at + 3 : at;
}

/* \s*[\r\n]+ if `lines`, and then \s+(?!\S)|\s+ */
static const u8 *spaces(const Text *t, const u8 *start, int lines) {
    const u8 *at = start;
    const u8 *last = start;
    const u8 *after_newline = NULL;
    for (const u8 *next = at; take(t, &next) & SPACE; last = at, at = next) {
        after_newline = is_newline(t, at) ? next : after_newline;
    }
    if (at == t->end && t->at_end && t->step->options & TO_THE_END) {
        return at;
    }
    if (lines && after_newline) {
        return after_newline;
    }
    return at < t->end && last > start ? last : at;
}

/* An optional space, a run of marks, and any line ends (or slashes) after them. */
INLINE const u8 *marks(const Text *t, const u8 *start, u32 bits, int having, int slash) {
    const u8 *first = start + (*start == ' ');
    const u8 *at = run(t, first, bits, having, SIZE_MAX);
    if (at == first) {
        return start;
    }
    while (is_newline(t, at) || (slash && at < t->end && *at == '/')) {
        at++;
    }
    return at;
}

/* The place after the one character that may stand in front of a word, or NULL. */
INLINE const u8 *after_lead(const Text *t, const u8 *at, u32 never) {
    return is_newline(t, at) || take(t, &at) & never ? NULL : at;
}

INLINE const u8 *word(const Text *t, const u8 *start, u32 never_leads, u32 bits) {
    const u8 *first = after_lead(t, start, never_leads);
    return run(t, first && class_at(t, first) & bits ? first : start, bits, 1, SIZE_MAX);
}

static const u8 *gpt2(const Text *t, const u8 *start) {
    const u8 *at = contraction(t, start, 0);
    const u8 *first = start + (*start == ' ');
    if (at > start) {
        return at;
    }
    u32 class = class_at(t, first);
    u32 bits = class & (LETTER | NUMBER);
    if (!class || class & SPACE) {
        return spaces(t, start, 0);
    }
    return run(t, first, bits ? bits : LETTER | NUMBER | SPACE, bits != 0, SIZE_MAX);
}

static const u8 *cl100k(const Text *t, const u8 *start) {
    const u8 *at = contraction(t, start, 1);
    if (at == start) {
        at = word(t, start, LETTER | NUMBER, t->step->bits);
    }
    if (at == start) {
        at = run(t, start, NUMBER, 1, t->step->most);
    }
    if (at == start) {
        at = marks(t, start, SPACE | NUMBER | t->step->bits, 0, 0);
    }
    return at > start ? at : spaces(t, start, 1);
}

/* UPPER*LOWER+, where some characters are both; or NULL. */
static const u8 *ends_lower(const Text *t, const u8 *at) {
    const u8 *after_lower = NULL;
    const u8 *next = at;
    for (u32 class; (class = take(t, &next)) & UPPER; at = next) {
        after_lower = class & LOWER ? next : after_lower;
    }
    return class_at(t, at) & LOWER ? run(t, at, LOWER, 1, SIZE_MAX) : after_lower;
}

static const u8 *o200k(const Text *t, const u8 *start) {
    const u8 *first = after_lead(t, start, LETTER | NUMBER);
    const u8 *at = first ? ends_lower(t, first) : NULL;
    if (!at && !(at = ends_lower(t, start))) {
        at = word(t, start, LETTER | NUMBER, UPPER);
    }
    if (at > start) {
        return t->step->options & CONTRACTIONS ? contraction(t, at, 1) : at;
    }
    at = run(t, start, NUMBER, 1, t->step->most);
    if (at == start) {
        at = marks(t, start, SPACE | LETTER | NUMBER, 0, 1);
    }
    return at > start ? at : spaces(t, start, 1);
}

static const u8 *deepseek(const Text *t, const u8 *start) {
    const u8 *at = start + 1;
    if (*start < 0x80 && class_at(t, start) & SYMBOL) {
        while (at < t->end && (unsigned)((*at | 32) - 'a') < 26) {
            at++;
        }
        if (at > start + 1) {
            return at;
        }
    }
    at = word(t, start, LETTER | SYMBOL, LETTER | MARK);
    if (at == start) {
        at = marks(t, start, SYMBOL, 1, 0);
    }
    return at > start ? at : spaces(t, start, 1);
}

/* After ByteLevel, a step sees each byte as the Latin-1 character, or as a letter if unprintable.
 */
static const u8 *some_of(const Text *t, const u8 *start) {
    const Step *step = t->step;
    const u8 *at = start;
    const u8 *next = start;
    size_t count = 0;
    for (; count < step->most && at < t->end; count++, at = next) {
        u32 code = step->options & ON_BYTES ? *next++ : take_utf8(&next);
        if (step->options & ON_BYTES &&
            (code <= ' ' || (code >= 127 && code <= 160) || code == 173)) {
            break;
        }
        if (!(class_of(t->k, code) & step->bits)) {
            break;
        }
    }
    return count < step->least ? start : at;
}

typedef u8 *(*Put)(Kernel *, const u8 *piece, size_t size, u8 *to);

static u8 *split(Kernel *k, Put put, size_t step, const u8 *text, const u8 *end, int at_end,
                 u8 *to) {
    static const u8 *(*const MATCH[])(const Text *, const u8 *) = {gpt2, cl100k, o200k, deepseek,
                                                                   some_of};
    if (text == end || !to) {
        return to;
    }
    if (step == k->step_count) {
        return put(k, text, end - text, to);
    }
    const Text t = {k, k->steps + step, end, at_end};
    const u8 *unmatched = text;
    while (text < end) {
        const u8 *stop = MATCH[t.step->kind](&t, text);
        if (stop > text) {
            to = split(k, put, step + 1, text, stop, 0,
                       split(k, put, step + 1, unmatched, text, 0, to));
            unmatched = text = stop;
        } else if (t.step->options & ON_BYTES) {
            text++;
        } else {
            take_utf8(&text);
        }
    }
    return split(k, put, step + 1, unmatched, end, 0, to);
}

u8 *split_and_encode(Kernel *k, const u8 *text, size_t size, int at_end, u8 *to) {
    return split(k, encode_piece, 0, text, text + size, at_end, to);
}

static u8 *put_size(Kernel *k, const u8 *piece, size_t size, u8 *to) {
    return *to = size, to + 1;
}

size_t split_sizes(Kernel *k, const u8 *text, size_t size, u8 *sizes) {
    return split(k, put_size, 0, text, text + size, 0, sizes) - sizes;
}
