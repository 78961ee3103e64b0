/* The C as Python sees it: buffers in and out, within the limited API, and without the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <sys/mman.h>

#include "cache.h"

#define HUGE_PAGE (2 << 20)
#define MOST_VIEWS 16
#define KEPT_SCRATCH (16 << 20)

typedef struct { Py_buffer each[MOST_VIEWS]; } Views;

static PyObject *release(Views *views, PyObject *result) {
    for (int i = 0; i < MOST_VIEWS; i++)
        if (views->each[i].obj) PyBuffer_Release(views->each + i);
    return result;
}

static PyObject *refuse(Views *views, const char *why) {
    PyErr_SetString(PyExc_ValueError, why);
    return release(views, NULL);
}

static Strings strings_of(const Py_buffer *data_and_bounds) {
    return (Strings){data_and_bounds[0].buf, data_and_bounds[1].buf, data_and_bounds[1].len / 8 - 1};
}

/* Given data, starts and stops: the slices' bytes in all, or -1 if one lies outside the data. */
static Py_ssize_t total_size(const Py_buffer *v) {
    const int64_t *starts = v[1].buf, *stops = v[2].buf;
    Py_ssize_t total = 0;
    for (Py_ssize_t i = 0; i < v[1].len / 8; total += stops[i] - starts[i], i++)
        if (v[1].len != v[2].len || starts[i] < 0 || starts[i] > stops[i] || stops[i] > v[0].len) return -1;
    return total;
}

/* ---- The kernel ---- */

typedef struct {
    PyObject_HEAD
    Kernel kernel;
    Views views; /* the tables, which Python made */
    PyObject *classify, *failure[3];
    void *mapping;
    size_t mapping_size;
} KernelObject;

/* Asks Python for the classes of a block of characters. A failure is raised after the call. */
static void classify(Kernel *k, u32 code) {
    KernelObject *self = (KernelObject *)((char *)k - offsetof(KernelObject, kernel));
    if (self->failure[0]) return;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(self->classify, "I", code);
    if (!result) PyErr_Fetch(self->failure, self->failure + 1, self->failure + 2);
    Py_XDECREF(result);
    PyGILState_Release(state);
}

static PyObject *finish_call(KernelObject *self, Views *views, Py_ssize_t result) {
    Kernel *k = &self->kernel;
    if (k->scratch_size > KEPT_SCRATCH) free(k->scratch), k->scratch = NULL, k->scratch_size = 0;
    if (!self->failure[0]) return release(views, result < 0 ? PyErr_NoMemory() : PyLong_FromSsize_t(result));
    cache_prepare(memset(k->cache, 0, sizeof(Cache))); /* it may hold units that were split without their classes */
    PyErr_Restore(self->failure[0], self->failure[1], self->failure[2]);
    self->failure[0] = NULL;
    return release(views, NULL);
}

/* A byte gives at most one token, but a space that is no piece falls back to three. Each stretch
 * may gain a space, and follows a literal of at least one byte. */
static Py_ssize_t room_for(const Kernel *k, Py_ssize_t size, Py_ssize_t texts) {
    int most = k->merges.char_ids && !k->merges.char_ids[' '] ? 3 : 1;
    size += k->prefix ? texts + (k->literals[0].texts.count ? size / 2 : 0) : 0;
    return size * most * k->merges.width + PADDING;
}

static PyObject *Kernel_room(KernelObject *self, PyObject *args) {
    Py_ssize_t size, texts;
    if (!PyArg_ParseTuple(args, "nn", &size, &texts)) return NULL;
    return PyLong_FromSsize_t(room_for(&self->kernel, size, texts));
}

static PyObject *Kernel_encode(KernelObject *self, PyObject *args) {
    Views views = {0};
    Py_buffer *v = views.each;
    if (!PyArg_ParseTuple(args, "y*y*y*w*w*", v, v + 1, v + 2, v + 3, v + 4)) return NULL;
    Kernel *k = &self->kernel;
    const int64_t *starts = v[1].buf, *stops = v[2].buf;
    const Py_ssize_t count = v[1].len / 8, size = total_size(v);
    if (size < 0 || v[4].len != v[1].len || v[3].len < room_for(k, size, count))
        return refuse(&views, "a buffer has the wrong size");
    u8 *to;
    Py_BEGIN_ALLOW_THREADS
    to = encode_texts(k, v[0].buf, starts, stops, count, v[4].buf, v[3].buf);
    Py_END_ALLOW_THREADS
    return finish_call(self, &views, to ? (to - (u8 *)v[3].buf) / k->merges.width : -1);
}

