/* BPE over characters, as SentencePiece does it. Python builds the tables: see kernel.py.
 *
 * No merge can cross two adjacent bytes that stand together in no piece, so the text is cut at
 * every such place. The units between cuts are short and repeat: they are looked up in two
 * fixed-size caches, and only a miss runs the merge loop. U+2581 is held as a plain space.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#endif

#define INLINE static inline __attribute__((always_inline))
#define LIKELY(x) __builtin_expect(!!(x), 1)

#define SPACE_MARK 0x2581
#define CODE_POINTS 0x110000
#define SYMBOL_BITS 21
#define RANK_BITS 22
#define NO_MERGE 0x3fffff /* the rank of a pair that never merges */
#define WINDOW 512        /* bytes cut, hashed and prefetched at a time */
#define PADDING 128       /* keys and tokens are copied in whole blocks, past their ends */
#define FEW 64            /* up to this many symbols, a linear search beats a heap */
#define SHORT_BITS 19     /* 2^19 lines of two entries: 32 MB */
#define LONG_BITS 17      /* 2^17 entries: 16 MB */
#define HUGE_PAGE (2 << 20)

/* The last byte of a key is its length, and the last byte of a value is its size in bytes. */
typedef struct { uint64_t key[2]; uint8_t value[16]; } Short;
typedef struct { uint64_t key[8]; uint8_t value[64]; } Long;
typedef struct { uint8_t *data; size_t capacity; } Buffer;

typedef struct {
    PyObject_HEAD
    uint32_t vocab_size; /* a character with no id is the symbol vocab_size + its code */
    uint32_t unknown;
    int width;           /* bytes per token */
    int byte_fallback;
    uint32_t byte_ids[256];
    uint32_t *char_ids;  /* id + 1, by code point */
    /* A perfect hash of the pairs, kept small because misses spend their time waiting for it.
     * A pair's bucket gives the shift that moves it to its own slot. */
    uint16_t *shifts;
    uint64_t *pairs;     /* by slot: left, right, rank */
    uint32_t *results;   /* by slot: what the pair merges to */
    uint64_t buckets, slots;
    uint64_t merge_seed;
    PyObject *frozen;    /* by first byte, a tuple of (text, id) that never merge, longest first */
    uint8_t has_frozen[256];
    uint8_t cuts[65536]; /* by two adjacent bytes, loaded as one native uint16 */
    uint64_t masks[16][2], lengths[16];
    void *mapping;
    size_t mapping_size;
    Short *shorts;
    Long *longs;
    Buffer text, out;
} Kernel;

/* Under AddressSanitizer the slack is poisoned, so that using more than was asked for shows. */
static int reserve(Buffer *buffer, size_t size) {
    ASAN_UNPOISON_MEMORY_REGION(buffer->data, buffer->capacity);
    if (size > buffer->capacity) {
        uint8_t *data = realloc(buffer->data, size + size / 4);
        if (!data) return -1;
        buffer->data = data;
        buffer->capacity = size + size / 4;
    }
    ASAN_POISON_MEMORY_REGION(buffer->data + size, buffer->capacity - size);
    return 0;
}

INLINE uint8_t *put_utf8(uint8_t *to, uint32_t code) {
    if (code < 0x80) {
        *to++ = code;
        return to;
    }
    if (code < 0x800) {
        *to++ = 0xc0 | code >> 6;
    } else {
        if (code < 0x10000) {
            *to++ = 0xe0 | code >> 12;
        } else {
            *to++ = 0xf0 | code >> 18;
            *to++ = 0x80 | (code >> 12 & 63);
        }
        *to++ = 0x80 | (code >> 6 & 63);
    }
    *to++ = 0x80 | (code & 63);
    return to;
}

INLINE uint8_t *put_token(uint8_t *to, uint32_t id, int width) {
    uint16_t narrow = id;
    if (width == 2) memcpy(to, &narrow, 2);
    else memcpy(to, &id, 4);
    return to + width;
}

