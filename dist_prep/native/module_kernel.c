/* The kernel as a Python type: its tables come in as buffers, and it runs without the GIL. */
#include "buffers.h"

#include <sys/mman.h>

#include "cache.h"

#define HUGE_PAGE (2 << 20)
#define KEPT_SCRATCH (16 << 20)

typedef struct {
    StringBuffers texts;
    Py_buffer ids;
} LiteralBuffers;

/* The buffers of `Tables` in native/tables.py, which says what each holds. */
typedef struct {
    Py_buffer merges, byte_ids, char_ids, pair_cuts, whole_ids, steps, cut_tables, classes;
    Py_buffer scores, normalizer_map, replacements;
    StringBuffers pieces;
    LiteralBuffers literals[2];
} Tables;

static const struct {
    const char *name;
    size_t offset;
} TABLE_FIELDS[] = {
    {"merges", offsetof(Tables, merges)},
    {"byte_ids", offsetof(Tables, byte_ids)},
    {"char_ids", offsetof(Tables, char_ids)},
    {"pair_cuts", offsetof(Tables, pair_cuts)},
    {"pieces", offsetof(Tables, pieces.data)},
    {"piece_edges", offsetof(Tables, pieces.edges)},
    {"whole_ids", offsetof(Tables, whole_ids)},
    {"raw_texts", offsetof(Tables, literals[RAW].texts.data)},
    {"raw_edges", offsetof(Tables, literals[RAW].texts.edges)},
    {"raw_ids", offsetof(Tables, literals[RAW].ids)},
    {"normalized_texts", offsetof(Tables, literals[NORMALIZED].texts.data)},
    {"normalized_edges", offsetof(Tables, literals[NORMALIZED].texts.edges)},
    {"normalized_ids", offsetof(Tables, literals[NORMALIZED].ids)},
    {"steps", offsetof(Tables, steps)},
    {"cut_tables", offsetof(Tables, cut_tables)},
    {"classes", offsetof(Tables, classes)},
    {"scores", offsetof(Tables, scores)},
    {"normalizer_map", offsetof(Tables, normalizer_map)},
    {"replacements", offsetof(Tables, replacements)},
};
#define TABLE_COUNT (sizeof TABLE_FIELDS / sizeof *TABLE_FIELDS)
_Static_assert(TABLE_COUNT == sizeof(Tables) / sizeof(Py_buffer), "every table has a name");

typedef struct {
    u8 ascii_groups[128], cuts_after[16], cuts_ahead[16];
} CutTables;

typedef struct {
    PyObject_HEAD
    Kernel kernel;
    Tables tables; /* the kernel points into them */
    PyObject *classify;
    struct {
        PyObject *type, *value, *traceback;
    } failure; /* of `classify` */
    void *mapping;
    size_t mapping_size;
} KernelObject;

