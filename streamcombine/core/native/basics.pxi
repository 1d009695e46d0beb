# Constants, growable memory, and boxing.

cdef extern from "portable.h" nogil:
    void sc_prefetch(const void* address)
    void sc_prefetch_near(const void* address)
    bint sc_unlikely(bint condition)
    void sc_prefetch_after(const void* address, size_t size)
    int sc_trailing_zeros(uint64_t bits)
    uint64_t sc_fold(uint64_t a, uint64_t b)
    bint sc_add_overflows(int64_t a, int64_t b, int64_t* total)
    bint sc_one_add_overflows(int64_t a, int64_t b, int64_t* total)
    bint sc_subtract_overflows(int64_t a, int64_t b, int64_t* difference)
    bint sc_multiply_overflows(int64_t a, int64_t b, int64_t* product)
    uint64_t sc_load64(const void* at)
    uint64_t sc_load32(const void* at)
    uint64_t sc_load16(const void* at)
    double sc_real(int64_t word)
    int64_t sc_word(double real)
    bint isunordered(double a, double b)

cdef extern from "memory.h" nogil:
    void* sc_zeroed(size_t size)
    void* sc_grown(void* block, size_t old_size, size_t size)
    void sc_free(void* block)
    void sc_join_freed()
    void sc_count_spare_users(int change)

cdef extern from "portable.h":
    void sc_prefetch_records(object batch, Py_ssize_t at)
    object sc_list_item(object items, Py_ssize_t at, object missing)
    object sc_dict_item(object items, object key, object missing)
    Py_ssize_t sc_slot_offset(object kind, object descriptor)
    void sc_untrack_if_acyclic(object row)
    bint sc_is_ascii(PyObject* item)
    const char* sc_ascii(PyObject* text, size_t* size)
    const char* sc_utf8(object text, Py_ssize_t* size)

# Tag, Role and Kind of core/spec.py, as C constants. Each `cpdef enum` of the extension copies Python
# constants, and tests/core/test_interface.py compares the two.
cpdef enum:
    NONE, INT, FLOAT, BOOL, DATE, NAIVE, UTC, OBJECT, TEXT, BYTES, TUPLE

cpdef enum:
    AS_ANY, AS_NUMBER, AS_REAL, AS_FLOAT, AS_MACHINE, AS_INTEGER, AS_ORDERED, AS_PRESENT
    AS_HASHABLE, AS_HASHED, AS_SIDED

cpdef enum:
    CUSTOM, COUNT, SUM, MEAN, MIN, MAX, VARIANCE, STDDEV, FIRST, LAST, QUANTILE, APPROX_DISTINCT
    COLLECT, DISTINCT, TALLY, LARGEST, EXACT_QUANTILE, WEIGHTED_MEAN, CORRELATION, MIN_BY, MAX_BY

cdef enum:
    MIXED = -1  # in place of a tag: the values have several
    UNFIT = -2  # in place of a tag: only Python code can handle the value
    LONG_LOOP = 1024  # for less than this, getting the GIL back may cost more than the loop
    CACHED_KEYS = 16384  # a table with fewer is in the processor's cache and gains nothing from prefetching
    CACHE_LINE = 64
    WARMED_BYTES = 2 << 20
    COLUMN_LANES = 1024  # the rows of Arrow columns that go from step to step together
    LOOKAHEAD = 48  # rows between a prefetch and its use

cdef Py_ssize_t ANY_NUMBER = <Py_ssize_t>1 << 62  # in place of a limit
cdef int64_t BEGIN = spec.BEGIN
cdef int64_t END = spec.END
cdef int64_t EARLIEST = instants.EARLIEST
cdef int64_t LATEST = instants.LATEST
cdef int64_t DAY = instants.DAY
cdef int64_t EXACT_IN_FLOAT = <int64_t>1 << 53
cdef object NAN = nan
cdef object MALFORMED = Malformed
cdef object EPOCH = instants.EPOCH
cdef object NAIVE_EPOCH = instants.NAIVE_EPOCH
cdef object EPOCH_DATE = NAIVE_EPOCH.date()
cdef object DATE_TYPE = date
cdef object DATETIME_TYPE = datetime


cdef struct Lane:  # one value
    int tag
    int64_t word  # for TEXT, its size
    const char* text  # for OBJECT, the object; whoever set this keeps either alive

cdef struct Buffer:
    char* data
    size_t size  # bytes in use, where the owner does not count them itself
    size_t capacity


cdef int out_of_memory() except -1 with gil:
    raise MemoryError()


cdef int grow(Buffer* buffer, size_t needed) except -1 nogil:
    cdef size_t capacity = max(needed, 2 * buffer.capacity, <size_t>64)
    cdef char* data = <char*>sc_grown(buffer.data, buffer.capacity, capacity)
    if data == NULL:
        out_of_memory()
    buffer.data = data
    buffer.capacity = capacity
    return 0


cdef void* zeroed(size_t size) except NULL nogil:
    cdef void* data = sc_zeroed(size)
    if data == NULL:
        out_of_memory()
    return data


