# The usual kinds of timestamp. core/instants.py takes the others, and words every error.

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


cdef int unbox_moment(object stamp, int64_t* word) except -1:
    if type(stamp) is str and len(<str>stamp) >= 10 and (<str>stamp)[4] == "-":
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