/* Asks Python for the classes of a block of characters. A failure is raised after the call. */
static void classify(Kernel *k, u32 code) {
    KernelObject *self = (KernelObject *)((char *)k - offsetof(KernelObject, kernel));
    if (self->failure.type) {
        return;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(self->classify, "I", code);
    if (!result) {
        PyErr_Fetch(&self->failure.type, &self->failure.value, &self->failure.traceback);
    }
    Py_XDECREF(result);
    PyGILState_Release(state);
}

/* A negative `result` means that memory ran out. */
static PyObject *finish_call(KernelObject *self, Py_ssize_t result) {
    Kernel *k = &self->kernel;
    if (k->scratch_size > KEPT_SCRATCH) {
        free(k->scratch);
        k->scratch = NULL;
        k->scratch_size = 0;
    }
    if (!self->failure.type) {
        return result < 0 ? PyErr_NoMemory() : PyLong_FromSsize_t(result);
    }
    /* The cache may hold units that were split without their classes. */
    memset(k->cache, 0, sizeof(Cache));
    cache_prepare(k->cache);
    PyErr_Restore(self->failure.type, self->failure.value, self->failure.traceback);
    self->failure.type = NULL;
    return NULL;
}

/* A byte gives at most one token, but a space that is no piece falls back to three. Each stretch
 * may gain a space, and follows a literal of at least one byte. */
static Py_ssize_t room_for(const Kernel *k, Py_ssize_t size, Py_ssize_t texts) {
    if (is_unigram(k)) { /* each token may be followed by a doubt, and all are replayed */
        return 2 * (2 * size * k->merges.width + PADDING);
    }
    int most = k->merges.char_ids && !k->merges.char_ids[' '] ? 3 : 1;
    if (k->prefix != PREFIX_NEVER) {
        size += texts + (k->literals[RAW].texts.count ? size / 2 : 0);
    }
    return size * most * k->merges.width + PADDING;
}

static PyObject *Kernel_room(KernelObject *self, PyObject *args) {
    Py_ssize_t size;
    Py_ssize_t texts;
    if (!PyArg_ParseTuple(args, "nn", &size, &texts)) {
        return NULL;
    }
    return PyLong_FromSsize_t(room_for(&self->kernel, size, texts));
}

static PyObject *Kernel_encode(KernelObject *self, PyObject *args) {
    struct {
        Slices texts;
        Py_buffer out, lengths;
    } given = {0};
    Slices *texts = &given.texts;
    if (!PyArg_ParseTuple(args, "y*y*y*w*w*", &texts->data, &texts->starts, &texts->stops,
                          &given.out, &given.lengths)) {
        return NULL;
    }
    Kernel *k = &self->kernel;
    const Py_ssize_t count = count_of(&texts->starts);
    const Py_ssize_t size = total_size(texts);
    if (size < 0 || count_of(&given.lengths) != count || given.out.len < room_for(k, size, count)) {
        RELEASE(given);
        return wrong_size();
    }
    u8 *const out = given.out.buf;
    u8 *end;
    Py_BEGIN_ALLOW_THREADS
    end = encode_texts(k, texts->data.buf, texts->starts.buf, texts->stops.buf, count,
                       given.lengths.buf, out, given.out.len);
    Py_END_ALLOW_THREADS
    assert(!end || end - out <= given.out.len - PADDING);
    const Py_ssize_t tokens = end ? (end - out) / k->merges.width : -1;
    RELEASE(given);
    return finish_call(self, tokens);
}

/* Each text's size goes to `sizes`, or LEFT_TO_LIBRARY. The texts lie back to back in `out`. */
static PyObject *Kernel_normalize(KernelObject *self, PyObject *args) {
    struct {
        Slices texts;
        Py_buffer out, sizes;
    } given = {0};
    Slices *texts = &given.texts;
    if (!PyArg_ParseTuple(args, "y*y*y*w*w*", &texts->data, &texts->starts, &texts->stops,
                          &given.out, &given.sizes)) {
        return NULL;
    }
    Kernel *k = &self->kernel;
    if (total_size(texts) < 0 || given.sizes.len != texts->starts.len || k->model == BPE) {
        RELEASE(given);
        return wrong_size();
    }
    const int64_t *starts = texts->starts.buf;
    const int64_t *stops = texts->stops.buf;
    int64_t *sizes = given.sizes.buf;
    u8 *to = given.out.buf;
    const u8 *const limit = to + given.out.len;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count_of(&texts->starts); i++) {
        const u8 *text = (const u8 *)texts->data.buf + starts[i];
        const size_t size = stops[i] - starts[i];
        u8 *end =
            has_literal(k->literals + RAW, text, size) ? NULL : normalize(k, text, size, to, limit);
        sizes[i] = end ? end - to : LEFT_TO_LIBRARY;
        to = end ? end : to;
    }
    Py_END_ALLOW_THREADS
    RELEASE(given);
    return finish_call(self, 0);
}

/* The classes of all the characters beyond ASCII in a text, and perhaps of some within it. */
static u64 classes_in(Kernel *k, const u8 *at, const u8 *end) {
    u64 bits = 0;
    while (at < end) {
        const int eight_are_ascii = end - at >= 8 && !(load64(at) & 0x8080808080808080u);
        if (eight_are_ascii) {
            at += 8;
        } else {
            bits |= class_of(k, take_utf8(&at));
        }
    }
    return bits;
}

static PyObject *Kernel_classes_in(KernelObject *self, PyObject *args) {
    struct {
        Slices texts;
        Py_buffer out;
    } given = {0};
    Slices *texts = &given.texts;
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &texts->data, &texts->starts, &texts->stops,
                          &given.out)) {
        return NULL;
    }
    if (total_size(texts) < 0 || given.out.len != texts->starts.len) {
        RELEASE(given);
        return wrong_size();
    }
    const u8 *data = texts->data.buf;
    const int64_t *starts = texts->starts.buf;
    const int64_t *stops = texts->stops.buf;
    u64 *out = given.out.buf;
    for (Py_ssize_t i = 0; i < count_of(&texts->starts); i++) {
        out[i] = classes_in(&self->kernel, data + starts[i], data + stops[i]);
    }
    RELEASE(given);
    return finish_call(self, 0);
}

/* The functions that make a kernel return -1 with an exception set, or 0. */

static int read_number(PyObject *tables, const char *name, u32 *number) {
    PyObject *value = PyObject_GetAttrString(tables, name);
    if (!value) {
        return -1;
    }
    *number = PyLong_AsUnsignedLongMask(value);
    Py_DECREF(value);
    return PyErr_Occurred() ? -1 : 0;
}

static int read_tables(KernelObject *self, PyObject *tables) {
    Kernel *k = &self->kernel;
    Merges *m = &k->merges;
    u32 width;
    u32 prefix;
    if (read_number(tables, "vocab_size", &m->vocab_size) ||
        read_number(tables, "unknown", &m->unknown) || read_number(tables, "width", &width) ||
        read_number(tables, "prefix", &prefix) || read_number(tables, "model", &k->model) ||
        read_number(tables, "longest_word", &k->longest_word) ||
        read_number(tables, "spaces", &k->normalizer.spaces) ||
        read_number(tables, "adds_space", &k->normalizer.adds_space)) {
        return -1;
    }
    m->width = width;
    self->kernel.prefix = prefix;
    for (size_t n = 0; n < TABLE_COUNT; n++) {
        Py_buffer *buffer = (Py_buffer *)((char *)&self->tables + TABLE_FIELDS[n].offset);
        PyObject *value = PyObject_GetAttrString(tables, TABLE_FIELDS[n].name);
        const int failed = !value || PyObject_GetBuffer(value, buffer, PyBUF_SIMPLE);
        Py_XDECREF(value);
        if (failed) {
            return -1;
        }
    }
    return 0;
}