def keep_spares(bint keeps):
    sc_count_spare_users(1 if keeps else -1)


cdef inline int reserve(Buffer* buffer, size_t needed) except -1 nogil:
    return grow(buffer, needed) if needed > buffer.capacity else 0


cdef inline int extend(Buffer* buffer, const void* data, size_t size) except -1 nogil:
    if size:
        reserve(buffer, buffer.size + size)
        memcpy(buffer.data + buffer.size, data, size)
        buffer.size += size
    return 0


cdef inline void copy_long(char* target, const char* source, size_t size) noexcept nogil:
    """For 16 bytes or more. Keys are so short that a call of `memcpy` would cost more than the copying."""
    cdef size_t at = 0
    while at + 16 < size:
        memcpy(target + at, source + at, 16)
        at += 16
    memcpy(target + size - 16, source + size - 16, 16)


cdef inline int extend_long(Buffer* buffer, const char* data, size_t size) except -1 nogil:
    reserve(buffer, buffer.size + size)
    copy_long(buffer.data + buffer.size, data, size)
    buffer.size += size
    return 0


cdef Py_ssize_t fill(Buffer* buffer, bytes data, Py_ssize_t width) except -1:
    """Copy in stored items of `width` bytes, and return how many there are."""
    if len(data) % width:
        raise ValueError("a stored buffer ends in the middle of an item")
    buffer.size = 0
    extend(buffer, PyBytes_AS_STRING(data), len(data))
    return len(data) // width


cdef void warm(const void* data, size_t size, Py_ssize_t reads) noexcept nogil:
    """Load a table from start to end, if so many reads at random would fetch most of it more slowly."""
    cdef size_t at
    if size <= WARMED_BYTES and size <= <size_t>reads * CACHE_LINE:
        for at in range(size // CACHE_LINE):
            sc_prefetch(<const char*>data + at * CACHE_LINE)


cdef inline bytes to_bytes(const void* data, Py_ssize_t size):
    return PyBytes_FromStringAndSize(<const char*>data, size)


cdef inline int64_t floor_mod(int64_t number, int64_t divisor) noexcept nogil:
    """C's own remainder rounds toward zero, which would misplace times before 1970."""
    cdef int64_t remainder = number % divisor
    return remainder + divisor if remainder < 0 else remainder


cdef inline int64_t floor_div(int64_t number, int64_t divisor) noexcept nogil:
    return number // divisor - (number % divisor < 0)


cdef inline bint fits_float(int64_t number) noexcept nogil:
    return -EXACT_IN_FLOAT <= number <= EXACT_IN_FLOAT


cdef inline bint is_word(int tag) noexcept nogil:
    """Whether the tag and one word hold the whole value."""
    return tag in (NONE, INT, FLOAT, BOOL, DATE, NAIVE, UTC)


cdef inline bint is_addable(int tag) noexcept nogil:
    return tag in (NONE, INT, FLOAT)


cdef inline bint needs_number(int role) noexcept nogil:
    return role in (AS_NUMBER, AS_REAL, AS_FLOAT, AS_MACHINE, AS_INTEGER)


cdef inline bint keeps_numbers(int role) noexcept nogil:
    """Whether a column of this role holds a valid int or float unchanged, as a tag and a word."""
    return needs_number(role) or role == AS_ORDERED


cdef inline bint is_valid_number(int role, int tag) noexcept nogil:
    return tag in (NONE, INT) or tag == FLOAT and role != AS_INTEGER


cdef inline bint is_real(int tag, int64_t word) noexcept nogil:
    """Whether a float holds the value exactly."""
    return tag == FLOAT or tag == INT and fits_float(word)


cdef inline double as_real(int tag, int64_t word) noexcept nogil:
    return sc_real(word) if tag == FLOAT else <double>word


cdef object box(int tag, int64_t word):
    if tag == INT:
        return word
    if tag == FLOAT:
        return sc_real(word) if sc_real(word) == sc_real(word) else NAN
    if tag == NONE:
        return None
    if (tag == UTC or tag == NAIVE) and EARLIEST <= word <= LATEST:
        return (EPOCH if tag == UTC else NAIVE_EPOCH) + timedelta_new(
            <int>(word // DAY), <int>(word % DAY // 1000000), <int>(word % 1000000)
        )
    return encoding.box(tag, word)


cdef inline int unbox_number(object value, int64_t* word) noexcept:
    """The tag of None, a float or a 64-bit int; OBJECT for anything else."""
    cdef int overflow = 0
    if type(value) is float:
        word[0] = sc_word(PyFloat_AS_DOUBLE(value))
        return FLOAT
    if type(value) is int:
        word[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
        return OBJECT if overflow else INT
    word[0] = 0
    return NONE if value is None else OBJECT


cdef int check_range(Py_ssize_t start, Py_ssize_t stop, Py_ssize_t length) except -1:
    if not 0 <= start <= stop <= length:
        raise IndexError(f"rows {start} to {stop} of {length}")
    return 0
