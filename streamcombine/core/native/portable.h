/* What differs between compilers and systems, each with a plain C fallback; and Arrow's C structs. */
#include <Python.h>
#include <stdint.h>
#include <string.h>
#include <structmember.h>

#if PY_BIG_ENDIAN || SIZEOF_VOID_P != 8
#error "The compiled core needs a 64-bit little-endian machine; elsewhere the pure-Python core is used."
#endif

/* Into the second cache, which can wait for more lines at once than the first. Without the empty asm, GCC
   finds that a function which only prefetches has no effect, and drops the calls to it. */
#if defined(__GNUC__)
#define sc_prefetch(address) do { __builtin_prefetch(address, 0, 2); __asm__ volatile(""); } while (0)
#define sc_prefetch_near(address) __builtin_prefetch(address)
#else
#define sc_prefetch(address) ((void)(address))
#define sc_prefetch_near sc_prefetch
#endif

#if defined(__GNUC__)
#define sc_unlikely(condition) __builtin_expect(!!(condition), 0)
#define sc_trailing_zeros __builtin_ctzll
#else
#define sc_unlikely(condition) (condition)
static inline int sc_trailing_zeros(uint64_t bits) {
    int count = 0;
    while (!(bits >> count & 1)) count++;
    return count;
}
#endif

/* The hottest loops are also built for AVX2 and BMI2, and the loader picks one. Their results are the same.
   Each is defined in Cython, under this name. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)
#define SC_CLONED __attribute__((target_clones("arch=x86-64-v3", "default"))) static
SC_CLONED Py_ssize_t sc_add_by_eights(int64_t *, const int64_t *, const uint8_t *, const int64_t *, Py_ssize_t,
                                      Py_ssize_t, Py_ssize_t);
SC_CLONED void sc_compare_vectors(int, int, const int64_t *, const int64_t *, int64_t *, Py_ssize_t);
SC_CLONED Py_ssize_t sc_find_codes(const uint64_t *, int, const int64_t *, Py_ssize_t, int64_t *, int64_t *);
SC_CLONED Py_ssize_t sc_read_short_numbers(const void *, const char *, const uint64_t *, Py_ssize_t, uint8_t *,
                                           int64_t *, int64_t *);
SC_CLONED Py_ssize_t sc_find_short_texts(const void *, const void *, const void *, Py_ssize_t, int64_t *, int64_t *);
#endif

/* The place need not exist, so its address is not worked out as a pointer. */
#define sc_prefetch_after(address, bytes) sc_prefetch((const void *)((uintptr_t)(address) + (bytes)))

/* The low half of the first of four slots whose high half is `hashed`, or 0. */
#if defined(__SSE2__)
#include <emmintrin.h>
static inline uint32_t sc_row_among_four(const uint64_t *slots, uint32_t hashed) {
    __m128 highs = _mm_shuffle_ps(_mm_loadu_ps((const float *)slots), _mm_loadu_ps((const float *)(slots + 2)), 0xDD);
    int equal = _mm_movemask_ps(_mm_castsi128_ps(_mm_cmpeq_epi32(_mm_castps_si128(highs), _mm_set1_epi32((int)hashed))));
    return (uint32_t)slots[sc_trailing_zeros(equal | 8)] & -(uint32_t)(equal != 0);
}
#else
static inline uint32_t sc_row_among_four(const uint64_t *slots, uint32_t hashed) {
    uint32_t row = 0;
    for (int at = 3; at >= 0; at--) row = slots[at] >> 32 == hashed ? (uint32_t)slots[at] : row;
    return row;
}
#endif

/* The two halves of a 128-bit product, combined. */
static inline uint64_t sc_fold(uint64_t a, uint64_t b) {
#if defined(__GNUC__) && defined(__x86_64__)
    uint64_t high; /* GCC would pass the halves of a __uint128_t through the stack */
    __asm__("mulq %2" : "+a"(a), "=d"(high) : "r"(b) : "cc");
    return a ^ high;
#elif defined(__SIZEOF_INT128__)
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
#else
    uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
    uint64_t cross = (a0 * b0 >> 32) + (uint32_t)(a1 * b0) + a0 * b1;
    return (a * b) ^ (a1 * b1 + (a1 * b0 >> 32) + (cross >> 32));
#endif
}

static inline int sc_add_overflows(int64_t a, int64_t b, int64_t *sum) {
    *sum = (int64_t)((uint64_t)a + (uint64_t)b);
    return ((a ^ *sum) & (b ^ *sum)) < 0;
}

