# Reading one field of a record, and putting it in its column.

cpdef enum:  # Shape of core/spec.py
    FREE, INDEXED, PAIR

cpdef enum:  # the steps of reading a record, from core/records.py
    AT_WHERE = -5
    AT_SHAPE = -4
    AT_KEY = -3
    AT_VALUE = -2
    AT_TIMESTAMP = -1

cdef object read_field = records.read_field
cdef object admit = records.admit


cdef object class_attribute(object kind, object name):
    """Unlike `getattr`, this calls no descriptor."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


@cython.final
cdef class FieldReader:
    """Reads one field of a record."""

    cdef object field
    cdef object name  # the field, as an exact str if it is a name
    cdef Py_ssize_t index  # -1 unless the field is a position from the start
    cdef Py_ssize_t place  # where the name stood in the last dict
    cdef bint is_name, is_function
    cdef object attribute_type  # a type of record already found to have the name as an attribute
    cdef Py_ssize_t slot_offset  # of that attribute, if it is in a slot

    def __cinit__(self, field):
        self.field, self.name = field, str(field) if isinstance(field, str) else field
        self.is_name, self.is_function = isinstance(field, str), callable(field)
        self.index = field if type(field) is int and 0 <= field < 1 << 30 else -1

    cdef inline object read(self, object record):
        if type(record) is tuple and 0 <= self.index < len(<tuple>record):
            return (<tuple>record)[self.index]
        if self.is_name and type(record) is dict:
            found = sc_dict_item(record, self.name, EMPTY)
            if found is not EMPTY:
                return found
        return self.read_other(record)

    cdef object read_other(self, object record):
        if self.is_function:
            return self.field(record)
        if not self.is_name:
            return record[self.field]
        if type(record) is self.attribute_type:
            return getattr(record, self.field)
        found = read_field(record, self.field)
        if not hasattr(record, "keys") and "." not in self.field and hasattr(record, self.field):
            kind = type(record)
            offset = sc_slot_offset(kind, class_attribute(kind, self.field))
            self.attribute_type, self.slot_offset = kind, offset
        return found


cdef FieldReader reader_of(field):
    return None if field is None else FieldReader(field)


@cython.final
cdef class InputColumn:
    cdef FieldReader reader  # None for the whole value
    cdef int role
    cdef object side
    cdef Values values
    cdef bint unboxes  # only programs take this column, so a number of any role need not stay an object

    cdef inline int put(self, Py_ssize_t at, object value) except -1:
        return self.put_value(at, value if self.reader is None else self.reader.read(value))

    cdef inline int put_value(self, Py_ssize_t at, object value) except -1:
        cdef int tag
        if self.role == AS_ANY:
            return self.values.put(at, value) if self.unboxes else self.values.put_object(at, value)
        if keeps_numbers(self.role):
            tag = unbox_number(value, self.values.words() + at)
            if is_valid_number(self.role, tag):
                self.values.tags()[at] = tag
                return 0
        return self.put_other(at, value)

    cdef int put_other(self, Py_ssize_t at, object value) except -1:
        cdef int64_t* word = self.values.words() + at
        cdef const char* text = NULL
        cdef int tag
        if self.role == AS_SIDED:
            return self.values.put_object(at, (self.side, value))
        if self.role == AS_PRESENT:
            return self.values.put(at, None if value is None else 1)
        if self.role == AS_HASHABLE:
            if is_item(tag := unbox_key(value, word, &text)):
                return self.values.put_lane(at, Lane(tag, word[0], text))
            hash(value)
            return self.values.put_object(at, canonical(value))
        if self.role == AS_ORDERED and type(value) in (str, DATE_TYPE, DATETIME_TYPE):
            return self.values.put_object(at, value)
        if self.role == AS_HASHED:
            tag = unbox_key(value, word, &text)
            if tag != OBJECT:
                return self.values.put_lane(
                    at, lane(INT, hash_item(tag, word[0], text)) if tag else lane(NONE, 0)
                )
        elif self.role != AS_ORDERED and (value is True or value is False):
            return self.values.put(at, 1 if value else 0)
        return self.values.put(at, admit(self.role, value))
