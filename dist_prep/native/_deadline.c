/* A thread that ends the process some seconds after a signal, whatever holds the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static int signals, seconds, code;
static char message[256];

static void *wait_and_exit(void *unused) {
    sigset_t all;
    char number;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    if (read(signals, &number, 1) != 1) return NULL;
    sleep(seconds);
    if (write(2, message, strlen(message)) < 0) _exit(code);
    _exit(code);
}

static PyObject *watch(PyObject *self, PyObject *args) {
    const char *text;
    pthread_t thread;
    if (!PyArg_ParseTuple(args, "iiiy", &signals, &seconds, &code, &text)) return NULL;
    strncpy(message, text, sizeof message - 1);
    if (!pthread_create(&thread, NULL, wait_and_exit, NULL)) pthread_detach(thread);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"watch", watch, METH_VARARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_deadline", .m_methods = methods};

PyMODINIT_FUNC PyInit__deadline(void) { return PyModule_Create(&module); }