/* The same, for a branch. The form above suits loops that are vectorized. */
#if defined(__GNUC__)
#define sc_one_add_overflows __builtin_add_overflow
#else
#define sc_one_add_overflows sc_add_overflows
#endif

static inline int sc_subtract_overflows(int64_t a, int64_t b, int64_t *difference) {
    *difference = (int64_t)((uint64_t)a - (uint64_t)b);
    return ((a ^ b) & (a ^ *difference)) < 0;
}

static inline int sc_multiply_overflows(int64_t a, int64_t b, int64_t *product) {
#if defined(__GNUC__)
    return __builtin_mul_overflow(a, b, product);
#else
    *product = (int64_t)((uint64_t)a * (uint64_t)b);
    return a == -1 ? b == INT64_MIN : a != 0 && *product / a != b;
#endif
}

static inline uint64_t sc_load64(const void *at) { uint64_t word; memcpy(&word, at, 8); return word; }
static inline uint64_t sc_load32(const void *at) { uint32_t word; memcpy(&word, at, 4); return word; }
static inline uint64_t sc_load16(const void *at) { uint16_t word; memcpy(&word, at, 2); return word; }
static inline double sc_real(int64_t word) { double real; memcpy(&real, &word, 8); return real; }
static inline int64_t sc_word(double real) { int64_t word; memcpy(&word, &real, 8); return word; }

/* Start loading the records ahead of list[at]. Without a GIL the list's storage may move under us. */
static inline void sc_prefetch_records(PyObject *list, Py_ssize_t at) {
#if !defined(Py_GIL_DISABLED)
    if (at + 128 < PyList_GET_SIZE(list)) {
        PyObject *near = PyList_GET_ITEM(list, at + 64);
        sc_prefetch((char *)PyList_GET_ITEM(list, at + 128) + 8);
        sc_prefetch((char *)PyList_GET_ITEM(list, at + 128) + 39);
        if (PyTuple_CheckExact(near) && PyTuple_GET_SIZE(near) >= 2) {
            sc_prefetch((char *)PyTuple_GET_ITEM(near, 0) + 8);
            sc_prefetch((char *)PyTuple_GET_ITEM(near, 0) + 56);
            sc_prefetch((char *)PyTuple_GET_ITEM(near, 1) + 8);
            sc_prefetch((char *)PyTuple_GET_ITEM(near, PyTuple_GET_SIZE(near) - 1) + 8);
        } else if (PyDict_CheckExact(near)) {
            for (int line = 0; line < 3; line++) sc_prefetch((char *)((PyDictObject *)near)->ma_keys + 64 * line);
        }
    }
#endif
}

/* New references, or `missing`. Without a GIL, another thread may change a user's list or dict at any
   moment, and what Cython writes for an index or for `get` borrows the item first. */
static inline PyObject *sc_list_item(PyObject *list, Py_ssize_t at, PyObject *missing) {
#if defined(Py_GIL_DISABLED)
    PyObject *item = PyList_GetItemRef(list, at);
    if (item != NULL) return item;
    PyErr_Clear();
    return Py_NewRef(missing);
#else
    return Py_NewRef(at < PyList_GET_SIZE(list) ? PyList_GET_ITEM(list, at) : missing);
#endif
}

static inline PyObject *sc_dict_item(PyObject *dict, PyObject *key, PyObject *missing) {
    PyObject *item;
#if defined(Py_GIL_DISABLED)
    if (PyDict_GetItemRef(dict, key, &item) != 0) return item;
#else
    item = PyDict_GetItemWithError(dict, key);
    if (item != NULL || PyErr_Occurred()) return Py_XNewRef(item);
#endif
    return Py_NewRef(missing);
}

#if defined(Py_GIL_DISABLED)
#define SC_CAN_BORROW 0
#else
#define SC_CAN_BORROW 1
#endif

static inline int sc_is_ascii(PyObject *item) {
    return PyUnicode_CheckExact(item) && PyUnicode_IS_COMPACT_ASCII(item);
}

static inline const char *sc_ascii(PyObject *text, size_t *size) {
    *size = (size_t)((PyASCIIObject *)text)->length;
    return (const char *)((PyASCIIObject *)text + 1);
}

#define sc_float PyFloat_AS_DOUBLE

static inline int sc_int64(PyObject *item, int64_t *word) {
    int overflow;
#if PY_VERSION_HEX >= 0x030C0000
    if (PyUnstable_Long_IsCompact((PyLongObject *)item)) {
        *word = PyUnstable_Long_CompactValue((PyLongObject *)item);
        return 1;
    }
#else
    if (Py_SIZE(item) == 1) {
        *word = ((PyLongObject *)item)->ob_digit[0];
        return 1;
    }
#endif
    *word = PyLong_AsLongLongAndOverflow(item, &overflow);
    return !overflow;
}

