/* The C as Python sees it: buffers in and out, within the limited API, and without the GIL. */
#include "buffers.h"

/* The caller frees its slots in either case. */
static int build_vocabulary(Vocabulary *v, const StringBuffers *given) {
    const Strings pieces = strings_of(given);
    return vocabulary_build(v, calloc(vocabulary_size(pieces.count), 1), pieces, NULL);
}

static PyObject *py_splits(PyObject *self, PyObject *args) {
    StringBuffers pieces = {0};
    if (!PyArg_ParseTuple(args, "y*y*", &pieces.data, &pieces.edges)) {
        return NULL;
    }
    Vocabulary vocabulary = {0};
    size_t count = 0;
    Split *rows = NULL;
    if (!build_vocabulary(&vocabulary, &pieces)) {
        rows = vocabulary_splits(&vocabulary, &count);
    }
    PyObject *result =
        rows ? PyBytes_FromStringAndSize((char *)rows, count * sizeof *rows) : PyErr_NoMemory();
    free(rows);
    free(vocabulary.slots);
    RELEASE(pieces);
    return result;
}

static PyObject *py_read_merges(PyObject *self, PyObject *args) {
    struct {
        StringBuffers pieces;
        Py_buffer json, rows;
    } given = {0};
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &given.pieces.data, &given.pieces.edges, &given.json,
                          &given.rows)) {
        return NULL;
    }
    const u8 *const json = given.json.buf;
    const size_t size = given.json.len;
    Vocabulary vocabulary = {0};
    u8 *const text = malloc(size + PADDING);
    PyObject *result;
    if (size < 2 || json[size - 1] != ']' || given.rows.len / sizeof(Split) < size / 5) {
        result = wrong_size();
    } else if (!text || build_vocabulary(&vocabulary, &given.pieces)) {
        result = PyErr_NoMemory();
    } else {
        result =
            PyLong_FromLongLong(vocabulary_merges(&vocabulary, json, size, text, given.rows.buf));
    }
    free(text);
    free(vocabulary.slots);
    RELEASE(given);
    return result;
}

static PyObject *py_extract(PyObject *self, PyObject *args) {
    struct {
        Slices lines;
        StringBuffers names;
        Py_buffer parents, wanted, out, found, sure;
    } given = {0};
    Slices *lines = &given.lines;
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*y*w*w*w*", &lines->data, &lines->starts, &lines->stops,
                          &given.names.data, &given.names.edges, &given.parents, &given.wanted,
                          &given.out, &given.found, &given.sure)) {
        return NULL;
    }
    const Fields fields = {strings_of(&given.names), given.parents.buf, given.wanted.buf};
    const Py_ssize_t count = count_of(&lines->starts);
    const Py_ssize_t size = total_size(lines);
    const Py_ssize_t found_size = count * fields.names.count * sizeof(Found);
    if (size < 0 || given.out.len < size + PADDING || given.found.len != found_size ||
        given.sure.len != count) {
        RELEASE(given);
        return wrong_size();
    }
    const u8 *data = lines->data.buf;
    const int64_t *starts = lines->starts.buf;
    const int64_t *stops = lines->stops.buf;
    u8 *const base = given.out.buf;
    u8 *out = base;
    u8 *sure = given.sure.buf;
    Found *found = given.found.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) {
        sure[i] = extract(&fields, data + starts[i], data + stops[i], data + lines->data.len, base,
                          &out, found + i * fields.names.count);
    }
    Py_END_ALLOW_THREADS
    const Py_ssize_t written = out - base;
    assert(written <= size); /* no value is longer than its JSON */
    RELEASE(given);
    return PyLong_FromSsize_t(written);
}

static PyObject *py_find_records(PyObject *self, PyObject *args) {
    struct {
        Py_buffer text, out;
    } given = {0};
    long long base;
    int at_line_start;
    if (!PyArg_ParseTuple(args, "y*Lpw*", &given.text, &base, &at_line_start, &given.out)) {
        return NULL;
    }
    const size_t room = count_of(&given.out);
    size_t newlines;
    const size_t count = find_records(given.text.buf, given.text.len, base, at_line_start,
                                      given.out.buf, room, &newlines);
    RELEASE(given);
    return Py_BuildValue("nn", (Py_ssize_t)count, (Py_ssize_t)newlines);
}