/* ---- The merge loop ---- */

INLINE uint64_t pair_of(uint32_t left, uint32_t right) {
    return (uint64_t)left << SYMBOL_BITS | right;
}

INLINE uint32_t bucket_of(const Kernel *k, uint64_t pair) {
    return (pair * k->merge_seed >> 32) * k->buckets >> 32;
}

INLINE uint32_t slot_of(const Kernel *k, uint64_t pair, uint64_t shift) {
    return ((pair * k->merge_seed ^ shift << 20) * 0xbf58476d1ce4e5b9u >> 32) * k->slots >> 32;
}

/* The rank of a pair. If it has one, it merges to k->results[*slot]. */
INLINE uint32_t find_merge(const Kernel *k, uint32_t left, uint32_t right, uint32_t *slot) {
    uint64_t pair = pair_of(left, right);
    *slot = slot_of(k, pair, k->shifts[bucket_of(k, pair)]);
    __builtin_prefetch(k->results + *slot);
    uint64_t rank = k->pairs[*slot] ^ pair << RANK_BITS;
    return rank < NO_MERGE ? rank : NO_MERGE;
}

static size_t match_frozen(const Kernel *k, const uint8_t *text, size_t size, uint32_t *symbol) {
    PyObject *candidates = PyTuple_GET_ITEM(k->frozen, *text);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(candidates); i++) {
        PyObject *entry = PyTuple_GET_ITEM(candidates, i), *piece = PyTuple_GET_ITEM(entry, 0);
        size_t length = PyBytes_GET_SIZE(piece);
        if (length <= size && !memcmp(text, PyBytes_AS_STRING(piece), length)) {
            *symbol = PyLong_AsUnsignedLong(PyTuple_GET_ITEM(entry, 1));
            return length;
        }
    }
    return 0;
}

INLINE size_t to_symbols(const Kernel *k, const uint8_t *text, size_t size, uint32_t *symbols) {
    size_t count = 0, length;
    for (const uint8_t *end = text + size; text < end; count++) {
        uint32_t code = *text;
        if (k->has_frozen[code] && (length = match_frozen(k, text, end - text, symbols + count))) {
            text += length;
            continue;
        }
        text++;
        if (code >= 0x80) {
            int more = 1 + (code >= 0xe0) + (code >= 0xf0);
            for (code &= 63 >> more; more--;) code = code << 6 | (*text++ & 63);
        }
        symbols[count] = k->char_ids[code] ? k->char_ids[code] - 1 : k->vocab_size + code;
    }
    return count;
}

INLINE uint8_t *put_symbol(const Kernel *k, uint8_t *to, uint32_t symbol) {
    if (LIKELY(symbol < k->vocab_size)) return put_token(to, symbol, k->width);
    if (!k->byte_fallback) return put_token(to, k->unknown, k->width);
    uint32_t code = symbol - k->vocab_size;
    uint8_t bytes[4], *end = put_utf8(bytes, code == ' ' ? SPACE_MARK : code);
    for (uint8_t *byte = bytes; byte < end; byte++)
        to = put_token(to, k->byte_ids[*byte], k->width);
    return to;
}