static inline int sc_is_name(PyObject *key, PyObject *name) {
    size_t key_size, size;
    if (key == name) return 1;
    if (!sc_is_ascii(key)) return 0;
    const char *key_text = sc_ascii(key, &key_size), *text = sc_ascii(name, &size);
    return key_size == size && memcmp(key_text, text, size) == 0;
}

/* The key and value at one place of a dict, or NULL to ask PyDict_Next, which costs a call. The layout is that
   of CPython's pycore_dict.h, for the versions that have been checked against it. */
#if SC_CAN_BORROW && PY_VERSION_HEX < 0x030F0000 && !defined(PYPY_VERSION)
struct sc_dict_keys {
    Py_ssize_t references;
    uint8_t log2_size, log2_index_bytes, kind;
    uint32_t version;
    Py_ssize_t usable, entries;
};
static inline PyObject **sc_dict_entry(PyObject *dict, Py_ssize_t place) {
    struct sc_dict_keys *keys = (struct sc_dict_keys *)((PyDictObject *)dict)->ma_keys;
    int holds_text_keys_and_values = keys->kind == 1 && ((PyDictObject *)dict)->ma_values == NULL;
    if (!holds_text_keys_and_values || place >= keys->entries) return NULL;
    PyObject **entry = (PyObject **)((char *)(keys + 1) + ((size_t)1 << keys->log2_index_bytes)) + 2 * place;
    return entry[1] == NULL ? NULL : entry;
}

/* Start loading what a dict reads to add a key: at depth 0 the places that it tries, at 1 their entries, and
   at 2 the keys of those. Each depth reads what the one before has loaded. */
static inline void sc_prefetch_place(PyObject *dict, size_t hash, int depth) {
    struct sc_dict_keys *keys = (struct sc_dict_keys *)((PyDictObject *)dict)->ma_keys;
    if (keys->log2_index_bytes != keys->log2_size + 2) return; /* its places are not of four bytes */
    int32_t *places = (int32_t *)(keys + 1);
    size_t mask = ((size_t)1 << keys->log2_size) - 1, at = hash & mask;
    for (int tries = 0; tries < 3; tries++, hash >>= 5, at = (5 * at + hash + 1) & mask) {
        if (depth == 0) {
            sc_prefetch(places + at);
            continue;
        }
        if (places[at] < 0) return;
        PyObject **entry = (PyObject **)(places + mask + 1) + (keys->kind == 0 ? 3 : 2) * (size_t)places[at];
        sc_prefetch(depth == 2 && keys->kind == 1 ? (char *)((uintptr_t)entry[0] + 24) : (char *)entry);
    }
}
#else
#define sc_prefetch_place(dict, hash, depth) ((void)0)
#define sc_dict_entry(dict, place) NULL
#endif

/* A dict's item under an ASCII name, borrowed, or NULL. Records tend to share a layout, so the `place` where
   it last stood is tried first; CPython checks that against the dict's size. Unlike a lookup by hash, this
   never calls a key's __eq__. */
static inline PyObject *sc_named_item(PyObject *dict, PyObject *name, Py_ssize_t *place) {
    PyObject *key, *item, **entry = sc_dict_entry(dict, *place);
    if (entry != NULL && sc_is_name(entry[0], name)) return entry[1];
    Py_ssize_t next = *place;
    if (PyDict_Next(dict, &next, &key, &item) && sc_is_name(key, name)) return item;
    for (*place = next = 0; PyDict_Next(dict, &next, &key, &item); *place = next)
        if (sc_is_name(key, name)) return item;
    return NULL;
}

/* The item of a dict under an ASCII name, or of a tuple at an index from its start; borrowed, or NULL. */
static inline PyObject *sc_plain_item(PyObject *owner, PyObject *key, Py_ssize_t *place) {
    int64_t index;
    if (PyDict_CheckExact(owner))
        return sc_is_ascii(key) && PyDict_GET_SIZE(owner) <= 64 ? sc_named_item(owner, key, place) : NULL;
    if (!PyTuple_CheckExact(owner) || !PyLong_CheckExact(key) || !sc_int64(key, &index)) return NULL;
    return 0 <= index && index < PyTuple_GET_SIZE(owner) ? PyTuple_GET_ITEM(owner, index) : NULL;
}