static PyObject *py_gather(PyObject *self, PyObject *args) {
    struct {
        Py_buffer source, starts, sizes, out;
    } given = {0};
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &given.source, &given.starts, &given.sizes,
                          &given.out)) {
        return NULL;
    }
    const int fits = given.starts.len == given.sizes.len &&
                     gather(given.source.buf, given.source.len, given.starts.buf, given.sizes.buf,
                            count_of(&given.starts), given.out.buf, given.out.len);
    RELEASE(given);
    return fits ? Py_NewRef(Py_None)
                : PyErr_Format(PyExc_ValueError, "a slice lies outside its buffer");
}

/* For each run of tokens between two `bounds`, its pieces go to `out` and their end to `ends`.
 * Returns whether all ids were known and there was room. */
static PyObject *py_spell(PyObject *self, PyObject *args) {
    struct {
        StringBuffers pieces;
        Py_buffer tokens, bounds, out, ends;
    } given = {0};
    int width;
    if (!PyArg_ParseTuple(args, "y*y*y*iy*w*w*", &given.pieces.data, &given.pieces.edges,
                          &given.tokens, &width, &given.bounds, &given.out, &given.ends)) {
        return NULL;
    }
    const Strings pieces = strings_of(&given.pieces);
    const Py_ssize_t count = count_of(&given.ends);
    if ((width != 2 && width != 4) || count_of(&given.bounds) != count + 1 ||
        !given.pieces.edges.len || pieces.bounds[pieces.count] + 16 > given.pieces.data.len) {
        RELEASE(given);
        return wrong_size();
    }
    const int64_t *bounds = given.bounds.buf;
    int64_t *ends = given.ends.buf;
    u8 *const out = given.out.buf;
    u8 *to = out;
    for (Py_ssize_t i = 0; i < count && to; i++) {
        const int is_inside = 0 <= bounds[i] && bounds[i] <= bounds[i + 1] &&
                              bounds[i + 1] <= given.tokens.len / width;
        to = is_inside ? spell(&pieces, (u8 *)given.tokens.buf + bounds[i] * width,
                               bounds[i + 1] - bounds[i], width, to, out + given.out.len)
                       : NULL;
        ends[i] = to ? to - out : 0;
    }
    RELEASE(given);
    return PyBool_FromLong(to != NULL);
}

static PyObject *py_exit_after_a_signal(PyObject *self, PyObject *args) {
    int signals;
    int seconds;
    int code;
    const char *message;
    if (!PyArg_ParseTuple(args, "iiiy", &signals, &seconds, &code, &message)) {
        return NULL;
    }
    set_deadline(signals, seconds, code, message);
    /* Not pthread_create, which would tie a wheel to the glibc that it was built with. */
    if (PyThread_start_new_thread(wait_for_deadline, NULL) == (unsigned long)-1) {
        return PyErr_Format(PyExc_OSError, "cannot start a thread; see `ulimit -u`");
    }
    return Py_NewRef(Py_None);
}

static PyObject *py_vector_path(PyObject *self, PyObject *args) {
    int portable = -1;
    if (!PyArg_ParseTuple(args, "|p", &portable)) {
        return NULL;
    }
    if (portable >= 0) {
        choose_vector(portable);
    }
    return PyUnicode_FromString(vector->name);
}

static PyMethodDef functions[] = {METHOD("splits", py_splits),
                                  METHOD("read_merges", py_read_merges),
                                  METHOD("extract", py_extract),
                                  METHOD("find_records", py_find_records),
                                  METHOD("gather", py_gather),
                                  METHOD("spell", py_spell),
                                  METHOD("exit_after_a_signal", py_exit_after_a_signal),
                                  METHOD("vector_path", py_vector_path),
                                  {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", .m_size = -1,
                             .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *self = PyModule_Create(&module);
    PyObject *type = self ? PyType_FromSpec(&kernel_spec) : NULL;
    if (!type || PyModule_AddObjectRef(self, "Kernel", type) ||
        PyModule_AddFunctions(self, word_functions) ||
        PyModule_AddFunctions(self, quality_functions) ||
        PyModule_AddIntConstant(self, "PADDING", PADDING)) {
        Py_CLEAR(self);
    }
    Py_XDECREF(type);
    choose_vector(0);
    return self;
}