/* A candidate is rank << 8 | position, so the least one is the best and, among equals, leftmost. */
static uint8_t *merge_few(const Kernel *k, const uint8_t *text, size_t size, uint8_t *to) {
    uint32_t symbols[FEW], slots[FEW];
    int32_t candidates[FEW];
    const int32_t none = NO_MERGE << 8;
    int count = to_symbols(k, text, size, symbols);
    uint64_t alive = ~(uint64_t)0 >> (64 - count);
    for (int i = 0; i + 1 < count; i++)
        candidates[i] = find_merge(k, symbols[i], symbols[i + 1], slots + i) << 8 | i;
    candidates[count - 1] = none;
    for (;;) {
        int32_t best = none;
        for (uint64_t rest = alive; rest; rest &= rest - 1) {
            int32_t candidate = candidates[__builtin_ctzll(rest)];
            best = candidate < best ? candidate : best;
        }
        if (best >= none) break;
        int at = best & 255;
        uint64_t after = alive & ~(uint64_t)1 << at, before = alive & (((uint64_t)1 << at) - 1);
        int gone = __builtin_ctzll(after);
        alive ^= (uint64_t)1 << gone;
        after &= after - 1;
        symbols[at] = k->results[slots[at]];
        candidates[at] = none;
        if (after) {
            uint32_t right = symbols[__builtin_ctzll(after)];
            candidates[at] = find_merge(k, symbols[at], right, slots + at) << 8 | at;
        }
        if (before) {
            int left = 63 - __builtin_clzll(before);
            candidates[left] = find_merge(k, symbols[left], symbols[at], slots + left) << 8 | left;
        }
    }
    for (; alive; alive &= alive - 1) to = put_symbol(k, to, symbols[__builtin_ctzll(alive)]);
    return to;
}