static PyObject *Kernel_classes_in(KernelObject *self, PyObject *args) {
    Views views = {0};
    Py_buffer *v = views.each;
    if (!PyArg_ParseTuple(args, "y*y*y*w*", v, v + 1, v + 2, v + 3)) return NULL;
    if (total_size(v) < 0 || v[3].len != v[1].len) return refuse(&views, "a buffer has the wrong size");
    const int64_t *starts = v[1].buf, *stops = v[2].buf;
    for (Py_ssize_t i = 0; i < v[1].len / 8; i++) {
        u64 bits = 0, word;
        for (const u8 *at = (u8 *)v[0].buf + starts[i], *end = (u8 *)v[0].buf + stops[i]; at < end;) {
            if (end - at >= 8 && (memcpy(&word, at, 8), !(word & 0x8080808080808080u))) at += 8;
            else bits |= class_of(&self->kernel, take_utf8(&at));
        }
        ((u64 *)v[3].buf)[i] = bits;
    }
    return finish_call(self, &views, 0);
}

static int build(KernelObject *self, const Py_buffer *merges) {
    Kernel *k = &self->kernel;
    size_t size = kernel_size(k, merges->len / 16) + 2 * HUGE_PAGE;
    u8 *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) return -1;
#ifdef MADV_HUGEPAGE
    madvise(memory, size, MADV_HUGEPAGE); /* every look-up lands on another page */
#endif
    self->mapping = memory, self->mapping_size = size;
    memory += -(uintptr_t)memory % HUGE_PAGE;
    const Py_buffer *whole_ids = self->views.each + 5;
    return kernel_prepare(k, memory, merges->buf, merges->len / 16, whole_ids->len ? whole_ids->buf : NULL);
}

static PyObject *Kernel_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    KernelObject *self = (KernelObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    Kernel *k = &self->kernel;
    Merges *m = &k->merges;
    Py_buffer *v = self->views.each, merges;
    PyObject *callback;
    if (!PyArg_ParseTuple(args, "IIiiy*y*y*y*" "y*y*y*" "y*y*y*" "y*y*y*" "y*y*y*O", &m->vocab_size, &m->unknown,
                          &m->width, &k->prefix, &merges, v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6,
                          v + 7, v + 8, v + 9, v + 10, v + 11, v + 12, v + 13, v + 14, &callback))
        return Py_DECREF(self), NULL;
    self->classify = Py_NewRef(callback);
    int sound = (m->width == 2 || m->width == 4) && (v[0].len == 4 * 256 || (!v[0].len && v[1].len)) &&
                (!v[1].len || v[1].len == 4 * CODE_POINTS) && v[2].len == 65536 && v[13].len == 160 &&
                v[14].len == 4 * CODE_POINTS;
    if (sound) {
        m->byte_ids = v[0].len ? v[0].buf : NULL, m->char_ids = v[1].len ? v[1].buf : NULL;
        k->pair_cuts = v[2].buf, k->whole.pieces = strings_of(v + 3);
        for (int n = 0; n < 2; n++)
            k->literals[n].texts = strings_of(v + 6 + 3 * n), k->literals[n].ids = v[8 + 3 * n].buf;
        k->steps = v[12].buf, k->step_count = v[12].len / sizeof(Step);
        memcpy(k->ascii_groups, v[13].buf, 128);
        memcpy(k->cuts_after, (u8 *)v[13].buf + 128, 16), memcpy(k->cuts_ahead, (u8 *)v[13].buf + 144, 16);
        k->classes = v[14].buf, k->classify = classify;
    }
    int failed = sound && build(self, &merges);
    PyBuffer_Release(&merges);
    if (sound && !failed) return (PyObject *)self;
    Py_DECREF(self);
    return failed ? PyErr_NoMemory() : PyErr_Format(PyExc_ValueError, "a table has the wrong size");
}

