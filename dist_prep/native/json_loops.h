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

/* Writes the bytes of `v` whose bits are set, with no branch. */
TARGET INLINE u8 *NAMED(put_chosen)(u8 *to, V v, u32 chosen) {
    u8 bytes[SIZE + 8];
    memcpy(bytes, &v, SIZE);
    for (int at = 0; at < SIZE; at += 8) {
        const u64 eight = NAMED(pick8)(load64(bytes + at), byte_places_of_bits[chosen >> at & 255]);
        memcpy(to, &eight, 8);
        to += __builtin_popcount(chosen >> at & 255);
    }
    return to;
}

/* Goes on for as long as whole blocks hold no escape but \n, \t and \". Code has one in each line,
 * and a branch on them would seldom be foreseen. The byte before `*from` starts no escape. */
TARGET INLINE void NAMED(read_blocks)(const u8 **from, const u8 *end, u8 **out, V *seen,
                                      int wanted) {
    const u8 *at = *from;
    u8 *to = *out;
    for (; end - at > SIZE; at += SIZE) {
        const V here = NAMED(load)(at);
        const V starts_escape = (V)(here == '\\');
        const V is_escaped = (V)(NAMED(load)(at - 1) == '\\');
        const V is_newline = is_escaped & (V)(here == 'n');
        const V is_tab = is_escaped & (V)(here == 't');
        const V is_known = is_newline | is_tab | (V)(here == '"');
        if (NAMED(bits)((is_escaped ^ is_known) | (V)(here < 0x20))) {
            break;
        }
        *seen |= here;
        if (wanted) {
            const V plain = here ^ (is_newline & ('n' ^ '\n')) ^ (is_tab & ('t' ^ '\t'));
            to = NAMED(put_chosen)(to, plain, ~NAMED(bits)(starts_escape));
        }
    }
    *from = at - (at[-1] == '\\');
    *out = to;
}

TARGET static const u8 *NAMED(read_string)(const u8 *at, const u8 *end, const u8 *limit, u8 **out) {
    const u8 *start = at;
    u8 *to = *out;
    u8 unwanted[SIZE + 4];
    const int wanted = to != NULL;
    V seen = {0};
    for (;;) {
        if (at[-1] != '\\') {
            NAMED(read_blocks)(&at, end, &to, &seen, wanted);
        }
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
        do { /* beyond Latin scripts, these come in long runs */
            const int code = at[1] == 'u' ? take_escaped(&at, end) : -1;
            if (code < 0) {
                return NULL;
            }
            to = put_utf8(wanted ? to : unwanted, code);
        } while (end - at > 1 && at[0] == '\\' && at[1] == 'u');
    }
    if (*at != '"' || (NAMED(bits)((V)(seen > 0x7f)) && !NAMED(is_utf8)(start, at - start))) {
        return NULL;
    }
    *out = wanted ? to : NULL;
    return at + 1;
}