static void heap_push(uint64_t *heap, size_t *size, uint32_t rank, uint32_t position) {
    if (rank == NO_MERGE) return;
    uint64_t item = (uint64_t)rank << 32 | position;
    size_t at = (*size)++;
    for (; at && heap[(at - 1) / 2] > item; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = item;
}

static uint64_t heap_pop(uint64_t *heap, size_t *size) {
    uint64_t top = heap[0], item = heap[--*size];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < *size; at = child) {
        child += child + 1 < *size && heap[child + 1] < heap[child];
        if (item <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = item;
    return top;
}

/* n log n, for text with no cut in it. Returns NULL when memory runs out. */
static uint8_t *merge_many(const Kernel *k, const uint8_t *text, size_t size, uint8_t *to) {
    /* Each merge takes one entry off the heap and adds at most two. */
    uint64_t *heap = size < UINT32_MAX ? malloc(size * (2 * 8 + 3 * 4)) : NULL;
    if (!heap) return NULL;
    uint32_t *symbols = (uint32_t *)(heap + 2 * size), *next = symbols + size, *prev = next + size;
    uint32_t count = to_symbols(k, text, size, symbols), slot;
    size_t waiting = 0;
    for (uint32_t i = 0; i < count; i++) {
        next[i] = i + 1;
        prev[i] = i - 1;
        if (i) heap_push(heap, &waiting, find_merge(k, symbols[i - 1], symbols[i], &slot), i - 1);
    }
    while (waiting) {
        uint64_t top = heap_pop(heap, &waiting);
        uint32_t at = (uint32_t)top, gone = next[at];
        if (gone == count || find_merge(k, symbols[at], symbols[gone], &slot) != top >> 32)
            continue; /* an earlier merge took one of the two */
        symbols[at] = k->results[slot];
        next[at] = next[gone];
        next[gone] = count;
        if (next[at] < count) {
            prev[next[at]] = at;
            heap_push(heap, &waiting, find_merge(k, symbols[at], symbols[next[at]], &slot), at);
        }
        uint32_t left = prev[at];
        if (at) heap_push(heap, &waiting, find_merge(k, symbols[left], symbols[at], &slot), left);
    }
    for (uint32_t at = 0; at < count; at = next[at]) to = put_symbol(k, to, symbols[at]);
    free(heap);
    return to;
}

/* ---- The caches ---- */

INLINE uint64_t fold(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15u) * (b ^ 0xd6e8feb86659fd93u);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* A unit whose text or tokens do not fit a Short. */
static uint8_t *encode_long(Kernel *k, const uint8_t *text, size_t size, uint8_t *to) {
    if (size >= sizeof k->longs->key)
        return (size > FEW ? merge_many : merge_few)(k, text, size, to);
    uint64_t key[8] = {0}, hash = 0;
    memcpy(key, text, size);
    ((uint8_t *)key)[63] = size;
    for (int i = 0; i < 8; i += 2) hash += fold(key[i] + i, key[i + 1]);
    Long *entry = k->longs + (hash >> (64 - LONG_BITS));
    if (!memcmp(entry->key, key, sizeof key)) {
        memcpy(to, entry->value, 64);
        return to + entry->value[63];
    }
    uint8_t *end = merge_few(k, text, size, to);
    if (end - to < 64) {
        memcpy(entry->key, key, sizeof key);
        memcpy(entry->value, to, 64);
        entry->value[63] = end - to;
    }
    return end;
}

/* A unit that is not in the first entry of its line. The entry used last moves to the front. */
static uint8_t *encode_other(Kernel *k, Short *line, const uint64_t *key, const uint8_t *text,
                             size_t size, uint8_t *to) {
    if (size > 15) return encode_long(k, text, size, to);
    Short found = line[1];
    if (found.key[0] != key[0] || found.key[1] != key[1]) {
        uint8_t *end = merge_few(k, text, size, to);
        if (end - to > 15) return end;
        memcpy(found.key, key, 16);
        memcpy(found.value, to, 16);
        found.value[15] = end - to;
    }
    line[1] = line[0];
    line[0] = found;
    memcpy(to, found.value, 16);
    return to + found.value[15];
}

static uint8_t *encode_text(Kernel *k, const uint8_t *text, size_t size, uint8_t *to) {
    size_t edges[WINDOW + 2];
    edges[0] = 0;
    struct { uint64_t key[2]; Short *line; } units[WINDOW + 1];
    for (size_t at = 0; at < size;) {
        size_t stop = size - 1 - at > WINDOW ? at + WINDOW : size - 1, count = 0;
#pragma GCC unroll 8
        for (; at < stop; at++) {
            uint16_t two;
            memcpy(&two, text + at, 2);
            edges[count + 1] = at + 1;
            count += k->cuts[two];
        }
        if (at == size - 1) edges[++count] = ++at;
        for (size_t i = 0; i < count; i++) {
            /* A long unit gets the key of length 0, which holds a byte that no entry has. */
            size_t length = edges[i + 1] - edges[i];
            length = length > 15 ? 0 : length;
            uint64_t key[2];
            memcpy(key, text + edges[i], 16);
            units[i].key[0] = key[0] &= k->masks[length][0];
            units[i].key[1] = key[1] = (key[1] & k->masks[length][1]) | k->lengths[length];
            units[i].line = k->shorts + 2 * (fold(key[0], key[1]) >> (64 - SHORT_BITS));
            __builtin_prefetch(units[i].line);
        }
        for (size_t i = 0; i < count; i++) {
            Short *line = units[i].line;
            if (LIKELY(!((line->key[0] ^ units[i].key[0]) | (line->key[1] ^ units[i].key[1])))) {
                memcpy(to, line->value, 16);
                to += line->value[15];
                continue;
            }
            to = encode_other(k, line, units[i].key, text + edges[i], edges[i + 1] - edges[i], to);
            if (!to) return NULL;
        }
        edges[0] = edges[count];
    }
    return to;
}

/* ---- From Python strings to tokens ---- */

/* Returns NULL at a lone surrogate. */
INLINE uint8_t *put_string(uint8_t *to, int kind, const void *data, Py_ssize_t length) {
    for (Py_ssize_t i = 0; i < length;) {
        Py_ssize_t stop = length - i < 16 ? length : i + 16;
        if (stop - i == 16) { /* most text is mostly ASCII, and the compiler vectorizes this */
            uint8_t narrow[16];
            uint32_t seen = 0;
            for (int j = 0; j < 16; j++) seen |= PyUnicode_READ(kind, data, i + j);
            if (seen < 0x80) {
                for (int j = 0; j < 16; j++) narrow[j] = PyUnicode_READ(kind, data, i + j);
                memcpy(to, narrow, 16);
                to += 16;
                i += 16;
                continue;
            }
        }
        for (; i < stop; i++) {
            uint32_t code = PyUnicode_READ(kind, data, i);
            if (code - 0xd800 < 0x800) return NULL;
            to = put_utf8(to, code == SPACE_MARK ? ' ' : code);
        }
    }
    return to;
}

/* Without byte fallback, a run of unknown characters is one token. */
static uint8_t *fuse_unknowns(const Kernel *k, uint8_t *from, const uint8_t *end) {
    uint8_t unknown[4], *to = from;
    put_token(unknown, k->unknown, k->width);
    for (int after_unknown = 0; from < end; from += k->width) {
        int is_unknown = k->width == 2 ? !memcmp(from, unknown, 2) : !memcmp(from, unknown, 4);
        if (!(is_unknown && after_unknown)) {
            if (to != from) memcpy(to, from, k->width);
            to += k->width;
        }
        after_unknown = is_unknown;
    }
    return to;
}

enum { PREFIX_NEVER, PREFIX_ALWAYS, PREFIX_UNLESS_SPACE };

/* Appends one string's tokens to k->out at `used`. Returns the new size, or -1 on an error. */
static Py_ssize_t encode_string(Kernel *k, PyObject *string, int prefix, size_t used) {
    if (!PyUnicode_Check(string)) return PyErr_SetString(PyExc_TypeError, "expected str"), -1;
    Py_ssize_t length = PyUnicode_GetLength(string);
    if (length <= 0) return length ? -1 : (Py_ssize_t)used;
    const void *data = PyUnicode_DATA(string);
    int kind = PyUnicode_KIND(string), ascii = PyUnicode_IS_ASCII(string);
    if (reserve(&k->text, 1 + length * (ascii ? 1 : 4) + PADDING)) return PyErr_NoMemory(), -1;
    uint8_t *text = k->text.data + 1, *end;
    if (ascii) end = (uint8_t *)memcpy(text, data, length) + length;
    else if (kind == 1) end = put_string(text, 1, data, length);
    else if (kind == 2) end = put_string(text, 2, data, length);
    else end = put_string(text, 4, data, length);
    if (!end) return PyErr_SetString(PyExc_ValueError, "lone surrogate in text"), -1;
    memset(end, 0, 16);
    if (prefix == PREFIX_ALWAYS || (prefix == PREFIX_UNLESS_SPACE && *text != ' ')) *--text = ' ';
    /* A byte gives at most one token, but a space that is no piece falls back to three. */
    size_t most = (end - text) * (k->char_ids[' '] ? 1 : 3) * k->width;
    if (reserve(&k->out, used + most + PADDING)) return PyErr_NoMemory(), -1;
    uint8_t *start = k->out.data + used, *to = encode_text(k, text, end - text, start);
    if (!to) return PyErr_NoMemory(), -1;
    return (k->byte_fallback ? to : fuse_unknowns(k, start, to)) - k->out.data;
}

static PyObject *Kernel_encode(Kernel *k, PyObject *args) {
    PyObject *texts;
    int prefix;
    if (!PyArg_ParseTuple(args, "O!i", &PyList_Type, &texts, &prefix)) return NULL;
    PyObject *lengths = PyBytes_FromStringAndSize(NULL, 8 * PyList_GET_SIZE(texts));
    if (!lengths) return NULL;
    Py_ssize_t used = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(texts); i++) {
        Py_ssize_t now = encode_string(k, PyList_GET_ITEM(texts, i), prefix, used);
        if (now < 0) return Py_DECREF(lengths), NULL;
        int64_t length = (now - used) >> (k->width / 2);
        memcpy(PyBytes_AS_STRING(lengths) + 8 * i, &length, 8);
        used = now;
    }
    return Py_BuildValue("NN", PyBytes_FromStringAndSize((char *)k->out.data, used), lengths);
}

/* ---- Construction ---- */

/* Finds a shift that puts each pair of one bucket in a free slot. `next` links its rows. */
static int place_bucket(Kernel *k, const uint32_t *rows, const uint32_t *next, uint32_t first) {
    for (uint32_t shift = 0; shift <= UINT16_MAX; shift++) {
        uint32_t row = first;
        for (; row != UINT32_MAX; row = next[row]) {
            uint64_t pair = pair_of(rows[4 * row], rows[4 * row + 1]);
            uint32_t slot = slot_of(k, pair, shift);
            if (k->pairs[slot] != UINT64_MAX) break;
            k->pairs[slot] = pair << RANK_BITS | rows[4 * row + 2];
            k->results[slot] = rows[4 * row + 3];
            k->shifts[bucket_of(k, pair)] = shift;
        }
        if (row == UINT32_MAX) return 0;
        for (uint32_t undo = first; undo != row; undo = next[undo])
            k->pairs[slot_of(k, pair_of(rows[4 * undo], rows[4 * undo + 1]), shift)] = UINT64_MAX;
    }
    return -1;
}

/* Rows are (left, right, rank, result). The fullest buckets go first, while there is most room. */
static int place_merges(Kernel *k, const uint32_t *rows, uint32_t count) {
    uint32_t *sizes = calloc(2 * k->buckets + count, 4), most = 0;
    if (!sizes) return -1;
    uint32_t *firsts = sizes + k->buckets, *next = firsts + k->buckets;
    memset(firsts, 0xff, 4 * k->buckets);
    memset(k->pairs, 0xff, 8 * k->slots);
    for (uint32_t row = 0; row < count; row++) {
        uint32_t bucket = bucket_of(k, pair_of(rows[4 * row], rows[4 * row + 1]));
        next[row] = firsts[bucket];
        firsts[bucket] = row;
        most = ++sizes[bucket] > most ? sizes[bucket] : most;
    }
    int failed = 0;
    for (uint32_t size = most; size; size--)
        for (uint32_t bucket = 0; bucket < k->buckets && !failed; bucket++)
            failed = sizes[bucket] == size && place_bucket(k, rows, next, firsts[bucket]);
    free(sizes);
    return failed;
}

static int allocate(Kernel *k, const uint32_t *merges, uint32_t count) {
    size_t shorts = 2 * sizeof(Short) << SHORT_BITS, longs = sizeof(Long) << LONG_BITS;
    k->slots = count + count / 4 + 16;
    k->buckets = count / 4 + 1;
    size_t size = shorts + longs + 12 * k->slots + 2 * k->buckets + 2 * HUGE_PAGE;
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (mapping == MAP_FAILED) return -1;
#ifdef MADV_HUGEPAGE
    madvise(mapping, size, MADV_HUGEPAGE); /* every look-up lands on another page */
#endif
    k->mapping = mapping;
    k->mapping_size = size;
    k->shorts = (Short *)((uint8_t *)mapping + -(uintptr_t)mapping % HUGE_PAGE);
    k->longs = (Long *)((uint8_t *)k->shorts + shorts);
    k->pairs = (uint64_t *)((uint8_t *)k->longs + longs);
    k->results = (uint32_t *)(k->pairs + k->slots);
    k->shifts = (uint16_t *)(k->results + k->slots);
    for (int attempt = 1; attempt <= 16; attempt++) {
        k->merge_seed = fold(attempt, attempt) | 1;
        if (!place_merges(k, merges, count)) return 0;
    }
    return -1;
}

static void Kernel_dealloc(Kernel *k) {
    if (k->mapping) munmap(k->mapping, k->mapping_size);
    free(k->char_ids);
    free(k->text.data);
    free(k->out.data);
    Py_XDECREF(k->frozen);
    Py_TYPE(k)->tp_free(k);
}

static PyObject *Kernel_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    unsigned int vocab_size, unknown;
    int width;
    const uint32_t *chars, *merges, *byte_ids;
    const uint8_t *cuts;
    Py_ssize_t chars_size, merges_size, bytes_size, cuts_size;
    PyObject *frozen;
    if (!PyArg_ParseTuple(args, "IIiy#y#y#y#O!", &vocab_size, &unknown, &width, &chars, &chars_size,
                          &merges, &merges_size, &byte_ids, &bytes_size, &cuts, &cuts_size,
                          &PyTuple_Type, &frozen))
        return NULL;
    if ((width != 2 && width != 4) || (bytes_size && bytes_size != 1024) || cuts_size != 65536 ||
        PyTuple_GET_SIZE(frozen) != 256)
        return PyErr_SetString(PyExc_ValueError, "a table has the wrong size"), NULL;
    Kernel *k = (Kernel *)type->tp_alloc(type, 0);
    if (!k) return NULL;
    k->vocab_size = vocab_size;
    k->unknown = unknown;
    k->width = width;
    k->byte_fallback = bytes_size > 0;
    k->frozen = Py_NewRef(frozen);
    memcpy(k->byte_ids, byte_ids, bytes_size);
    for (int first = 0; first < 256; first++) {
        k->has_frozen[first] = PyTuple_GET_SIZE(PyTuple_GET_ITEM(frozen, first)) > 0;
        for (int second = 0; second < 256; second++) {
            uint8_t bytes[2] = {first, second};
            uint16_t two;
            memcpy(&two, bytes, 2);
            k->cuts[two] = cuts[first * 256 + second] && (second & 0xc0) != 0x80;
        }
    }
    for (int length = 0; length < 16; length++) {
        memset(k->masks[length], 0xff, length);
        ((uint8_t *)&k->lengths[length])[7] = length ? length : 0xff;
    }
    k->char_ids = calloc(CODE_POINTS, 4);
    if (!k->char_ids || allocate(k, merges, merges_size / 16))
        return Py_DECREF(k), PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < chars_size / 8; i++)
        if (chars[2 * i] < CODE_POINTS) k->char_ids[chars[2 * i]] = chars[2 * i + 1] + 1;
    return (PyObject *)k;
}

