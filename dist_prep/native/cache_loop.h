/* The one loop from units to tokens. A unit's line is fetched AHEAD units before it is needed. */

#define AHEAD 32

TARGET INLINE u8 *NAMED(emit_as)(int width, Kernel *k, const u8 *window, const Edge *edges,
                                 size_t count, int kind, u8 *to) {
    static const u8 WIDENED[32] = {0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 9, 10, 11, 0, 12, 13, 14, 0};
    typedef u32 Words __attribute__((vector_size(SIZE)));
    Cache *const cache = k->cache;
    const typeof(**cache->key_parts) *parts = cache->key_parts[kind == UNSPLIT];
    Key keys[AHEAD];
    Short *lines[AHEAD];
#define FETCH(n, slot)                                                                             \
    do {                                                                                           \
        size_t length = edges[(n) + 1] - edges[n];                                                 \
        length = length > 16 ? 16 : length;                                                        \
        Key key;                                                                                   \
        memcpy(&key, window + edges[n], 16);                                                       \
        keys[slot] = key = (key & parts[length].keep) | parts[length].add;                         \
        __builtin_prefetch(lines[slot] = line_of(cache, key));                                     \
    } while (0)
    for (size_t i = 0; i < count && i < AHEAD; i++) {
        FETCH(i, i);
    }
    for (size_t i = 0; i < count; i++) {
        const Key wanted = keys[i % AHEAD];
        Short *line = lines[i % AHEAD];
        if (LIKELY(i + AHEAD < count)) {
            FETCH(i + AHEAD, i % AHEAD);
        }
        if (!LIKELY(NAMED(same)(line->key, wanted))) {
            if (!NAMED(same)(line[1].key, wanted)) {
                if (!(to = leave_gap(k, window + edges[i], edges[i + 1] - edges[i], wanted, line,
                                     to))) {
                    return NULL;
                }
                continue;
            }
            Short second = line[1]; /* the entry that was used last goes in front */
            line[1] = line[0];
            line[0] = second;
        }
        const size_t size = line->size;
        if (width == 2) {
            memcpy(to, line->value, 16);
        }
        for (int at = 0; width == 4 && at < 20; at += SIZE) {
            Words ids = (Words)NAMED(lookup16)(line->value, NAMED(load)(WIDENED + at)) & 0xffffff;
            memcpy(to + at, &ids, SIZE);
        }
        to += size;
    }
    return to;
#undef FETCH
}

TARGET static u8 *NAMED(emit)(Kernel *k, const u8 *window, const Edge *edges, size_t count,
                              int kind, u8 *to) {
    return k->merges.width == 2 ? NAMED(emit_as)(2, k, window, edges, count, kind, to)
                                : NAMED(emit_as)(4, k, window, edges, count, kind, to);
}
