# The usual kinds of timestamp. core/instants.py takes the others, and raises every error.

from cpython.unicode cimport PyUnicode_1BYTE_KIND, PyUnicode_DATA, PyUnicode_KIND

cdef object from_iso_text = datetime.fromisoformat


@cython.final
cdef class Timestamps:
    cdef int64_t multiply, divide, most  # from an integer's unit to microseconds, for up to `most` of them
    cdef double scale  # the same for floats
    cdef object ticks_per_second, zone
    cdef Intervals offsets  # of `zone` from UTC, by wall time

    def __cinit__(self, ticks_per_second, zone):
        self.ticks_per_second, self.zone = ticks_per_second, zone
        self.multiply, self.divide = max(1, 1000000 // ticks_per_second), max(1, ticks_per_second // 1000000)
        self.most = END // self.multiply
        self.scale = instants.SECOND / ticks_per_second
        if zone is not None:
            self.offsets = Intervals(instants.zone_offsets(zone))

    cdef inline int64_t of_number(self, int tag, int64_t word) noexcept nogil:
        """Microseconds, or BEGIN for what is not a valid timestamp."""
        cdef double scaled
        if tag == FLOAT:
            scaled = sc_real(word) * self.scale + 0.5
            if not <double>EARLIEST <= scaled <= <double>LATEST:
                return BEGIN
            return <int64_t>scaled - (scaled < <double><int64_t>scaled)  # floor(), without a call
        if tag == INT and self.divide > 1:
            word = floor_div(word, self.divide)
        elif tag == INT and -self.most <= word <= self.most:
            word *= self.multiply
        else:
            return BEGIN
        return word if EARLIEST <= word <= LATEST else BEGIN

    cdef inline int64_t of_word(self, int tag, int64_t word) except? -1 nogil:
        if tag == DATE or tag == NAIVE:
            if tag == DATE:
                word *= DAY
            if self.offsets is not None and EARLIEST <= word <= LATEST:
                self.offsets.move_to(word)
                word -= self.offsets.recent.detail
        elif tag != UTC:
            return self.of_number(tag, word)
        return word if EARLIEST <= word <= LATEST else BEGIN

    cdef inline int64_t of_object(self, object stamp) except? -1:
        cdef int64_t word
        cdef int tag = unbox_number(stamp, &word)
        if tag == OBJECT:
            tag = unbox_moment(stamp, &word)
        word = self.of_word(tag, word)
        return instants.to_micros(stamp, self.ticks_per_second, self.zone) if word == BEGIN else word


cdef inline bint skip_shape(const char** text, const char* shape) noexcept:
    """Moves past `shape` if the text begins with it. A digit in `shape` stands for any up to itself."""
    cdef Py_ssize_t at = 0
    while shape[at]:
        if not (c"0" <= text[0][at] <= shape[at] if c"0" <= shape[at] <= c"9" else text[0][at] == shape[at]):
            return False
        at += 1
    text[0] += at
    return True


cdef bint is_plain_time(str stamp) noexcept:
    """Whether `stamp` matches time_text.PLAIN, the shapes that `fromisoformat` is known to read rightly."""
    if PyUnicode_KIND(stamp) != PyUnicode_1BYTE_KIND:
        return False
    cdef const char* text = <const char*>PyUnicode_DATA(stamp)  # ends with a NUL, which no shape has
    cdef const char* end = text + len(stamp)
    if not skip_shape(&text, "9999-99-99"):
        return False
    if not (skip_shape(&text, "T99") or skip_shape(&text, " 99")):
        return text == end
    if skip_shape(&text, ":99") and skip_shape(&text, ":99"):
        if skip_shape(&text, ".9") or skip_shape(&text, ",9"):
            while skip_shape(&text, "9"):
                pass
    if text == end:
        return True
    skip_shape(&text, " ")
    if skip_shape(&text, "+99") or skip_shape(&text, "-99"):
        return text == end or (skip_shape(&text, ":59") or skip_shape(&text, "59")) and text == end
    return skip_shape(&text, "Z") and text == end


cdef int unbox_moment(object stamp, int64_t* word) except -1:
    if type(stamp) is str and is_plain_time(<str>stamp):
        try:
            stamp = from_iso_text(stamp)
        except ValueError:
            return OBJECT
    if type(stamp) is DATE_TYPE:
        word[0] = timedelta_days(stamp - EPOCH_DATE)
        return DATE
    if type(stamp) is not DATETIME_TYPE:
        return OBJECT
    cdef bint naive = stamp.utcoffset() is None
    if naive and (stamp.fold or stamp.tzinfo is not None):
        return OBJECT
    since = stamp - (NAIVE_EPOCH if naive else EPOCH)
    word[0] = timedelta_days(since) * DAY + <int64_t>timedelta_seconds(since) * 1000000
    word[0] += timedelta_microseconds(since)
    return NAIVE if naive else UTC