static void Kernel_dealloc(KernelObject *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    if (self->mapping) munmap(self->mapping, self->mapping_size);
    free(self->kernel.whole.slots);
    free(self->kernel.scratch);
    release(&self->views, NULL);
    Py_XDECREF(self->classify);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* ---- Functions ---- */

static PyObject *py_splits(PyObject *self, PyObject *args) {
    Views views = {0};
    Vocabulary vocabulary = {0};
    size_t count = 0;
    if (!PyArg_ParseTuple(args, "y*y*", views.each, views.each + 1)) return NULL;
    u32 *rows = vocabulary_build(&vocabulary, strings_of(views.each), NULL) ? NULL : vocabulary_splits(&vocabulary, &count);
    PyObject *result = rows ? PyBytes_FromStringAndSize((char *)rows, 12 * count) : PyErr_NoMemory();
    free(rows), free(vocabulary.slots);
    return release(&views, result);
}

static PyObject *py_extract(PyObject *self, PyObject *args) {
    Views views = {0};
    Py_buffer *v = views.each;
    if (!PyArg_ParseTuple(args, "y*y*y*" "y*y*y*y*" "w*w*w*", v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7, v + 8, v + 9))
        return NULL;
    const Fields fields = {strings_of(v + 3), v[5].buf, v[6].buf};
    const int64_t *starts = v[1].buf, *stops = v[2].buf;
    const Py_ssize_t count = v[1].len / 8, size = total_size(v), row = 3 * fields.names.count;
    if (size < 0 || v[7].len < size + PADDING || v[8].len != 8 * row * count || v[9].len != count)
        return refuse(&views, "a buffer has the wrong size");
    const u8 *data = v[0].buf;
    u8 *out = v[7].buf, *sure = v[9].buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++)
        sure[i] = extract(&fields, data + starts[i], data + stops[i], data + v[0].len, v[7].buf, &out,
                          (int64_t *)v[8].buf + row * i);
    Py_END_ALLOW_THREADS
    return release(&views, PyLong_FromSsize_t(out - (u8 *)v[7].buf));
}

static PyObject *py_find_records(PyObject *self, PyObject *args) {
    Views views = {0};
    Py_buffer *v = views.each;
    long long base;
    int at_line_start;
    size_t newlines;
    if (!PyArg_ParseTuple(args, "y*Lpw*", v, &base, &at_line_start, v + 1)) return NULL;
    size_t count = find_records(v[0].buf, v[0].len, base, at_line_start, v[1].buf, v[1].len / 8, &newlines);
    if (count > (size_t)v[1].len / 8) return refuse(&views, "too many records");
    return release(&views, Py_BuildValue("nn", (Py_ssize_t)count, (Py_ssize_t)newlines));
}

static PyObject *py_gather(PyObject *self, PyObject *args) {
    Views views = {0};
    Py_buffer *v = views.each;
    if (!PyArg_ParseTuple(args, "y*y*y*w*", v, v + 1, v + 2, v + 3)) return NULL;
    if (v[1].len != v[2].len || !gather(v[0].buf, v[0].len, v[1].buf, v[2].buf, v[1].len / 8, v[3].buf, v[3].len))
        return refuse(&views, "a slice lies outside its buffer");
    return release(&views, Py_NewRef(Py_None));
}

static PyObject *py_exit_after_a_signal(PyObject *self, PyObject *args) {
    int signals, seconds, code;
    const char *message;
    if (!PyArg_ParseTuple(args, "iiiy", &signals, &seconds, &code, &message)) return NULL;
    set_deadline(signals, seconds, code, message);
    /* Not pthread_create, which would tie a wheel to the glibc that it was built with. */
    PyThread_start_new_thread(wait_for_deadline, NULL);
    return Py_NewRef(Py_None);
}

static PyObject *py_vector_path(PyObject *self, PyObject *args) {
    int portable = -1;
    if (!PyArg_ParseTuple(args, "|p", &portable)) return NULL;
    if (portable >= 0) choose_vector(portable);
    return PyUnicode_FromString(vector->name);
}

#define METHOD(name, function) {name, (PyCFunction)function, METH_VARARGS, NULL}
static PyMethodDef kernel_methods[] = {METHOD("room", Kernel_room), METHOD("encode", Kernel_encode),
                                       METHOD("classes_in", Kernel_classes_in), {0}};
static PyType_Slot kernel_slots[] = {
    {Py_tp_new, Kernel_new}, {Py_tp_dealloc, Kernel_dealloc}, {Py_tp_methods, kernel_methods}, {0}};
static PyType_Spec kernel_spec = {"dist_prep.native._native.Kernel", sizeof(KernelObject), 0,
                                  Py_TPFLAGS_DEFAULT, kernel_slots};
static PyMethodDef functions[] = {
    METHOD("splits", py_splits), METHOD("extract", py_extract), METHOD("find_records", py_find_records),
    METHOD("gather", py_gather), METHOD("exit_after_a_signal", py_exit_after_a_signal),
    METHOD("vector_path", py_vector_path), {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *self = PyModule_Create(&module), *type = self ? PyType_FromSpec(&kernel_spec) : NULL;
    if (!type || PyModule_AddObjectRef(self, "Kernel", type) || PyModule_AddIntConstant(self, "PADDING", PADDING))
        Py_CLEAR(self);
    Py_XDECREF(type);
    choose_vector(0);
    return self;
}
