# The usual records, a column at a time: tuples, dicts and objects with slots, holding text and numbers.
#
# Nothing here makes a Python object or runs a user's code, so the references can be borrowed. Each pass
# returns how many records in a row it could take. The next is left to `Intake.read`, which reports errors.

cdef extern from "portable.h":
    const bint SC_CAN_BORROW
    bint PyTuple_CheckExact(PyObject* item)
    bint PyDict_CheckExact(PyObject* item)
    bint PyFloat_CheckExact(PyObject* item)
    bint PyLong_CheckExact(PyObject* item)
    Py_ssize_t PyTuple_GET_SIZE(PyObject* item)
    PyObject* PyTuple_GET_ITEM(PyObject* item, Py_ssize_t at) nogil
    PyObject** PySequence_Fast_ITEMS(object items)
    double sc_float(PyObject* item)
    bint sc_int64(PyObject* item, int64_t* word)
    PyObject* sc_named_item(PyObject* items, PyObject* name, Py_ssize_t* place)

cdef enum:
    PLAIN_RUN = 32  # records whose objects stay in the processor's first cache from pass to pass


cdef inline void prefetch_records(list batch, Py_ssize_t start, Py_ssize_t count) noexcept:
    cdef Py_ssize_t at
    for at in range(start, start + count):
        sc_prefetch_records(batch, at)


cdef inline int plain_number(PyObject* item, int64_t* word) noexcept:
    if PyFloat_CheckExact(item):
        word[0] = sc_word(sc_float(item))
        return FLOAT
    if PyLong_CheckExact(item):
        return INT if sc_int64(item, word) else OBJECT
    word[0] = 0
    return NONE if item == <PyObject*>None else OBJECT


cdef Py_ssize_t plain_shapes(PyObject** batch, Py_ssize_t count, int shape) noexcept:
    cdef Py_ssize_t at
    for at in range(0 if shape == FREE else count):
        if not PyTuple_CheckExact(batch[at]) or shape == PAIR and PyTuple_GET_SIZE(batch[at]) != 2:
            return at
    return count


cdef Py_ssize_t plain_fields(
    FieldReader reader, PyObject** batch, Py_ssize_t count, PyObject** items
) noexcept:
    cdef Py_ssize_t at, index = reader.index, place = reader.place
    cdef PyObject* name = <PyObject*>reader.name
    cdef PyObject* item
    if index >= 0:
        for at in range(count):
            if not PyTuple_CheckExact(batch[at]) or index >= PyTuple_GET_SIZE(batch[at]):
                return at
            items[at] = PyTuple_GET_ITEM(batch[at], index)
        return count
    if not sc_is_ascii(name):
        return 0
    for at in range(count):
        if PyDict_CheckExact(batch[at]):
            item = sc_named_item(batch[at], name, &place)
        elif reader.slot_offset and <PyObject*>batch[at].ob_type == <PyObject*>reader.attribute_type:
            item = (<PyObject**>(<char*>batch[at] + reader.slot_offset))[0]
        else:
            item = NULL
        if item == NULL:
            return at
        items[at] = item
        sc_prefetch(item)
    reader.place = place
    return count


cdef inline Py_ssize_t plain_values(
    InputColumn column, PyObject** items, Py_ssize_t count, Py_ssize_t first
) except -1:
    cdef uint8_t* tags = column.values.tags() + first
    cdef int64_t* words = column.values.words() + first
    cdef int tag, role = column.role
    cdef Lane value = lane(NONE, 0)
    cdef size_t size = 0
    cdef Py_ssize_t at
    if role == AS_ANY:
        for at in range(count):
            tags[at] = plain_number(items[at], words + at) if column.unboxes else OBJECT
            if tags[at] == OBJECT:
                column.values.put_object(first + at, <object>items[at])
    elif role == AS_PRESENT:
        for at in range(count):
            tags[at] = words[at] = items[at] != <PyObject*>None  # NONE, or the INT 1
    elif keeps_numbers(role):
        for at in range(count):
            tag = plain_number(items[at], words + at)
            if not is_valid_number(role, tag):
                return at
            tags[at] = tag
    elif role == AS_HASHABLE:
        for at in range(count):
            value.tag = plain_number(items[at], &value.word)
            if value.tag == OBJECT:
                if not sc_is_ascii(items[at]):
                    return at
                value.text = sc_ascii(items[at], &size)
                value.tag, value.word = TEXT, size
            column.values.put_lane(first + at, value)
    else:
        return 0
    return count


cdef Py_ssize_t plain_times(Timestamps stamps, PyObject** items, Py_ssize_t count, int64_t* times) except -1:
    cdef Py_ssize_t at
    cdef int64_t word, time
    cdef int tag
    for at in range(count):
        tag = plain_number(items[at], &word)
        time = stamps.of_number(tag, word)
        if time == BEGIN:
            return at
        times[at] = time
    return count


cdef inline Py_ssize_t plain_keys(Keys keys, PyObject** items, Py_ssize_t count) except -1:
    cdef Cell* cells = keys.cells() + keys.length
    cdef Py_ssize_t at
    cdef size_t size
    cdef int64_t word
    cdef const char* text
    for at in range(count):
        if sc_is_ascii(items[at]):
            text = sc_ascii(items[at], &size)
            if size >= MAX_KEY_BYTES:
                return at
            set_text(cells + at, &keys.arena, text, size)
        elif PyLong_CheckExact(items[at]) and sc_int64(items[at], &word):
            set_scalar(cells + at, INT, word)
            keys.kinds |= 1
        else:
            return at
    return count
