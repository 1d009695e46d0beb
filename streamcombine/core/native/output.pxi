# Building results in bulk, and handing them to Arrow consumers.

cdef extern from "portable.h":
    object sc_new_tuple(object kind, Py_ssize_t size)
    void PyTuple_SET_ITEM(object row, Py_ssize_t at, object item)
    void Py_INCREF(object item)
    void sc_prefetch_place(object items, size_t hashed, int depth)

cdef extern from "portable.h" nogil:
    struct ArrowSchema:
        const char* format
        const char* name
        int64_t flags, n_children
        ArrowSchema** children
        void (*release)(ArrowSchema*) noexcept nogil

    struct ArrowArrayStream:
        int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept nogil
        int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept nogil
        const char* (*get_last_error)(ArrowArrayStream*) noexcept nogil
        void (*release)(ArrowArrayStream*) noexcept nogil
        void* private_data

cdef enum:
    DICT_RUN = 32
    NULLABLE = 2
    ENOMEM = 12

cdef struct Exported:
    ArrowSchema schema
    ArrowArray* arrays  # each is moved out by one get_next
    Py_ssize_t count, taken


def datetimes(Ints times not None, zone):
    cdef list moments = []
    cdef Py_ssize_t at
    moment = None
    for at in range(times.length):
        if at == 0 or times.items()[at] != times.items()[at - 1]:
            moment = box(UTC, min(max(times.items()[at], EARLIEST), LATEST))
            moment = moment if zone is None else moment.astimezone(zone)
        moments.append(moment)
    return moments


@cython.final
cdef class Tuples:
    """Makes each named tuple on demand, since thousands at once would set off the garbage collector."""

    cdef type kind
    cdef tuple columns
    cdef Py_ssize_t at, count

    def __cinit__(self, type kind not None, *columns):
        if not issubclass(kind, tuple) or any([type(column) is not list for column in columns]):
            raise TypeError("expected a named tuple class and lists")
        self.kind, self.columns, self.count = kind, columns, max(map(len, columns))

    def __iter__(self):
        return self

    def __length_hint__(self):
        return self.count - self.at

    def __next__(self):
        cdef Py_ssize_t at = self.at, field
        if at >= self.count:
            raise StopIteration
        self.at = at + 1
        row = sc_new_tuple(self.kind, len(self.columns))
        for field in range(len(self.columns)):
            with cython.boundscheck(True):
                item = (<list>self.columns[field])[at]
            Py_INCREF(item)  # SET_ITEM takes this reference
            PyTuple_SET_ITEM(row, field, item)
        sc_untrack_if_acyclic(row)
        return row


def tuples(kind, *columns):
    return Tuples(kind, *columns)


@cython.boundscheck(True)
def fill_dict(dict target not None, list keys not None, list values not None):
    """A large dict waits for memory up to three times for each key, so a run of keys is prefetched first."""
    cdef size_t hashes[DICT_RUN]
    cdef Py_ssize_t start, at, count
    cdef int depth
    if len(keys) != len(values):
        raise ValueError("there must be a value for each key")
    for start in range(0, len(keys), DICT_RUN):
        count = min(len(keys) - start, DICT_RUN)
        if len(target) > CACHED_KEYS:
            for at in range(count):
                hashes[at] = <size_t><Py_ssize_t>hash(keys[start + at])
            for depth in range(3):
                for at in range(count):
                    sc_prefetch_place(target, hashes[at], depth)
        for at in range(start, start + count):
            target[keys[at]] = values[at]


# Exported data is in plain C memory, so that consumers can release it on any thread, at any time.
cdef void* duplicate(const void* data, size_t size) noexcept nogil:
    cdef void* copy = sc_grown(NULL, 0, size + 1)
    return memcpy(copy, data, size) if copy else NULL


cdef void release_schema(ArrowSchema* schema) noexcept nogil:
    cdef int64_t at
    for at in range(schema.n_children):
        if schema.children[at].release:
            schema.children[at].release(schema.children[at])
        free(schema.children[at])
    free(schema.children)
    sc_free(<void*>schema.format)
    sc_free(<void*>schema.name)
    schema.release = NULL


cdef void release_array(ArrowArray* array) noexcept nogil:
    cdef int64_t at
    for at in range(array.n_children):
        if array.children[at].release:
            array.children[at].release(array.children[at])
        free(array.children[at])
    for at in range(array.n_buffers):
        sc_free(<void*>array.buffers[at])
    free(array.children)
    free(array.buffers)
    array.release = NULL