/* As sc_plain_attribute, for a class with no metaclass of its own, as in `Settings.LIMIT`. */
static inline int sc_class_attribute(PyTypeObject *owner, PyObject *name, PyObject **found) {
    if (_PyType_Lookup(&PyType_Type, name) != NULL) return -1;
    PyObject *value = _PyType_Lookup(owner, name);
    if (value == NULL || Py_TYPE(value)->tp_descr_get != NULL) return -1;
    *found = Py_NewRef(value);
    return 1;
}

/* Gets an attribute if that runs no Python code: one in the instance's dict, a slot, a named tuple's field,
   or a plain value of the class. Gives 1 and a new reference, 0 if there is none, or -1 if it cannot tell. */
static inline int sc_plain_attribute(PyObject *owner, PyObject *name, PyObject **found) {
    if (PyType_CheckExact(owner)) return sc_class_attribute((PyTypeObject *)owner, name, found);
    PyTypeObject *type = Py_TYPE(owner);
    int is_module = PyModule_CheckExact(owner);
    if (type->tp_getattro != PyObject_GenericGetAttr && !is_module) return -1;
    PyObject *descriptor = _PyType_Lookup(type, name);
    if (descriptor != NULL && Py_TYPE(descriptor)->tp_descr_get != NULL
        && !Py_IS_TYPE(descriptor, &PyMemberDescr_Type)
        && !(PyTuple_Check(owner) && strstr(Py_TYPE(descriptor)->tp_name, "collections._tuplegetter")))
        return -1;
    *found = PyObject_GenericGetAttr(owner, name);
    if (*found != NULL) return 1;
    int is_absent = PyErr_ExceptionMatches(PyExc_AttributeError) && !is_module; /* it may have a __getattr__ */
    PyErr_Clear();
    return is_absent ? 0 : -1;
}

/* Whether a named field of `owner` may be an item rather than an attribute. */
static inline int sc_is_mapping_like(PyObject *owner) {
    PyMappingMethods *mapping = Py_TYPE(owner)->tp_as_mapping;
    return mapping != NULL && mapping->mp_subscript != NULL
        && (Py_TYPE(owner)->tp_getattro != PyObject_GenericGetAttr || PyObject_HasAttrString(owner, "keys"));
}

/* Where instances of `kind` keep the attribute that `descriptor` reads, if it is a plain slot; else 0. */
static inline Py_ssize_t sc_slot_offset(PyObject *kind, PyObject *descriptor) {
    PyTypeObject *type = (PyTypeObject *)kind;
    if (type->tp_getattro != PyObject_GenericGetAttr || !Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) return 0;
    PyMemberDef *member = ((PyMemberDescrObject *)descriptor)->d_member;
    return member->type == T_OBJECT_EX && PyType_IsSubtype(type, PyDescr_TYPE(descriptor)) ? member->offset : 0;
}

static inline const char *sc_utf8(PyObject *text, Py_ssize_t *size) {
    if (PyUnicode_IS_COMPACT_ASCII(text)) {
        *size = PyUnicode_GET_LENGTH(text);
        return (const char *)((PyASCIIObject *)text + 1);
    }
    const char *data = PyUnicode_AsUTF8AndSize(text, size);
    if (data == NULL) PyErr_Clear(); /* a lone surrogate: the caller keeps the object instead */
    return data;
}

/* An instance of a subclass of tuple, with its items still to be set. */
static inline PyObject *sc_new_tuple(PyObject *kind, Py_ssize_t size) {
    PyObject *made = PyType_GenericAlloc((PyTypeObject *)kind, size);
#if PY_VERSION_HEX >= 0x030E0000
    if (made != NULL) ((PyTupleObject *)made)->ob_hash = -1; /* 0 would pass for its cached hash */
#endif
    return made;
}

/* Spares the garbage collector a tuple that can be in no cycle. It does this itself only for exact tuples. */
static inline void sc_untrack_if_acyclic(PyObject *row) {
    if (Py_TYPE(row)->tp_dictoffset != 0) return;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(row); at++) {
        PyObject *item = PyTuple_GET_ITEM(row, at);
        if (PyType_IS_GC(Py_TYPE(item)) && (!PyTuple_Check(item) || PyObject_GC_IsTracked(item))) return;
    }
    PyObject_GC_UnTrack(row);
}

struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
    void (*release)(struct ArrowSchema *);
    void *private_data;
};

struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
};

struct ArrowArrayStream {
    int (*get_schema)(struct ArrowArrayStream *, struct ArrowSchema *);
    int (*get_next)(struct ArrowArrayStream *, struct ArrowArray *);
    const char *(*get_last_error)(struct ArrowArrayStream *);
    void (*release)(struct ArrowArrayStream *);
    void *private_data;
};