static int point_at_tables(Kernel *k, const Tables *t) {
    const Py_ssize_t by_byte = 256 * sizeof(u32);
    const Py_ssize_t by_character = CODE_POINTS * sizeof(u32);
    Merges *m = &k->merges;
    const int sound =
        (m->width == 2 || m->width == 4) &&
        (t->byte_ids.len == by_byte || (!t->byte_ids.len && t->char_ids.len)) &&
        (!t->char_ids.len || t->char_ids.len == by_character) && t->pair_cuts.len == 256 * 256 &&
        t->cut_tables.len == sizeof(CutTables) && t->classes.len == by_character &&
        (k->model == BPE || t->whole_ids.len == (count_of(&t->pieces.edges) - 1) * 4) &&
        (!is_unigram(k) ||
         (t->scores.len == 2 * t->whole_ids.len && t->scores.len == m->vocab_size * 8));
    if (!sound) {
        wrong_size();
        return -1;
    }
    m->byte_ids = t->byte_ids.len ? t->byte_ids.buf : NULL;
    m->char_ids = t->char_ids.len ? t->char_ids.buf : NULL;
    k->pair_cuts = t->pair_cuts.buf;
    k->whole.pieces = strings_of(&t->pieces);
    for (int when = RAW; when <= NORMALIZED; when++) {
        k->literals[when].texts = strings_of(&t->literals[when].texts);
        k->literals[when].ids = t->literals[when].ids.buf;
    }
    k->steps = t->steps.buf;
    k->step_count = t->steps.len / sizeof(Step);
    const CutTables *cuts = t->cut_tables.buf;
    memcpy(k->ascii_groups, cuts->ascii_groups, sizeof k->ascii_groups);
    memcpy(k->cuts_after, cuts->cuts_after, sizeof k->cuts_after);
    memcpy(k->cuts_ahead, cuts->cuts_ahead, sizeof k->cuts_ahead);
    k->classes = t->classes.buf;
    k->classify = classify;
    k->scores = t->scores.buf;
    k->normalizer.by_classes = k->model == WORDPIECE || k->model == UNIGRAM_BY_WORDS;
    k->normalizer.map = t->normalizer_map.buf;
    k->normalizer.map_size = t->normalizer_map.len / sizeof(u32);
    k->normalizer.replacements = t->replacements.buf;
    k->normalizer.replacements_size = t->replacements.len;
    return 0;
}

static int build(KernelObject *self) {
    Kernel *k = &self->kernel;
    const Tables *t = &self->tables;
    const u32 merge_count = t->merges.len / sizeof(MergeRow);
    size_t size = kernel_size(k, merge_count) + 2 * HUGE_PAGE;
    u8 *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) {
        PyErr_NoMemory();
        return -1;
    }
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE); /* every look-up lands on another page */
#endif
    self->mapping = memory;
    self->mapping_size = size;
    memory += -(uintptr_t)memory % HUGE_PAGE;
    if (kernel_prepare(k, memory, t->merges.buf, merge_count,
                       t->whole_ids.len ? t->whole_ids.buf : NULL)) {
        PyErr_NoMemory();
        return -1;
    }
    PyBuffer_Release(&self->tables.merges); /* the kernel has its own table of them now */
    return 0;
}

static PyObject *Kernel_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *tables;
    PyObject *callback;
    if (!PyArg_ParseTuple(args, "OO", &tables, &callback)) {
        return NULL;
    }
    KernelObject *self = (KernelObject *)PyType_GenericAlloc(type, 0);
    if (!self) {
        return NULL;
    }
    self->classify = Py_NewRef(callback);
    if (read_tables(self, tables) || point_at_tables(&self->kernel, &self->tables) || build(self)) {
        Py_DECREF(self);
        return NULL;
    }
    return (PyObject *)self;
}

static void Kernel_dealloc(KernelObject *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    if (self->mapping) {
        munmap(self->mapping, self->mapping_size);
    }
    free(self->kernel.scratch);
    RELEASE(self->tables);
    Py_XDECREF(self->classify);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef kernel_methods[] = {METHOD("room", Kernel_room),
                                       METHOD("encode", Kernel_encode),
                                       METHOD("normalize", Kernel_normalize),
                                       METHOD("classes_in", Kernel_classes_in),
                                       {0}};
static PyType_Slot kernel_slots[] = {
    {Py_tp_new, Kernel_new}, {Py_tp_dealloc, Kernel_dealloc}, {Py_tp_methods, kernel_methods}, {0}};
PyType_Spec kernel_spec = {"dist_prep.native._native.Kernel", sizeof(KernelObject), 0,
                           Py_TPFLAGS_DEFAULT, kernel_slots};
