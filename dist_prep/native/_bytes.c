/* Two loops over bytes that NumPy does several times more slowly. ragged.py has their twins. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

static PyObject *find_records(PyObject *self, PyObject *args) {
    Py_buffer text, out;
    long long base;
    int at_line_start;
    if (!PyArg_ParseTuple(args, "y*Lpw*", &text, &base, &at_line_start, &out)) return NULL;
    const char *start = text.buf, *end = start + text.len, *at = start;
    int64_t *starts = out.buf;
    Py_ssize_t count = 0, newlines = 0, room = out.len / 8;
    for (; at < end; at++, newlines++, at_line_start = 1) {
        if (at_line_start) {
            const char *line = at;
            while (at < end && (*at == ' ' || *at == '\t' || *at == '\r')) at++;
            if ((at == end || *at != '\n') && count++ < room)
                starts[count - 1] = base + (line - start);
        }
        if (!(at = memchr(at, '\n', end - at))) break;
    }
    PyBuffer_Release(&text);
    PyBuffer_Release(&out);
    if (count > room) return PyErr_SetString(PyExc_ValueError, "too many records"), NULL;
    return Py_BuildValue("nn", count, newlines);
}

static PyObject *gather(PyObject *self, PyObject *args) {
    Py_buffer source, starts, sizes, out;
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &source, &starts, &sizes, &out)) return NULL;
    const int64_t *start = starts.buf, *size = sizes.buf;
    const char *from = source.buf;
    Py_ssize_t count = starts.len / 8, used = 0;
    int fits = starts.len == sizes.len;
    for (Py_ssize_t i = 0; fits && i < count; i++) {
        fits = start[i] >= 0 && size[i] >= 0 && size[i] <= source.len - start[i] &&
               size[i] <= out.len - used;
        if (!fits || !size[i]) continue;
        if (i + 8 < count && (uint64_t)start[i + 8] < (uint64_t)source.len)
            __builtin_prefetch(from + start[i + 8]);
        memcpy((char *)out.buf + used, from + start[i], size[i]);
        used += size[i];
    }
    PyBuffer_Release(&source);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&sizes);
    PyBuffer_Release(&out);
    if (!fits) return PyErr_SetString(PyExc_ValueError, "a slice lies outside its buffer"), NULL;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"find_records", find_records, METH_VARARGS}, {"gather", gather, METH_VARARGS}, {0}};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_bytes", .m_methods = methods};

PyMODINIT_FUNC PyInit__bytes(void) { return PyModule_Create(&module); }
