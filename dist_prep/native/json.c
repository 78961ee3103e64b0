/* Takes some fields out of a line of JSON, and checks all the rest of it.
 *
 * It knows only strict, ordinary JSON. At anything else it says that it is not sure, and the line
 * goes to the full parser, which alone decides that a record is bad.
 */
#include "native.h"

#define DEEPEST 128
/* In place of a field's number: the record, a place where nothing is wanted, and a name with an
 * escape in it. */
enum { THE_RECORD = -1, NO_FIELD = -2, HIDDEN_NAME = -3 };

typedef struct {
    const Fields *fields;
    const u8 *end, *limit, *base;
    u8 *out;
    Found *found;
} Parser;

/* Moves `*at` past white space, and gives the byte there, or 0 at the end. */
INLINE int peek(const Parser *p, const u8 **at) {
    for (; *at < p->end; ++*at) {
        if (**at > ' ' || !(**at == ' ' || **at == '\n' || **at == '\r' || **at == '\t')) {
            return **at;
        }
    }
    return 0;
}

static const u8 *digits(const u8 *at, const u8 *end) {
    const u8 *start = at;
    while (at < end && (unsigned)(*at - '0') < 10) {
        at++;
    }
    return at > start ? at : NULL;
}

static const u8 *scalar(const u8 *at, const u8 *end) {
    if (end - at >= 4 && (!memcmp(at, "true", 4) || !memcmp(at, "null", 4))) {
        return at + 4;
    }
    if (end - at >= 5 && !memcmp(at, "false", 5)) {
        return at + 5;
    }
    if (*at == '-') {
        at++;
    }
    at = at < end && *at == '0' ? at + 1 : digits(at, end);
    if (at && at < end && *at == '.') {
        at = digits(at + 1, end);
    }
    if (at && end - at > 1 && (*at | 32) == 'e') {
        at = digits(at + 1 + (at[1] == '+' || at[1] == '-'), end);
    }
    return at;
}

/* The field of this name under `parent`. */
INLINE int field_named(const Fields *fields, int parent, const u8 *name, size_t size) {
    if (parent == NO_FIELD) {
        return NO_FIELD;
    }
    for (size_t i = 0; i < size; i++) {
        if (name[i] == '\\') {
            return HIDDEN_NAME;
        }
    }
    const int64_t *bounds = fields->names.bounds;
    for (size_t n = 0; n < fields->names.count; n++) {
        if (fields->parents[n] == parent && (size_t)(bounds[n + 1] - bounds[n]) == size &&
            !memcmp(fields->names.data + bounds[n], name, size)) {
            return n;
        }
    }
    return NO_FIELD;
}

static const u8 *value(Parser *p, const u8 *at, int field, int depth);

static const u8 *members(Parser *p, const u8 *at, int close, int parent, int depth) {
    if (depth > DEEPEST) {
        return NULL;
    }
    if (peek(p, &at) == close) {
        return at + 1;
    }
    for (;; at++) {
        int field = NO_FIELD;
        if (close == '}') {
            if (peek(p, &at) != '"') {
                return NULL;
            }
            const u8 *name = at + 1;
            u8 *nowhere = NULL;
            if (!(at = vector->read_string(name, p->end, p->limit, &nowhere))) {
                return NULL;
            }
            field = field_named(p->fields, parent, name, at - 1 - name);
            if (field == HIDDEN_NAME || (field >= 0 && p->found[field].kind != MISSING)) {
                return NULL;
            }
            if (peek(p, &at) != ':') {
                return NULL;
            }
            at++;
        }
        if (!(at = value(p, at, field, depth + 1))) {
            return NULL;
        }
        int next = peek(p, &at);
        if (next != ',') {
            return next == close ? at + 1 : NULL;
        }
    }
}

/* A wanted value that is no string is given as its JSON. */
static const u8 *value(Parser *p, const u8 *at, int field, int depth) {
    const int first = peek(p, &at);
    const int wanted = field >= 0 && p->fields->wanted[field];
    const u8 *start = at;
    u8 *from = p->out;
    u8 *to = wanted ? from : NULL;
    if (first == '"') {
        at = vector->read_string(at + 1, p->end, p->limit, &to);
    } else if (first == '{' || first == '[') {
        at = members(p, at + 1, first == '{' ? '}' : ']', field, depth);
    } else {
        at = first ? scalar(at, p->end) : NULL;
    }
    if (!at || field < 0) {
        return at;
    }
    if (wanted && first != '"') {
        if (from != p->out) {
            return NULL; /* a field inside it is wanted too, and may not fit twice */
        }
        to = (u8 *)memcpy(from, start, at - start) + (at - start);
    }
    p->out = wanted ? to : p->out;
    p->found[field].kind = first == '"' ? STRING : first == 'n' ? NULL_VALUE : OTHER;
    p->found[field].start = from - p->base;
    p->found[field].stop = (wanted ? to : from) - p->base;
    return at;
}

int extract(const Fields *fields, const u8 *line, const u8 *end, const u8 *limit, const u8 *base,
            u8 **out, Found *found) {
    Parser p = {fields, end, limit, base, *out, found};
    memset(found, 0, sizeof *found * fields->names.count);
    if (peek(&p, &line) != '{' || !(line = value(&p, line, THE_RECORD, 0))) {
        return 0;
    }
    peek(&p, &line);
    *out = line == end ? p.out : *out;
    return line == end;
}