/* Rows (left, right, 0, whole) for each two keys of a dict of symbols that spell a third. */
static PyObject *splits(PyObject *self, PyObject *symbols) {
    if (!PyDict_Check(symbols)) return PyErr_SetString(PyExc_TypeError, "expected dict"), NULL;
    Buffer rows = {0};
    size_t used = 0;
    PyObject *piece, *whole;
    for (Py_ssize_t at = 0; !PyErr_Occurred() && PyDict_Next(symbols, &at, &piece, &whole);) {
        Py_ssize_t length = PyUnicode_GetLength(piece);
        for (Py_ssize_t cut = 1; cut < length; cut++) {
            PyObject *halves[2] = {NULL, NULL};
            for (int right = 1; right >= 0; right--) { /* the right half is the likelier to fail */
                PyObject *half = PyUnicode_Substring(piece, right ? cut : 0, right ? length : cut);
                halves[right] = half ? PyDict_GetItemWithError(symbols, half) : NULL;
                Py_XDECREF(half);
                if (!halves[right]) break;
            }
            if (!halves[0]) continue;
            uint32_t row[4] = {PyLong_AsLong(halves[0]), PyLong_AsLong(halves[1]), 0,
                               PyLong_AsLong(whole)};
            if (reserve(&rows, used + sizeof row)) return free(rows.data), PyErr_NoMemory();
            memcpy(rows.data + used, row, sizeof row);
            used += sizeof row;
        }
    }
    PyObject *result = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize((char *)rows.data, used);
    free(rows.data);
    return result;
}

static PyMethodDef Kernel_methods[] = {{"encode", (PyCFunction)Kernel_encode, METH_VARARGS}, {0}};

static PyTypeObject KernelType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "dist_prep.native._bpe.Kernel",
    .tp_basicsize = sizeof(Kernel),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Kernel_new,
    .tp_dealloc = (destructor)Kernel_dealloc,
    .tp_methods = Kernel_methods,
};

static PyMethodDef functions[] = {{"splits", splits, METH_O}, {0}};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_bpe", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__bpe(void) {
    PyObject *self = PyModule_Create(&module);
    if (self && PyModule_AddType(self, &KernelType)) Py_CLEAR(self);
    return self;
}