cdef bint start_schema(
    ArrowSchema* schema, const char* format, const char* name, int64_t width
) noexcept nogil:
    """Leaves a schema that can be released even if memory ran out."""
    memset(schema, 0, sizeof(ArrowSchema))
    schema.release, schema.flags = release_schema, NULLABLE
    schema.format = <const char*>duplicate(format, strlen(format) + 1)
    schema.name = <const char*>duplicate(name, strlen(name) + 1)
    schema.children = <ArrowSchema**>calloc(width + 1, sizeof(ArrowSchema*))
    while schema.children and schema.n_children < width:
        schema.children[schema.n_children] = <ArrowSchema*>calloc(1, sizeof(ArrowSchema))
        if schema.children[schema.n_children] == NULL:
            break
        schema.n_children += 1
    return schema.format != NULL and schema.name != NULL and schema.n_children == width


cdef bint copy_schema(ArrowSchema* target, const ArrowSchema* source) noexcept nogil:
    cdef int64_t at
    cdef bint copied = start_schema(target, source.format, source.name, source.n_children)
    for at in range(source.n_children):
        copied = copied and copy_schema(target.children[at], source.children[at])
    return copied


cdef int export_node(object node, ArrowSchema* schema, ArrowArray* array) except -1:
    cdef bytes format = node.format.encode(), name = node.name.encode()
    array.release, array.length, array.null_count = release_array, node.length, node.null_count
    array.buffers = <const void**>calloc(len(node.buffers) + 1, sizeof(void*))
    array.children = <ArrowArray**>calloc(len(node.children) + 1, sizeof(ArrowArray*))
    if not start_schema(schema, format, name, len(node.children)) or not array.buffers or not array.children:
        raise MemoryError()
    for data in node.buffers:
        array.n_buffers += 1
        if type(data) is Memory:
            array.buffers[array.n_buffers - 1] = (<Memory>data).buffer.data
            (<Memory>data).buffer = Buffer(NULL, 0, 0)
        elif data is not None:
            array.buffers[array.n_buffers - 1] = duplicate(PyBytes_AS_STRING(<bytes?>data), len(data))
        if data is not None and array.buffers[array.n_buffers - 1] == NULL:
            raise MemoryError()
    for child in node.children:
        array.children[array.n_children] = <ArrowArray*>calloc(1, sizeof(ArrowArray))
        if array.children[array.n_children] == NULL:
            raise MemoryError()
        array.n_children += 1
        export_node(child, schema.children[array.n_children - 1], array.children[array.n_children - 1])
    return 0


cdef int stream_schema(ArrowArrayStream* stream, ArrowSchema* schema) noexcept nogil:
    if copy_schema(schema, &(<Exported*>stream.private_data).schema):
        return 0
    release_schema(schema)
    return ENOMEM


cdef int stream_next(ArrowArrayStream* stream, ArrowArray* array) noexcept nogil:
    cdef Exported* exported = <Exported*>stream.private_data
    array.release = NULL
    if exported.taken < exported.count:
        array[0] = exported.arrays[exported.taken]
        exported.taken += 1
    return 0


cdef const char* stream_error(ArrowArrayStream* _stream) noexcept nogil:
    return "out of memory"


cdef void release_stream(ArrowArrayStream* stream) noexcept nogil:
    cdef Exported* exported = <Exported*>stream.private_data
    if exported and exported.schema.release:
        release_schema(&exported.schema)
    cdef Py_ssize_t at
    if exported:
        for at in range(exported.taken, exported.count):
            if exported.arrays[at].release:
                release_array(exported.arrays + at)
        free(exported.arrays)
    free(exported)
    stream.release = NULL


cdef void destroy_capsule(object capsule) noexcept:
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    if stream.release:
        stream.release(stream)
    free(stream)


def arrow_stream(list roots not None):
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>calloc(1, sizeof(ArrowArrayStream))
    if stream == NULL:
        raise MemoryError()
    stream.get_schema, stream.get_next = stream_schema, stream_next
    stream.get_last_error, stream.release = stream_error, release_stream
    capsule = PyCapsule_New(stream, "arrow_array_stream", destroy_capsule)
    cdef Exported* exported = <Exported*>calloc(1, sizeof(Exported))
    if exported == NULL:
        raise MemoryError()
    stream.private_data = exported
    exported.arrays = <ArrowArray*>calloc(len(roots) + 1, sizeof(ArrowArray))
    if exported.arrays == NULL:
        raise MemoryError()
    check_range(1, len(roots), len(roots))
    for root in roots:
        if exported.schema.release:  # they all have the same
            release_schema(&exported.schema)
        exported.count += 1
        export_node(root, &exported.schema, exported.arrays + exported.count - 1)
    return capsule
