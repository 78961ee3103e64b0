/* Reading a JSON string. */

/* Each byte is held against the three before it. Zeros stand in beyond the text's two ends. */
TARGET static int NAMED(is_utf8)(const u8 *text, size_t size) {
    V wrong = {0};
    for (size_t done = 0; done <= size; done += SIZE) {
        const u8 *at = text + done;
        u8 padded[3 + SIZE];
        if (!LIKELY(done && size - done >= SIZE)) {
            const size_t before = done ? 3 : 0;
            const size_t rest = size - done < SIZE ? size - done : SIZE;
            memset(padded, 0, sizeof padded);
            memcpy(padded + 3 - before, at - before, before + rest);
            at = padded + 3;
        }
        const V here = NAMED(load)(at);
        const V third = NAMED(load)(at - 3);
        if (!NAMED(bits)((V)((here | third) > 0x7f))) {
            continue;
        }
        const V last = NAMED(load)(at - 1);
        wrong |= (V)(((last >= 0xc0) | (NAMED(load)(at - 2) >= 0xe0) | (third >= 0xf0)) ^
                     ((here & 0xc0) == 0x80));
        wrong |= (V)((here > 0xf4) | ((here & 0xfe) == 0xc0));
        /* Too long a form, a surrogate, or too high a code. */
        const V low = (V)(here < 0xa0);
        const V lower = (V)(here < 0x90);
        wrong |= ((V)(last == 0xe0) & low) | ((V)(last == 0xed) & ~low) |
                 ((V)(last == 0xf0) & lower) | ((V)(last == 0xf4) & ~lower);
    }
    return !NAMED(bits)(wrong);
}

TARGET static const u8 *NAMED(read_string)(const u8 *at, const u8 *end, const u8 *limit, u8 **out) {
    const u8 *start = at;
    u8 *to = *out;
    u8 unwanted[SIZE + 4];
    const int wanted = to != NULL;
    V seen = {0};
    for (;;) {
        V v = {0};
        if (LIKELY(limit - at >= SIZE)) {
            v = NAMED(load)(at);
        } else {
            memcpy(&v, at, limit - at);
        }
        to = wanted ? to : unwanted;
        memcpy(to, &v, SIZE);
        seen |= v;
        u32 stops = NAMED(bits)((V)((v == '"') | (v == '\\') | (v < 0x20)));
        if (!stops) {
            at += SIZE;
            to += SIZE;
            continue;
        }
        at += __builtin_ctz(stops);
        to += __builtin_ctz(stops);
        if (end - at < 2) {
            return NULL; /* a string is followed by something */
        }
        if (*at != '\\') {
            break;
        }
        if (LIKELY(*to = UNESCAPED[at[1]])) {
            at += 2;
            to++;
            continue;
        }
        int code = at[1] == 'u' ? take_escaped(&at, end) : -1;
        if (code < 0) {
            return NULL;
        }
        to = put_utf8(to, code);
    }
    if (*at != '"' || (NAMED(bits)((V)(seen > 0x7f)) && !NAMED(is_utf8)(start, at - start))) {
        return NULL;
    }
    *out = wanted ? to : NULL;
    return at + 1;
}
